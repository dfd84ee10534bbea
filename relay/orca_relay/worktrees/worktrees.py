"""Making and removing worktrees, each as a transaction.

A worktree's row is written before anything else of it exists, and deleted after all of it has gone.
So after a crash, whatever is not READY is ours to delete.
"""

import asyncio
import contextlib
import logging
import os
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from weakref import WeakValueDictionary

from orca_machine.files import globbing
from orca_machine.git import packs, receiving, repository_settings, seed_files
from orca_machine.git.run import Git
from orca_proto import names
from orca_proto.errors import Code, FleetError
from orca_proto.v1.code_pb2 import Disposal, Stored
from orca_proto.v1.workspace_pb2 import NewWorktree, Project, RepositorySettings, Submodule
from orca_relay.paths import RelayPaths
from orca_relay.sandbox.commands import Commands
from orca_relay.store.store import Store
from orca_relay.worktrees import (
    folders,
    git_folders,
    kept_refs,
    project_env,
    records,
    removal,
    repositories,
    sandboxed_git,
    setup,
    submodules,
)
from orca_relay.worktrees.own_git import OwnGit
from orca_relay.worktrees.records import State, Worktree
from orca_relay.worktrees.trash import Trash

log = logging.getLogger(__name__)

# Each transfer and each task leaves a pack, and every git command opens them all.
_MOST_PACKS = 24
_DELETE_ROW = "DELETE FROM worktrees WHERE name = ?"


class Worktrees:
    def __init__(
        self, paths: RelayPaths, store: Store, login_env: Callable[[], Awaitable[dict[str, str]]]
    ) -> None:
        self.trash = Trash(paths.state / "trash")
        self._paths = paths
        self._store = store
        self._login_env = login_env
        # For the names of a project's branches.
        self._project_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._repacking: set[Path] = set()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @cached_property
    def _by_name(self) -> dict[str, Worktree]:
        """Made when it is first needed, as a host may keep thousands."""
        rows = self._store.read_now(records.QUERY)
        return {row[0]: records.loaded(row, self._paths.folder_of_worktree) for row in rows}

    def all(self) -> list[Worktree]:
        return list(self._by_name.values())

    def containing(self, path: Path) -> Worktree | None:
        return next((each for each in self.all() if path.is_relative_to(each.path)), None)

    def named(self, name: str) -> Worktree | None:
        return self._by_name.get(name)

    def find(self, worktree_id: str) -> Worktree | None:
        """One that was made for a job has that job's id."""
        return next((worktree for worktree in self._by_name.values() if worktree.id == worktree_id), None)

    @contextlib.asynccontextmanager
    async def locked(self, worktree_id: str, *, ready: bool = True) -> AsyncIterator[Worktree]:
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
        env = await self._login_env()
        if project.clone:
            return Git(Path(os.fsdecode(project.clone)), env, bare=True)
        return OwnGit(packs.repository_folder(self._paths.repositories, project), env, bare=True)

    async def repair(self) -> None:
        rows = await self._store.read("SELECT name, state = ? FROM worktrees", State.READY)
        there = self._paths.worktree_names()
        if all(is_ready and name in there for name, is_ready in rows):
            return
        for worktree in self.all():
            if worktree.state is State.READY and not os.path.lexists(worktree.path):  # a rename was cut short
                try:
                    for folder in self._paths.worktrees_on_disk():
                        folders.move(await self.repository(worktree.project), worktree, folder)
                except OSError as error:
                    log.error("the worktree %s is not at its path, and stays so: %s", worktree.name, error)
            if worktree.state is not State.READY:
                try:
                    await self._delete(worktree)
                    log.info("took away the worktree %s, left half done", worktree.name)
                except (FleetError, OSError) as error:
                    log.error("the worktree %s is half done, and stays so: %s", worktree.name, error)
                    self._by_name[worktree.name] = replace(worktree, state=State.REMOVING)

    async def check_code(
        self, project: Project, commit: str, inside: Iterable[Submodule], settings: str = ""
    ) -> None:
        parts = [(project, commit, settings)]
        parts += [(each.project, each.commit, each.settings) for each in inside]
        for each, wanted, name in parts:
            if not await receiving.has_code(await self.repository(each), wanted, name):
                raise FleetError(Code.CODE_MISSING, f"the host lacks the commit {wanted}")

    async def accept_any_settings(self, wanted: NewWorktree) -> None:
        """For a start with no client to send missing settings: the newest that are here are used."""
        parts: list[NewWorktree | Submodule] = [wanted, *wanted.submodules]
        for each in parts:
            if not repository_settings.has(await self.repository(each.project), each.settings):
                each.settings = ""

    async def create(
        self,
        name: str,
        owner: str,
        wanted: NewWorktree,
        variables: Mapping[str, str],
        stop: asyncio.Event,
        notice: Callable[[str], None],
    ) -> Worktree:
        """`variables` are for the setup command, and `stop` ends that."""
        bare = await self.repository(wanted.project)
        settings = await repositories.settings_of(bare, wanted.project, wanted.settings)
        # Git cannot have both a branch `orca` and branches below it.
        is_blocked = wanted.base_branch == "orca" or b" refs/heads/orca " in settings.refs
        worktree = Worktree(
            path=self._paths.worktrees / name,
            project=wanted.project,
            state=State.CREATING,
            id=owner,
            branch=wanted.branch or f"{'orca-fleet' if is_blocked else 'orca'}/{name}",
            base=wanted.commit,
            base_branch=wanted.base_branch,
            dirty=bool(wanted.head),
            created_at=time.time(),
        )
        try:
            async with self._project_locks[wanted.project.id]:
                await self._check_free(bare, worktree, notice, is_named_by_us=not wanted.branch)
                await self.save(worktree)
                # Git cannot see there which objects the jobs' own git folders use.
                if not wanted.project.clone and b"pruneExpire" not in (bare.folder / "config").read_bytes():
                    await bare("config", "gc.pruneExpire", "never")
            if sandbox := worktree.sandbox:
                inner = [(await self.repository(each.project)).folder for each in wanted.submodules]
                await asyncio.to_thread(sandboxed_git.lend, sandbox, [bare.folder, *inner], wanted.submodules)
            await _check_out(bare, worktree, wanted, settings)
            login = await self._login_env()
            path = variables.get("PATH", login.get("PATH"))
            git_folders.install_hooks(worktree.git_folder, settings.hooks, path, notice)
            await self.place_submodules(worktree, wanted.submodules, repositories.identity(wanted), notice)
            await _copy(bare, worktree, wanted)
            inside = Commands(sandbox, worktree.place, login, variables) if sandbox else None
            await project_env.take_over_consent(
                worktree.path, worktree.git_folder, wanted.allowed_env, login, notice, inside
            )
            if wanted.setup:
                await setup.run(worktree, wanted, login, variables, stop, inside)
                # So that a secret which it wrote stays out of the work, whatever the job does to .gitignore.
                await git_folders.exclude_untracked(worktree.git(bare), "!!")
            await asyncio.to_thread(folders.mark_ready, worktree.git_folder)
            return await self.save(replace(worktree, state=State.READY))
        except Exception:
            if self.find(owner):
                await self._delete(worktree)
            raise

    async def place_submodules(
        self,
        worktree: Worktree,
        wanted: Iterable[Submodule],
        identity: Mapping[str, str],
        notice: Callable[[str], None],
    ) -> list[Submodule]:
        """Returns those that the job has moved, which are left as they are."""
        moved = []
        for each in wanted:
            bare, tree = (
                await self.repository(each.project),
                worktree.git(await self.repository(worktree.project)),
            )
            is_new = not os.path.lexists(worktree.path / os.fsdecode(each.path) / ".git")
            if worktree.sandbox and worktree.state is State.READY and is_new:  # a job may be at work in there
                notice(f"the new submodule {names.shown(each.path)} stays empty in the sandbox")
            elif not await submodules.place(tree, worktree.sandbox, each, bare, identity, notice):
                moved.append(each)
        return moved

    async def tidy_repository(self, bare: Git) -> None:
        is_ours = bare.folder.is_relative_to(self._paths.repositories)
        is_due = is_ours and len(list(bare.folder.glob("objects/pack/*.pack"))) > _MOST_PACKS
        if is_due and bare.folder not in self._repacking:
            self._repacking.add(bare.folder)
            try:
                await packs.repack(bare)
            finally:
                self._repacking.remove(bare.folder)

    async def rename(self, worktree: Worktree, name: str) -> Worktree:
        """For a caller that has it `locked`, and has seen that nothing runs there."""
        renamed = replace(worktree, path=worktree.path.with_name(name))
        if name in self._by_name or os.path.lexists(renamed.path):
            raise FleetError(Code.NAME_TAKEN, f"there is a worktree named {name} already")
        await self._store.write((_DELETE_ROW, [worktree.name]), renamed.saved())
        del self._by_name[worktree.name]
        self._by_name[name] = renamed
        folders.move(await self.repository(worktree.project), renamed, worktree.path)
        return renamed

    async def remove(
        self, worktree: Worktree, disposal: Disposal.ValueType, handed_over: Stored | None = None
    ) -> list[str]:
        """For a caller that has it `locked`, and has seen that nothing runs there. Returns notices.

        `handed_over` is the controller's receipt, which then counts in the place of the user's.
        """
        notices = []
        if worktree.state is State.READY:
            notices = await removal.clear(worktree, self.repository, disposal, handed_over, self.trash)
            worktree = await self.save(replace(worktree, state=State.REMOVING))
        return notices + await self._delete(worktree)

    async def own_repositories(self) -> list[Git]:
        env = await self._login_env()
        found = sorted(globbing.glob(self._paths.repositories, "*.git"))
        return [OwnGit(folder, env, bare=True) for folder in found]

    async def only_here(self, stored: Collection[str]) -> list[str]:
        """What would be lost with all of our folders, a line each. `stored` is the receipt for kept refs."""
        found = [f"{each.path}: it is in the trash" for each in await asyncio.to_thread(self.trash.entries)]
        for worktree in (each for each in self.all() if each.state is State.READY):
            try:
                bare = await self.repository(worktree.project)
                if losses := (await removal.examine(worktree, bare)).losses:
                    found.append(f"{worktree.path}: {losses.describe()}")
            except FleetError as error:
                found.append(error.message)
        listed = {folder for each in self.all() for folder in (each.path, each.git_folder)}
        for folder in [*self._paths.worktrees_on_disk(), *self._paths.git_folders_on_disk()]:
            if folder not in listed:
                found.append(f"{folder}: it is no worktree that we know")
        for bare in await self.own_repositories():
            linked = (each for each in self.all() if not each.git_folder.exists())
            examined = {f"refs/heads/{each.branch}" for each in linked if each.project.id == bare.folder.stem}
            found += await kept_refs.only_here(bare, examined, stored)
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

    async def _check_free(
        self, bare: Git, worktree: Worktree, notice: Callable[[str], None], *, is_named_by_us: bool
    ) -> None:
        in_project = (each for each in self.all() if each.project.id == worktree.project.id)
        same = [each for each in in_project if each.branch == worktree.branch]
        # A worktree that this one replaces keeps the branch only until this one has started.
        is_replaced = any(each.name == names.retired(worktree.name, each.id) for each in same)
        tip = None if is_replaced else await bare.commit_of(f"refs/heads/{worktree.branch}")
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
        may_move = is_named_by_us and not same
        if tip and may_move and (aside := await kept_refs.set_aside(bare, worktree.branch, tip)):
            notice(f"the branch {worktree.branch} of an earlier job of that name is now {aside} on the host")
        elif tip or (same and not is_replaced):
            raise FleetError(
                Code.NAME_TAKEN,
                f"the host already has a branch {worktree.branch}",
                "Choose another --name or --branch.",
            )

    async def _delete(self, worktree: Worktree) -> list[str]:
        """Safe to repeat from any point."""
        try:
            bare = await self.repository(worktree.project)
            await setup.end_setup(worktree.id)
            notices = await asyncio.to_thread(removal.delete_folder, worktree, bare)
            await removal.unregister(worktree, bare)
            # Its conversation may have been resumed in a plain folder, and then it goes with that job.
            if (sandbox := worktree.sandbox) and not sandbox.policy().folder:
                await asyncio.to_thread(sandbox.empty)
            await self._store.write((_DELETE_ROW, [worktree.name]))
            self._by_name.pop(worktree.name, None)
        except OSError as error:
            self._by_name[worktree.name] = replace(worktree, state=State.REMOVING)
            raise FleetError(
                Code.FAILED,
                f"{worktree.path} is only partly removed: {error}",
                f"Mend that, then repeat `orca-fleet worktrees remove {worktree.name}`.",
            ) from None
        return notices


async def _check_out(
    bare: Git, worktree: Worktree, wanted: NewWorktree, settings: RepositorySettings
) -> None:
    tree, ref, branches = worktree.git(bare), f"refs/heads/{worktree.branch}", {}
    own, base = f"{worktree.branch}/", f"{wanted.base_branch}/"
    clashes = own.startswith(base) or base.startswith(own)
    config = await repositories.config_for(bare, wanted, sandboxed=bool(worktree.sandbox))
    if wanted.base_branch and not clashes:
        branches[f"refs/heads/{wanted.base_branch}"] = wanted.base_branch_at or wanted.head or wanted.commit
    await git_folders.create(tree, worktree.git_folder, bare, wanted.project, settings, config, branches)
    (worktree.git_folder / "HEAD").write_text(f"ref: {ref}\n")
    await bare.set_refs({f"{worktree.results}/base": worktree.base})
    if (sandbox := worktree.sandbox) and not (wanted.base_branch_at or sandbox.policy().given_by):
        # No job has chosen this commit or these settings, so the time that a sandbox takes is saved.
        tree = git_folders.sanitized(Git(worktree.path, bare.env))
    parallel = tree.using("checkout.workers=0")
    await parallel("reset", "--quiet", "--hard", "--no-recurse-submodules", worktree.base)
    if sandbox:
        sandboxed_git.make_view(sandbox, worktree.path, worktree.git_folder, wanted.project)
    if wanted.project.clone:
        await removal.publish(worktree, bare, worktree.base)


async def _copy(bare: Git, worktree: Worktree, wanted: NewWorktree) -> None:
    files = list(wanted.files)
    if wanted.copy:
        source = Git(Path(os.fsdecode(wanted.copy_from)), bare.env)
        files = await seed_files.gather(source, wanted.copy, log.info)
    git_folders.exclude(worktree.git_folder, (file.path for file in files))
    await asyncio.to_thread(seed_files.place, files, worktree.path)
