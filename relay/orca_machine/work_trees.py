"""Looking at a work tree, and turning it into commits, without touching its files or its index."""

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import AsyncIterator, Iterable, Sequence
from pathlib import Path, PurePath

from orca_machine.git import NO_HOOKS, Git, failure
from orca_proto.errors import FleetError

_GITLINK = "160000"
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
    return list(
        dict.fromkeys(each.partition("\t")[2] for each in await tree.entries("ls-files", "--unmerged"))
    )


async def changed(git: Git, before: str, after: str, kinds: str = "") -> list[str]:
    """The paths that differ between two commits. `kinds` is as for --diff-filter."""
    only = [f"--diff-filter={kinds}"] if kinds else []
    return await git.entries("diff-tree", "-r", "--name-only", "--no-renames", *only, before, after)


async def gitlinks(git: Git, commit: str | None = None) -> dict[str, str]:
    """The commit of each submodule, by its path: in `commit`, or else in the index."""
    listed = await (git.entries("ls-tree", "-r", commit) if commit else git.entries("ls-files", "--stage"))
    links = (entry.partition("\t") for entry in listed if entry.startswith(_GITLINK))
    return {path: facts.split()[2 if commit else 1] for facts, _, path in links}


async def nested_repositories(tree: Git) -> list[str]:
    """Those that are neither tracked nor ignored. Git lists them, and no other folder, with a slash."""
    untracked = await tree.entries("ls-files", "--others", "--exclude-standard")
    return [path.removesuffix("/") for path in untracked if path.endswith("/")]


@contextlib.asynccontextmanager
async def staged(tree: Git, without: Sequence[str] = ()) -> AsyncIterator[Git]:
    """The work tree under an index of its own, which holds every file that is not ignored."""
    with tempfile.TemporaryDirectory(prefix="orca-fleet-index-") as folder:
        index = Path(folder, "index")
        with contextlib.suppress(FileNotFoundError):
            # Git trusts entries by the index's own time, which this keeps.
            shutil.copy2(await tree.own_folder() / "index", index)
        scratch = tree.given(
            NO_HOOKS, "core.splitIndex=false", "core.safecrlf=false", GIT_INDEX_FILE=str(index)
        )
        paths = [".", *(f":(exclude,literal){path}" for path in await nested_repositories(scratch))]
        listed = os.fsencode("\0".join(paths))
        await scratch("add", "--all", "--pathspec-from-file=-", "--pathspec-file-nul", stdin=listed)
        if without:
            await scratch(
                "update-index", "--force-remove", "-z", "--stdin", stdin=os.fsencode("\0".join(without))
            )
        yield scratch


async def identified(git: Git) -> Git:
    """For commits of our own, which must not fail where the user has no identity."""
    if (await git.attempt("var", "GIT_COMMITTER_IDENT")).status:
        return git.given("user.name=orca-fleet", "user.email=orca-fleet@localhost")
    return git


async def commit(git: Git, tree: str, parents: Iterable[str], message: str) -> str:
    options = (word for parent in parents for word in ("-p", parent))
    arguments = ("commit-tree", "--no-gpg-sign", *options, "-m", message, tree)
    try:
        return await git(*arguments)
    except FleetError:
        return await (await identified(git))(*arguments)


async def merged_tree(bare: Git, ancestor: str, ours: str, theirs: str) -> tuple[str, bool]:
    """A three-way merge that needs no work tree, and whether it was clean. Theirs wins a conflict.

    `git merge-tree` would do it from 2.38 on, and hosts have older ones.
    """
    with tempfile.TemporaryDirectory(prefix="orca-fleet-merge-") as folder:
        Path(folder, "tree").mkdir()
        scratch = bare.given(
            *(NO_HOOKS, "core.splitIndex=false", "core.sparseCheckout=false"),
            GIT_INDEX_FILE=f"{folder}/index",
            GIT_WORK_TREE=f"{folder}/tree",
            GIT_LFS_SKIP_SMUDGE="1",
        )
        await scratch("read-tree", ours)
        finished = await scratch.attempt("merge-recursive", ancestor, "--", ours, theirs)
        if finished.status not in (0, 1):
            raise failure("merge-recursive", finished)
        if paths := await conflicts(scratch):
            listed = os.fsencode("\0".join(f":(top,literal){path}" for path in paths))
            await scratch(
                "reset", "-q", "--pathspec-from-file=-", "--pathspec-file-nul", theirs, stdin=listed
            )
        return await scratch("write-tree"), not finished.status


async def in_the_way(tree: Git, paths: Sequence[str]) -> list[str]:
    """The untracked and ignored files that writing `paths` would destroy. Git spares no ignored one."""
    tracked = set(await tree.entries("ls-files"))
    links = await gitlinks(tree)
    found = []
    for path in paths:
        for part in map(str, [*reversed(PurePath(path).parents[:-1]), path]):
            try:
                mode = os.lstat(tree.folder / part).st_mode
            except FileNotFoundError:
                break
            if not stat.S_ISDIR(mode):
                found += [] if part in tracked else [part]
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
