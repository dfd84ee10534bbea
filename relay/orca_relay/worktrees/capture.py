"""The one way to read a worktree's work: all that the job made, as commits and a list of what none can hold.

`diff`, `pull`, tasks, moves and every removal begin here. Nothing in the worktree is changed. A read that
fails raises, and is never taken for "no work".
"""

import asyncio
import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from orca_machine.files import globbing
from orca_machine.git import approval_files, repository_settings, work_trees
from orca_machine.git.run import Commit, Git, pointer, readable
from orca_machine.git.work_trees import GITLINK, Index
from orca_proto.errors import FleetError
from orca_proto.loss_kinds import LossKind
from orca_proto.side_commits import SNAPSHOT, Side
from orca_proto.v1.code_pb2 import Result, SideCommit
from orca_proto.v1.workspace_pb2 import Project
from orca_relay.worktrees import check_artifacts, folders, git_folders, submodules
from orca_relay.worktrees.history import History
from orca_relay.worktrees.losses import Losses
from orca_relay.worktrees.records import Worktree

_ONLY_STAGED = re.compile("[MAT][MDT]")
_UNMERGED = re.compile("U.|.U|AA|DD")
_MARKER = re.compile(rb"^<{7} ", re.MULTILINE)
# For `rev-list` in a submodule: leaves out what was fetched, or placed there by us.
_ONLY_THE_JOBS = ("--not", "--remotes", "--glob=refs/orca")


@dataclass(frozen=True)
class Source:
    """One repository of a worktree: its own, or a submodule."""

    worktree: Worktree
    git: Git
    folder: Path
    project: Project
    base: str
    # Its path from the top of the worktree, with a trailing slash unless it is empty.
    prefix: str = ""
    # In nanoseconds. Files older than this were there before the job.
    ready_at: int = 0
    # A snapshot stores every new file, however large, so a caller that needs none can do without.
    snapshot: bool = True
    # Given for a snapshot that is made once. Without one, the same files always give the same commit.
    message: str = ""


@dataclass
class Capture:
    source: Source
    history: History
    # Without a snapshot, its `commit` is HEAD whatever has changed.
    result: Result
    # A commit of the work tree as it is, conflicts and all.
    files: str = ""
    changes: list[str] = field(default_factory=list)
    # Files and folders that no commit can hold, here and in submodules.
    left: Losses = field(default_factory=Losses)
    # At any depth, each before those inside it.
    submodules: list["Capture"] = field(default_factory=list)

    @property
    def has_work(self) -> bool:
        return bool(self.changes or self.result.side or self.result.commit != self.source.base)


@dataclass
class _Status:
    changes: list[str] = field(default_factory=list)
    # What `git add` has to leave out: untracked repositories, and the artifacts of checks.
    nested: list[str] = field(default_factory=list)
    artifacts: list[str] = field(default_factory=list)
    unmerged: list[str] = field(default_factory=list)
    only_staged: bool = False
    left: Losses = field(default_factory=Losses)


async def capture(
    worktree: Worktree, bare: Git, folder: Path, *, snapshot: bool = True, message: str = ""
) -> Capture:
    """`folder` is the worktree's git folder. If that is all that is left of it, only commits are found."""
    has_files = folders.is_ours(bare, worktree)
    git = worktree.git(bare) if has_files else git_folders.sanitized(worktree.git_without_files(bare, folder))
    ready_at = folders.ready_at(folder)
    source = Source(worktree, git, folder, worktree.project, worktree.base, "", ready_at, snapshot, message)
    found = await _capture(source, has_files=has_files)
    await _find_removed_submodules(found)
    result = found.result
    result.submodules.extend(each.result for each in found.submodules if each.has_work)
    result.unfinished = next(filter(None, (each.unfinished for each in (result, *result.submodules))), "")
    result.staying.extend(found.left.on_wire())
    # These are outside our folder, so no removal touches them.
    added = (pointer(file) for file in globbing.glob(folder / "worktrees", "*/gitdir"))
    existing = (each for each in added if each and each.exists())
    if outside := [readable(str(each.parent)) for each in existing if not each.is_relative_to(worktree.path)]:
        result.staying.add(kind=LossKind.ADDED_WORKTREES, count=len(outside), names=outside)
    return found


async def _capture(source: Source, *, has_files: bool = True) -> Capture:
    git, is_top = source.git, not source.prefix
    history, head, config = await asyncio.gather(
        History.read(git, source.folder, source.worktree.branch if is_top else ""),
        _head(source),
        git.config(),
    )
    result = Result(
        project=source.project,
        path=os.fsencode(source.prefix.removesuffix("/")),
        commit=head.id,
        head=head.id,
        filters=sorted(map(readable, repository_settings.clean_filters(config))),
    )
    found = Capture(source, history, result, head.id)
    if has_files:
        await _take_files(found, head)
    base = await source.worktree.base_under(git, result.commit) if is_top else source.base
    result.base, side = await asyncio.gather(
        history.base_of(result.commit, base),
        history.side_commits([found.files, result.commit, source.base], source.worktree.created_at),
    )
    result.side.extend(side)
    return found


async def _head(source: Source) -> Commit:
    """On a branch with no commit yet, the base stands in."""
    try:
        return await source.git.commit("HEAD")
    except FleetError:
        if not await _is_unborn(source.git):
            raise
    return await source.git.commit(source.base)


async def _is_unborn(git: Git) -> bool:
    name = await git.branch()
    return bool(name) and not await git.refs(f"refs/heads/{name}")


async def _take_files(found: Capture, head: Commit) -> None:
    source, result = found.source, found.result
    top = source.git.folder
    # If the file system keeps modes, they count even where the job has set core.fileMode=false.
    has_modes = not os.stat(source.folder / "HEAD").st_mode & 0o100
    git = source.git.using("core.fileMode=true") if has_modes else source.git
    async with work_trees.scratch_index(git) as scratch:
        index = await work_trees.read_index(scratch)
        await work_trees.clear_flags(
            scratch, [each for each in index.overlooked(top) if _is_new(source, each)]
        )
        status = await _status(source, scratch, index)
        found.changes, found.left = status.changes, status.left
        pins = await _submodules(found, index)
        verb = await work_trees.unfinished(git) or ""
        unmerged = (top / path for path in status.unmerged)
        has_markers = any(_MARKER.search(git.read(file)) for file in unmerged)
        result.unfinished = verb or ("conflict" if has_markers else "")
        is_broken = has_markers or verb == "rebase" or (verb and status.unmerged)
        merging = await git.commit_of("MERGE_HEAD") if verb == "merge" else None
        dated = git if source.message else work_trees.dated(git, head.date or "0")
        if status.only_staged and not status.unmerged:
            staged = await work_trees.commit(dated, await scratch("write-tree"), [result.head], "Staged work")
            result.side.append(SideCommit(kind=Side.STAGED, commit=staged))
        if (status.changes or pins or merging) and (source.snapshot or is_broken):
            await work_trees.add_all(scratch, status.nested, status.artifacts)
            # `git add` would undo a pin that a merge has moved, since the submodule itself stays behind.
            kept = {path: pin for path, pin in index.gitlinks.items() if (top / path / ".git").exists()}
            await work_trees.set_entries(
                scratch, {path: (GITLINK, pin) for path, pin in (kept | pins).items()}
            )
            if (tree := await scratch("write-tree")) != head.tree or merging:
                message = source.message or SNAPSHOT + source.worktree.name
                parents = [result.head, merging] if merging else [result.head]
                found.files = await work_trees.commit(dated, tree, parents, message)
    if is_broken:
        result.side.append(SideCommit(kind=Side.UNFINISHED, commit=found.files))
        result.commit = result.head = _before_rebase(source) or result.head
        found.changes = []
    else:
        result.commit = found.files
        if source.snapshot and found.files == result.head:
            found.changes = []


def _is_new(source: Source, path: str) -> bool:
    """A file that `setup` changed and hid from git is not the job's work."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return folders.is_newer(os.lstat(source.git.folder / path), source.ready_at)
    return True


def _before_rebase(source: Source) -> str | None:
    files = (source.folder / each / "orig-head" for each in ("rebase-merge", "rebase-apply"))
    return next(filter(None, (os.fsdecode(source.git.read(file)).strip() for file in files)), None)


async def _status(source: Source, scratch: Git, index: Index) -> _Status:
    listed = await scratch.entries(
        *("status", "--porcelain", "--no-renames", "--ignore-submodules=dirty", "--untracked-files=all"),
        "--ignored=matching",
    )
    status = _Status(artifacts=await check_artifacts.current(source.git))
    artifacts, outside = set(status.artifacts), []
    for code, path in ((entry[:2], entry[3:]) for entry in listed):
        if code == "!!" and approval_files.is_one(path):
            continue
        if code == "!!" or path in artifacts or path.endswith("/"):
            outside.append(path)
            if code == "??" and path.endswith("/"):
                status.nested.append(path.removesuffix("/"))
        elif path not in index.gitlinks or code != " M":  # a submodule's own capture says if it has moved
            status.changes.append(source.prefix + path)
            status.only_staged |= bool(_ONLY_STAGED.fullmatch(code)) and path not in index.gitlinks
            if _UNMERGED.fullmatch(code):
                status.unmerged.append(path)
    status.left = await asyncio.to_thread(_unversioned, source, outside, index)
    return status


async def _submodules(found: Capture, index: Index) -> dict[str, str]:
    """Captures each submodule. Returns the pins that differ from the index's."""
    source, pins = found.source, {}
    for path, pinned in index.gitlinks.items():
        top, name = source.git.folder / path, source.prefix + path
        if not (top / ".git").exists():
            if any(folders.walk(top)):  # git sees nothing inside an empty submodule
                found.left.add(LossKind.SUBMODULE_CHANGES, [name])
            continue
        git = git_folders.sanitized(source.git.at(top))
        folder = await git.own_folder()
        project, placed = await submodules.placed(git, folder, source.worktree.sandbox)
        if not placed and await _is_unborn(git):
            found.left.add(LossKind.REPOSITORIES, [name])
            continue
        base = placed or await git.commit_of("HEAD") or pinned
        # With no message, as a later capture has to give the same pin, or no receipt would match it.
        own = Source(source.worktree, git, folder, project or Project(), base, f"{name}/", source.ready_at)
        inner = await _capture(replace(own, snapshot=source.snapshot and bool(project)))
        if inner.result.commit not in (pinned, placed):
            pins[path] = inner.result.commit
            found.changes.append(name)
        if project:
            found.submodules += [inner, *inner.submodules]
            found.left.extend(inner.left)
            found.result.stray_pins.extend(inner.result.stray_pins)
        else:
            await _note_added_repository(found, inner, pins.get(path, pinned))
    return pins


async def _note_added_repository(found: Capture, inner: Capture, pin: str) -> None:
    """A repository that the job added has no project, so its commits cannot be fetched."""
    git, name = inner.source.git, inner.source.prefix.removesuffix("/")
    if await git.present([pin]) and await git("rev-list", "-1", pin, *_ONLY_THE_JOBS):
        found.result.stray_pins.append(readable(name))
    if await _has_own_commits(git):
        found.left.add(LossKind.SUBMODULE_COMMITS, [name])
    elif inner.changes or inner.left:
        found.left.add(LossKind.SUBMODULE_CHANGES, [name])


async def _has_own_commits(git: Git) -> bool:
    tips = ("--reflog", "--branches", "--ignore-missing", "HEAD")
    return bool(await git("rev-list", "-1", *tips, *_ONLY_THE_JOBS))


async def _find_removed_submodules(found: Capture) -> None:
    """`git submodule deinit` and `git rm` leave a submodule's commits in the worktree's git folder."""
    modules = found.source.folder / "modules"
    in_use = {each.source.folder for each in found.submodules}
    for folder in (Path(path).parent for path, _ in folders.walk(modules) if path.endswith("/HEAD")):
        name = str(folder.relative_to(modules))
        if folder in in_use or name in found.left.names.get(LossKind.SUBMODULE_COMMITS, ()):
            continue
        git = found.source.git.at(folder, bare=True).using(GIT_WORK_TREE="/")  # its own may have gone
        if (folder / "objects").exists() and await _has_own_commits(git):
            found.left.add(LossKind.SUBMODULE_COMMITS, [name])


def _unversioned(source: Source, paths: Iterable[str], index: Index) -> Losses:
    """The new files that no commit can hold: those of `paths`, which git leaves out, and repositories."""
    found, top = Losses(), source.git.folder
    for path in (*paths, *_hidden_repositories(top, index)):
        size, is_new, has_history, above = 0, False, False, len(str((top / path).parent))
        for file, facts in folders.walk(top / path):
            size += facts.st_size
            if folders.is_newer(facts, source.ready_at):
                is_new = True
                has_history |= "/.git/" in f"{file[above:]}/"
        if is_new:
            found.add(LossKind.REPOSITORIES if has_history else LossKind.IGNORED, [source.prefix + path])
            found.sizes[source.prefix + path] = size
    return found


def _hidden_repositories(top: Path, index: Index) -> Iterator[str]:
    """Git says nothing of a repository that was made in a folder whose files it tracks."""
    seen = {""}
    for path in index.paths:
        while (path := path.rpartition("/")[0]) not in seen:
            seen.add(path)
            if os.path.lexists(f"{top}/{path}/.git"):
                yield f"{path}/.git"
