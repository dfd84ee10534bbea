"""Making and removing worktrees, each as a transaction.

A worktree's row is written before anything else of it exists, and deleted after all of it has gone.
So after a crash, whatever is not READY is ours to take away. Git's own lock on the worktree carries
our id from the moment it is registered, and shows that nobody else has taken it since.
"""

import asyncio
import contextlib
import logging
import os
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from weakref import WeakValueDictionary

from orca_machine import copies, packs
from orca_machine.git import NO_HOOKS, Git
from orca_proto.errors import Code, FleetError
from orca_proto.v1.code_pb2 import Disposal
from orca_proto.v1.workspace_pb2 import NewWorktree, Project, Submodule
from orca_relay.holder.protocol import JOB_VARIABLE
from orca_relay.jobs.environment import LoginEnvironment
from orca_relay.paths import RelayPaths
from orca_relay.store import Store
from orca_relay.worktrees import folders, furnishing, records, removal, repositories, safety
from orca_relay.worktrees.records import State, Worktree
from orca_relay.worktrees.trash import Trash

log = logging.getLogger(__name__)


class Worktrees:
    def __init__(self, paths: RelayPaths, store: Store, login: LoginEnvironment) -> None:
        self.trash = Trash(paths.state / "trash")
        self._paths = paths
        self._store = store
        self._login = login
        self._by_name: dict[str, Worktree] = {}
        # git does not guard a repository's list of worktrees against changes made at the same time.
        self._project_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def all(self) -> list[Worktree]:
        return list(self._by_name.values())

    def named(self, name: str) -> Worktree | None:
        return self._by_name.get(name)

    def find(self, worktree_id: str) -> Worktree | None:
        """One that was made for a job has that job's id."""
        return next((worktree for worktree in self._by_name.values() if worktree.id == worktree_id), None)

    @contextlib.asynccontextmanager
    async def holding(self, worktree_id: str, *, ready: bool = True) -> AsyncIterator[Worktree]:
        """Keeps it from being removed, synced or captured by anyone else."""
        async with self._locks.setdefault(worktree_id, asyncio.Lock()):
            worktree = self.find(worktree_id)
            if not worktree:
                raise FleetError(
                    Code.NOT_FOUND,
                    "that worktree has been removed",
                    "`orca-fleet worktrees list` lists them.",
                )
            if worktree.state is State.CREATING:
                raise FleetError(Code.FAILED, f"{worktree.name} is still being made", "Try again once it is.")
            if ready and not (
                worktree.state is State.READY
                and folders.is_ours(await self.repository(worktree.project), worktree)
            ):
                raise FleetError(
                    Code.FAILED,
                    f"{worktree.path} is half removed, or no longer a worktree of ours",
                    f"`orca-fleet worktrees remove {worktree.name}` takes it off the list.",
                )
            yield worktree

    async def repository(self, project: Project) -> Git:
        env = await self._login.get()
        if project.clone:
            return Git(Path(os.fsdecode(project.clone)), env, bare=True)
        return packs.repository(self._paths.repositories, project, env)

    async def repair(self) -> None:
        for row in await self._store.read(records.QUERY):
            self._by_name[row[0]] = records.loaded(row, self._paths.worktrees)
        for worktree in self.all():
            if worktree.state is not State.READY:
                try:
                    await self._take_away(worktree)
                    log.info("took away the worktree %s, left half done", worktree.name)
                except (FleetError, OSError) as error:
                    log.error("the worktree %s is half done, and stays so: %s", worktree.name, error)
                    self._by_name[worktree.name] = replace(worktree, state=State.REMOVING)

    async def check_code(self, project: Project, commit: str, submodules: Iterable[Submodule]) -> None:
        for each, wanted in [(project, commit), *((inner.project, inner.commit) for inner in submodules)]:
            if not await repositories.has_commit(await self.repository(each), each, wanted):
                raise FleetError(Code.CODE_MISSING, f"the host lacks the commit {wanted}")

    async def create(
        self, name: str, owner: str, wanted: NewWorktree, variables: Mapping[str, str], stop: asyncio.Event
    ) -> Worktree:
        """`variables` are for the setup command, and `stop` ends that."""
        bare = await self.repository(wanted.project)
        worktree = Worktree(
            path=self._paths.worktrees / name,
            project=wanted.project,
            state=State.CREATING,
            id=owner,
            branch=wanted.branch or f"orca/{name}",
            base=wanted.commit,
            base_branch=wanted.base_branch,
            dirty=bool(wanted.head),
            created_at=time.time(),
        )
        try:
            async with self._project_locks[wanted.project.id]:
                await self._check_free(bare, worktree)
                await self.save(worktree)
                admin = await _register(bare, worktree)
                await repositories.configure(bare, wanted)
                tip = wanted.base_branch_at or wanted.head or wanted.commit
                await repositories.place_base_branch(bare, wanted.project, wanted.base_branch, tip)
            tree = worktree.git(bare)
            await tree.given("checkout.workers=0")("reset", "--quiet", "--hard", "--no-recurse-submodules")
            if not (admin / "locked").exists() or (admin / "locked").read_text() != worktree.lock_text:
                await self._forget(worktree)
                raise FleetError(Code.FAILED, f"another program took {worktree.path} while it was being made")
            await self.place_submodules(worktree, wanted.submodules)
            await _copy(bare, worktree, wanted)
            if wanted.setup:
                ours = {JOB_VARIABLE: owner, f"{JOB_VARIABLE}_NAME": name, "PWD": str(worktree.path)}
                env = {**await self._login.get(), **variables, **ours}
                await furnishing.run_setup(wanted, worktree.path, env, admin / furnishing.SETUP_LOG, stop)
            await asyncio.to_thread(folders.mark_ready, admin)
            return await self.save(replace(worktree, state=State.READY))
        except Exception:
            if self.find(owner):
                await self._take_away(worktree)
            raise

    async def place_submodules(self, worktree: Worktree, submodules: Iterable[Submodule]) -> list[Submodule]:
        """Returns those that were left as they are."""
        tree, left = worktree.git(await self.repository(worktree.project)), []
        for submodule in submodules:
            if not await furnishing.place_submodule(
                tree, submodule, await self.repository(submodule.project)
            ):
                left.append(submodule)
            holder = Git((worktree.path / os.fsdecode(submodule.path)).parent, tree.env)
            async with self._project_locks[worktree.project.id]:
                # Only so that `git submodule` knows it. A repository that .gitmodules omits has no need.
                name = os.path.basename(os.fsdecode(submodule.path))
                await holder.attempt("submodule", "--quiet", "init", "--", f":(literal){name}")
        return left

    async def place_base_branch(self, project: Project, name: str, commit: str) -> None:
        async with self._project_locks[project.id]:
            await repositories.place_base_branch(await self.repository(project), project, name, commit)

    async def remove(self, worktree: Worktree, disposal: Disposal.ValueType) -> list[str]:
        """For a caller that is `holding` it, and has seen that nothing runs there. Returns notices."""
        notices = []
        if worktree.state is State.READY:
            notices = await removal.clear(
                worktree, await self.repository(worktree.project), disposal, self.trash
            )
            worktree = await self.save(replace(worktree, state=State.REMOVING))
        return notices + await self._take_away(worktree)

    async def only_here(self) -> list[str]:
        """What would be lost with all of our folders on this host, a line each."""
        found = [f"{each.path}: it is in the trash" for each in await asyncio.to_thread(self.trash.entries)]
        for worktree in (each for each in self.all() if each.state is State.READY):
            try:
                findings = await removal.examine(worktree, await self.repository(worktree.project))
                found += [f"{worktree.path}: {findings.describe(findings.losses)}"] * bool(findings.losses)
            except FleetError as error:
                found.append(error.message)
        for folder in sorted(self._paths.repositories.glob("*.git")):
            examined = {each.branch for each in self.all() if each.project.id == folder.stem}
            found += await safety.refs_only_here(Git(folder, await self._login.get(), bare=True), examined)
        return found

    async def save(self, worktree: Worktree) -> Worktree:
        before = self._by_name.get(worktree.name)
        self._by_name[worktree.name] = worktree
        try:
            await self._store.write(worktree.saved())
        except Exception:
            self._by_name[worktree.name] = before or worktree
            raise
        return worktree

    async def _check_free(self, bare: Git, worktree: Worktree) -> None:
        if tip := await repositories.target(bare, f"refs/heads/{worktree.branch}"):
            # A branch that we named, and whose commits the user has, only stands in the way of the name.
            spare = worktree.branch == f"orca/{worktree.name}" and worktree.name not in self._by_name
            if spare and await bare("for-each-ref", f"--contains={tip}", "refs/orca/pulled", "refs/remotes"):
                tip = tip if (await bare.attempt("branch", "-D", "--", worktree.branch)).status else None
        if worktree.name in self._by_name:
            raise FleetError(
                Code.NAME_TAKEN,
                f"there is a worktree named {worktree.name} already, at {worktree.path}",
                f"Choose another name; `run --worktree {worktree.name}` runs in it, "
                "and `run --replace` removes it if its work is safe.",
            )
        if os.path.lexists(worktree.path):
            raise FleetError(
                Code.NAME_TAKEN,
                f"{worktree.path} exists, and is not ours",
                "Move it, or choose another name.",
            )
        if tip:
            raise FleetError(
                Code.NAME_TAKEN,
                f"the host already has a branch {worktree.branch}",
                "Choose another --name or --branch.",
            )

    async def _take_away(self, worktree: Worktree) -> list[str]:
        """Safe to repeat from any point."""
        bare = await self.repository(worktree.project)
        await furnishing.end_setup(worktree.id)
        try:
            notices = await asyncio.to_thread(removal.delete_folder, worktree, bare)
        except OSError as error:
            self._by_name[worktree.name] = replace(worktree, state=State.REMOVING)
            raise FleetError(
                Code.FAILED,
                f"{worktree.path} is only partly removed: {error}",
                f"Mend that, then repeat `orca-fleet worktrees remove {worktree.name}`.",
            ) from None
        if bare.folder.exists():
            async with self._project_locks[worktree.project.id]:
                notices += await removal.unregister(worktree, bare)
        await self._forget(worktree)
        return notices

    async def _forget(self, worktree: Worktree) -> None:
        await self._store.write(("DELETE FROM worktrees WHERE name = ?", [worktree.name]))
        self._by_name.pop(worktree.name, None)


async def _register(bare: Git, worktree: Worktree) -> Path:
    await bare(
        *("worktree", "add", "--quiet", "--no-checkout", "--lock"),
        *("-b", worktree.branch, "--", str(worktree.path), worktree.base),
    )
    admin = folders.admin(bare, worktree)
    assert admin
    (admin / "locked").write_text(worktree.lock_text)  # `--reason` would need git 2.33
    await bare.given(NO_HOOKS)("update-ref", f"{worktree.results}/base", worktree.base)
    return admin


async def _copy(bare: Git, worktree: Worktree, wanted: NewWorktree) -> None:
    files = list(wanted.files)
    if wanted.copy:
        source = Git(Path(os.fsdecode(wanted.copy_from)), bare.env)
        files = await copies.gather(source, wanted.copy, log.info)
    if files and not wanted.project.clone:
        repositories.exclude(bare, (file.path for file in files))
    await asyncio.to_thread(copies.place, files, worktree.path)
