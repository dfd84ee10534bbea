"""Looking at a work tree, and turning it into commits, without touching its files or its index."""

import contextlib
import os
import re
import shutil
import stat
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from orca_machine.files.scratch import scratch_folder
from orca_machine.git.run import NO_HOOKS, Git, failure, repeated
from orca_proto.errors import FleetError

GITLINK = "160000"
# `git add` gives up when a program that is still running removes or shortens a file that git has listed.
_WENT_MEANWHILE = re.compile(rb"(unable to stat '|open\(\").*: No such file|short read while indexing")
_ADD_TRIES = 10
# An index in one file, that covers the whole tree and assumes no file to be unchanged.
PLAIN_INDEX = (
    NO_HOOKS,
    "core.splitIndex=false",
    "core.safecrlf=false",
    "core.sparseCheckout=false",
    "index.sparse=false",
    "core.fsmonitor=",
    "core.untrackedCache=false",
    "core.ignoreStat=false",
    "core.trustctime=true",
    "core.checkStat=default",
)
# The files by which git knows that it is in the middle of something, and the command that it is.
_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}


async def unfinished(tree: Git) -> str | None:
    """The git command that has stopped half way."""
    folder = await tree.own_folder()
    return next((verb for name, verb in _OPERATIONS.items() if (folder / name).exists()), None)


async def conflicts(tree: Git) -> list[str]:
    entries = await tree.entries("ls-files", "--unmerged")
    return list(dict.fromkeys(entry.partition("\t")[2] for entry in entries))


async def changed(git: Git, before: str, after: str, kinds: str = "") -> list[str]:
    """The paths that differ between two commits. `kinds` is as for --diff-filter."""
    only = [f"--diff-filter={kinds}"] if kinds else []
    return await git.entries("diff-tree", "-r", "--name-only", "--no-renames", *only, before, after)


async def gitlinks(git: Git, commit: str | None = None, *pathspecs: str) -> dict[str, str]:
    """The commit of each submodule, by its path: in `commit`, or else in the index."""
    if commit:
        listed, column = await git.entries("ls-tree", "-r", commit, "--", *pathspecs), 2
    else:
        listed, column = await git.entries("ls-files", "--stage", "--", *pathspecs), 1
    links = (entry.partition("\t") for entry in listed if entry.startswith(GITLINK))
    return {path: facts.split()[column] for facts, _, path in links}


async def nested_repositories(tree: Git) -> list[str]:
    """The repositories inside it that are neither tracked nor ignored. Git lists only those with a slash."""
    untracked = await tree.entries("ls-files", "--others", "--exclude-standard")
    return [path.removesuffix("/") for path in untracked if path.endswith("/")]


@dataclass
class Index:
    paths: list[str] = field(default_factory=list)
    # The commit of each submodule, by its path.
    gitlinks: dict[str, str] = field(default_factory=dict)
    # Files that git has been told to assume unchanged, and that it has been told are not checked out.
    assumed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def overlooked(self, top: Path) -> list[str]:
        """The files in which git would see no change."""
        absent = {path for path in self.skipped if not os.path.lexists(top / path)}
        return [path for path in dict.fromkeys([*self.assumed, *self.skipped]) if path not in absent]


async def read_index(tree: Git) -> Index:
    index = Index()
    for entry in await tree.entries("ls-files", "-v", "--stage"):
        facts, _, path = entry.partition("\t")
        index.paths.append(path)
        if facts.startswith(GITLINK, 2):
            index.gitlinks[path] = facts.split()[2]
        if facts[0].islower():
            index.assumed.append(path)
        if facts[0] in "sS":
            index.skipped.append(path)
    return index


async def update_index(tree: Git, option: str, paths: Sequence[str]) -> None:
    if paths:
        await tree("update-index", option, "-z", "--stdin", stdin=os.fsencode("\0".join(paths)))


async def set_entries(scratch: Git, entries: Mapping[str, tuple[str, str]]) -> None:
    """Puts a mode and an object in the index for each path. A mode of zero removes the path."""
    if entries:
        listed = "".join(f"{mode} {blob} 0\t{path}\0" for path, (mode, blob) in entries.items())
        await scratch("update-index", "-z", "--index-info", stdin=os.fsencode(listed))


async def clear_flags(scratch: Git, paths: Sequence[str]) -> None:
    """Clears the flags that make git overlook changes to these files."""
    await update_index(scratch, "--no-assume-unchanged", paths)
    await update_index(scratch, "--no-skip-worktree", paths)


@contextlib.asynccontextmanager
async def scratch_index(tree: Git) -> AsyncIterator[Git]:
    """The work tree under a copy of its index."""
    with scratch_folder("orca-fleet-index-") as folder:
        index = folder / "index"
        with contextlib.suppress(FileNotFoundError), tree.open(await tree.own_folder() / "index") as own:
            with index.open("wb") as copy:
                shutil.copyfileobj(own, copy)
            facts = os.fstat(own.fileno())
            os.utime(index, ns=(facts.st_atime_ns, facts.st_mtime_ns))  # git trusts entries by this time
        yield tree.using(*PLAIN_INDEX, GIT_INDEX_FILE=str(index))


async def add_all(scratch: Git, nested: Iterable[str], without: Sequence[str] = ()) -> None:
    """Adds every file that is not ignored, nor in one of the `nested` repositories."""
    listed = os.fsencode("\0".join([".", *(f":(exclude,literal){path}" for path in nested)]))
    add = ("add", "--all", "--pathspec-from-file=-", "--pathspec-file-nul")
    for _ in range(_ADD_TRIES):
        finished = await scratch.attempt(*add, stdin=listed)
        if not (finished.status and _WENT_MEANWHILE.search(finished.errors)):
            break
    if finished.status:
        raise failure("add", finished)
    await update_index(scratch, "--force-remove", without)


@contextlib.asynccontextmanager
async def staged(tree: Git, without: Sequence[str] = (), *, overlooked: bool = False) -> AsyncIterator[Git]:
    """The work tree under an index of its own, which holds every file that is not ignored.

    With `overlooked`, it also holds the changes that git has been told not to see.
    """
    async with scratch_index(tree) as scratch:
        if overlooked:
            await clear_flags(scratch, (await read_index(scratch)).overlooked(tree.folder))
        await add_all(scratch, await nested_repositories(scratch), without)
        yield scratch


@contextlib.asynccontextmanager
async def scratch_work_tree(git: Git) -> AsyncIterator[Git]:
    """The repository with an empty work tree and an empty index."""
    with scratch_folder("orca-fleet-tree-") as folder:
        (folder / "tree").mkdir()
        yield (await git.working_in(folder / "tree")).using(GIT_INDEX_FILE=str(folder / "index"))


@contextlib.asynccontextmanager
async def with_rules_of(git: Git, commit: str, name: str) -> AsyncIterator[Git]:
    """A scratch work tree with only the commit's files of this name, such as .gitattributes."""
    found = await git.optional("grep", "-l", "-z", "-e", "", commit, "--", f":(glob)**/{name}") or ""
    async with scratch_work_tree(git) as scratch:
        for entry in found.split("\0")[:-1]:
            path = scratch.folder / entry.partition(":")[2]
            if ".." not in path.parts:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes((await git.attempt("cat-file", "blob", entry)).output)
        yield scratch


def rules_for(paths: Iterable[bytes]) -> bytes:
    """Lines for an ignore file that match just these paths."""
    escaped = (re.sub(rb"[][*?\\ ]", rb"\\\g<0>", path).replace(b"\n", b"?") for path in paths)
    return b"".join(b"/" + path + b"\n" for path in escaped)


async def identified(git: Git) -> Git:
    """For commits of our own, which must not fail where the user has no identity."""
    if not await git.succeeds("var", "GIT_COMMITTER_IDENT"):
        return git.using("user.name=orca-fleet", "user.email=orca-fleet@localhost")
    return git


async def commit(git: Git, tree: str, parents: Iterable[str], message: str) -> str:
    arguments = ("commit-tree", "--no-gpg-sign", *repeated("-p", parents), tree)
    text = os.fsencode(f"{message.rstrip()}\n")
    try:
        return await git(*arguments, stdin=text)
    except FleetError:
        return await (await identified(git))(*arguments, stdin=text)


def dated(git: Git, seconds: str) -> Git:
    """With a date of our choosing, the same changes always make the same commit."""
    return git.using(GIT_AUTHOR_DATE=f"@{seconds} +0000", GIT_COMMITTER_DATE=f"@{seconds} +0000")


async def in_the_way(tree: Git, paths: Sequence[str]) -> list[str]:
    """The untracked and ignored files that writing `paths` would destroy. Git overwrites ignored ones."""
    index = await read_index(tree)
    tracked, links = set(index.paths), index.gitlinks
    found = []
    for path in (each for each in paths if each not in tracked):
        for part in map(str, [*reversed(PurePath(path).parents[:-1]), path]):
            try:
                mode = os.lstat(tree.folder / part).st_mode
            except FileNotFoundError:
                break
            if not stat.S_ISDIR(mode):
                if part not in tracked:
                    found.append(part)
                break
            if part == path and path not in links:
                found += await tree.entries("ls-files", "--others", "--", f":(literal){path}/")
    return list(dict.fromkeys(found))


def touching(paths: Iterable[str], others: Sequence[str]) -> list[str]:
    """Those of `paths` that are one of `others`, or a folder above one, or inside one."""
    files = set(others)
    above = {str(folder) for path in others for folder in PurePath(path).parents}
    return [
        path
        for path in paths
        if path in files or path in above or not files.isdisjoint(map(str, PurePath(path).parents))
    ]
