"""Making and removing worktrees, each as a transaction.

A worktree's row is written before anything else of it exists, and deleted after all of it has gone.
So after a crash, whatever is not READY is ours to take away. Git's own lock on the worktree carries
our job's id from the moment it is registered, and shows that nobody else has taken it since.
"""

import asyncio
import logging
import os
import shutil
from collections import defaultdict
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from orca_machine import packs
from orca_machine.git import Git
from orca_proto.errors import Code, FleetError
from orca_proto.names import shown
from orca_proto.v1 import workspace_pb2
from orca_proto.v1.workspace_pb2 import NewWorktree, Project
from orca_relay.jobs.environment import LoginEnvironment
from orca_relay.paths import RelayPaths
from orca_relay.store import Store, upsert
from orca_relay.worktrees import repositories, safety

log = logging.getLogger(__name__)


class State(StrEnum):
    CREATING = "creating"
    READY = "ready"
    REMOVING = "removing"


@dataclass(frozen=True)
class Worktree:
    path: Path
    job: str
    project: str
    branch: str
    base: str
    state: State

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def lock_text(self) -> str:
        return f"orca-fleet job {self.job}"

    def on_wire(self) -> workspace_pb2.Worktree:
        return workspace_pb2.Worktree(
            name=self.name, path=shown(bytes(self.path)), branch=self.branch, base=self.base
        )


class Worktrees:
    def __init__(self, paths: RelayPaths, store: Store, login: LoginEnvironment) -> None:
        self._paths = paths
        self._store = store
        self._login = login
        self._by_name: dict[str, Worktree] = {}
        # git does not guard a repository's list of worktrees against changes made at the same time.
        self._project_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def named(self, name: str) -> Worktree | None:
        return self._by_name.get(name)

    def of_job(self, job_id: str) -> Worktree | None:
        return next((worktree for worktree in self._by_name.values() if worktree.job == job_id), None)

    async def repository(self, project: Project) -> Git:
        return packs.repository(self._paths.repositories, project, await self._login.get())

    async def repair(self) -> None:
        query = "SELECT name, job, project, branch, base, state FROM worktrees"
        for name, job, project, branch, base, state in await self._store.read(query):
            self._by_name[name] = Worktree(
                self._paths.worktrees / name, job, project, branch, base, State(state)
            )
        for worktree in list(self._by_name.values()):
            if worktree.state is not State.READY:
                try:
                    await self._take_away(worktree)
                    log.info("took away the worktree %s, left half done", worktree.name)
                except (FleetError, OSError) as error:
                    log.error("the worktree %s is half done, and stays so: %s", worktree.name, error)

    async def check_code(self, wanted: NewWorktree) -> None:
        if not await repositories.target(
            await self.repository(wanted.project), packs.base_ref(wanted.commit)
        ):
            raise FleetError(Code.CODE_MISSING, f"the host lacks the commit {wanted.commit}")

    async def create(self, name: str, job: str, wanted: NewWorktree) -> Worktree:
        bare = await self.repository(wanted.project)
        branch = wanted.branch or f"orca/{name}"
        worktree = Worktree(
            self._paths.worktrees / name, job, wanted.project.id, branch, wanted.commit, State.CREATING
        )
        try:
            async with self._project_locks[worktree.project]:
                await self._check_free(bare, worktree)
                await self._save(worktree)
                await self._register(bare, worktree)
                await repositories.configure(bare, wanted)
                await repositories.place_base_branch(bare, wanted)
            await Git(worktree.path, bare.env)("reset", "--quiet", "--hard", "--no-recurse-submodules")
            if _lock_text(_admin(bare, worktree)) != worktree.lock_text:
                await self._forget(worktree)
                raise FleetError(Code.FAILED, f"another program took {worktree.path} while it was being made")
            return await self._save(replace(worktree, state=State.READY))
        except Exception:
            if self.of_job(job):
                await self._take_away(worktree)
            raise

    async def remove(self, worktree: Worktree, *, force: bool = False, whole: bool = False) -> bool:
        """Says whether its branch went too. With `whole`, refuses unless it can."""
        if worktree.state is State.READY:
            if not force:
                await self._check_safe(worktree, whole)
            worktree = await self._save(replace(worktree, state=State.REMOVING))
        return await self._take_away(worktree)

    async def _check_free(self, bare: Git, worktree: Worktree) -> None:
        if worktree.name in self._by_name or os.path.lexists(worktree.path):
            raise FleetError(
                Code.NAME_TAKEN,
                f"an earlier job left a worktree named {worktree.name}, at {worktree.path}",
                "Add --replace to remove it if it holds no work, or choose another --name.",
            )
        if await repositories.target(bare, f"refs/heads/{worktree.branch}"):
            raise FleetError(
                Code.NAME_TAKEN,
                f"the host already has a branch {worktree.branch}",
                "Choose another --name or --branch.",
            )

    async def _register(self, bare: Git, worktree: Worktree) -> None:
        await bare(
            *("worktree", "add", "--quiet", "--no-checkout", "--lock"),
            *("-b", worktree.branch, "--", str(worktree.path), worktree.base),
        )
        admin = _admin(bare, worktree)
        assert admin
        (admin / "locked").write_text(worktree.lock_text)  # `--reason` would need git 2.33

    async def _check_safe(self, worktree: Worktree, whole: bool) -> None:
        bare = await self.repository(Project(id=worktree.project))
        found = []
        if worktree.path.exists():
            admin = _admin(bare, worktree)
            if admin is None or not (worktree.path / ".git").is_file():
                found.append("files that git no longer tracks as its worktree")
            else:
                found += await safety.losses(
                    Git(worktree.path, bare.env), admin, worktree.branch, worktree.base
                )
        if whole and (count := await self._own_commits(bare, worktree)):
            found.append(f"{count} commit(s) on {worktree.branch}")
        if found:
            raise FleetError(
                Code.UNSAVED_WORK,
                f"{worktree.path} holds work that exists nowhere else: {'; '.join(found)}",
                f"`orca-fleet shell {worktree.name}` opens it; "
                "`rm --worktree --force` discards what is not committed.",
            )

    async def _own_commits(self, bare: Git, worktree: Worktree) -> int | None:
        """None if the branch does not exist."""
        tip = await repositories.target(bare, f"refs/heads/{worktree.branch}")
        if tip in (None, worktree.base):
            return None if tip is None else 0
        return await safety.own_commits(bare, str(tip), worktree.branch, worktree.base)

    async def _take_away(self, worktree: Worktree) -> bool:
        """Safe to repeat from any point."""
        bare = await self.repository(Project(id=worktree.project))
        await asyncio.to_thread(_delete, worktree.path)
        async with self._project_locks[worktree.project]:
            if admin := _admin(bare, worktree):
                await asyncio.to_thread(_delete, admin)
            ref = f"refs/heads/{worktree.branch}"
            if worktree.state is State.CREATING:
                (bare.folder / f"{ref}.lock").unlink(missing_ok=True)  # from a git that was killed
            commits = await self._own_commits(bare, worktree)
            if commits == 0:
                await bare.attempt("branch", "--delete", "--force", "--", worktree.branch)
        await self._forget(worktree)
        return not commits

    async def _save(self, worktree: Worktree) -> Worktree:
        self._by_name[worktree.name] = worktree
        columns = {
            name: getattr(worktree, name) for name in ("name", "job", "project", "branch", "base", "state")
        }
        await self._store.write(upsert("worktrees", **columns))
        return worktree

    async def _forget(self, worktree: Worktree) -> None:
        await self._store.write(("DELETE FROM worktrees WHERE name = ?", [worktree.name]))
        self._by_name.pop(worktree.name, None)


def _admin(bare: Git, worktree: Worktree) -> Path | None:
    """Git's own folder for the worktree: named after it, with a number added if that name was taken."""
    for admin in (bare.folder / "worktrees").glob(f"{worktree.name}*"):
        pointer = admin / "gitdir"
        if text := pointer.read_bytes().rstrip(b"\n") if pointer.exists() else b"":
            if os.path.normpath(admin / os.fsdecode(text)) == str(worktree.path / ".git"):
                return admin
        elif admin.name == worktree.name:
            return admin  # git was killed before it wrote the pointer
    return None


def _lock_text(admin: Path | None) -> str | None:
    return (admin / "locked").read_text() if admin and (admin / "locked").exists() else None


def _delete(folder: Path) -> None:
    if folder.is_symlink():
        folder.unlink()
    elif folder.exists():
        # Some tools, such as Go's module cache, make their folders read-only.
        for parent, names, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in names):
                if not os.path.islink(path) and not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                    os.chmod(path, 0o700)
        shutil.rmtree(folder)
