"""Merging commits with no work tree, by git's own strategy and from all of their merge bases."""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from orca_machine.files.scratch import scratch_folder
from orca_machine.git import work_trees
from orca_machine.git.run import Git, as_lines, failure, some
from orca_proto.errors import Code, FleetError

# What git exits with for an option that it does not know.
_USAGE = 129
# Well within the length of a command line.
_PATHS_AT_ONCE = 200


class Merged(NamedTuple):
    tree: str
    clean: bool = True
    conflicts: Sequence[str] = ()


async def from_bases(git: Git, bases: Sequence[str], ours: str, theirs: str) -> Merged:
    """A three-way merge from bases of the caller's choosing. Theirs wins a conflict."""
    async with work_trees.scratch_work_tree(git) as empty:
        scratch = empty.using(*work_trees.PLAIN_INDEX, GIT_LFS_SKIP_SMUDGE="1")
        await scratch("read-tree", ours)
        finished = await scratch.attempt("merge-recursive", *bases, "--", ours, theirs)
        if finished.status not in (0, 1):
            raise failure("merge-recursive", finished)
        if paths := await work_trees.conflicts(scratch):
            listed = os.fsencode("\0".join(f":(top,literal){path}" for path in paths))
            await scratch(
                "reset", "-q", "--pathspec-from-file=-", "--pathspec-file-nul", theirs, stdin=listed
            )
        return Merged(await scratch("write-tree"), not finished.status, paths)


async def adds_nothing(git: Git, bases: Sequence[str], ours: str, theirs: str) -> bool:
    """Whether `ours` already has all that `theirs` changed since `bases`."""
    merged = await from_bases(git, bases, ours, theirs)
    return merged.clean and merged.tree == await git.tree_of(ours)


async def has_work(git: Git, tip: str, base: str, commit: str) -> bool:
    """Whether `tip` has the work from `base` to `commit`: as it is, squashed, or copied in some other way."""
    if await git.is_ancestor(commit, tip):
        return True
    # Commits that undo each other change nothing, and are not merged for that.
    files = await git.tree_of(commit)
    if await git.is_ancestor(tip, base) or files == await git.tree_of(base):
        return False
    if await adds_nothing(git, [base], tip, commit):
        return True
    # The branch may have changed those lines again since. Then it had the work at a commit with the patch of
    # the squash, or of the work's last commit. That alone is no proof: git compares patches without spaces.
    for form in (await work_trees.commit(git, files, [base], "Squashed"), commit):
        marked = await git.lines("rev-list", "--cherry-mark", "--left-only", f"{tip}...{form}", f"^{base}")
        copy = next((line[1:] for line in marked if line.startswith("=")), None)
        if copy and await adds_nothing(git, [base], copy, commit):
            return True
    return False


async def trees(git: Git, pairs: Sequence[tuple[str, str]]) -> list[Merged]:
    """Merges each pair as `git merge` would, with the attributes of `git`'s work tree."""
    asked = as_lines(f"{ours} {theirs}" for ours, theirs in pairs)
    finished = await git.attempt(
        "merge-tree", "--write-tree", "--stdin", "--name-only", "--no-messages", stdin=asked
    )
    if finished.status == _USAGE:  # git before 2.39
        return [await from_bases(git, await bases_of(git, *pair), *pair) for pair in pairs]
    if finished.status:
        for pair in pairs:
            await bases_of(git, *pair)  # raises a clearer error if the histories are unrelated
        raise failure("merge-tree", finished)
    answers = (answer.split("\0") for answer in os.fsdecode(finished.output).split("\0\0")[:-1])
    return [Merged(tree, clean == "1", conflicts) for clean, tree, *conflicts in answers]


async def bases_of(git: Git, ours: str, theirs: str) -> list[str]:
    if found := await git.merge_bases(ours, theirs):
        return found
    raise FleetError(Code.CONFLICT, f"{ours[:12]} and {theirs[:12]} have no history in common")


class _Head(NamedTuple):
    commit: str
    # The names of the commits that have been merged into it.
    names: list[str]


async def tips(bare: Git, base: str, commits: Collection[str]) -> list[str]:
    """Those of the commits that no other contains. `base` is as for `join`."""
    listed = [line.split() for line in await bare.walk(commits, [base], "--parents")]
    found = {base, *(line[0] for line in listed)} - {parent for line in listed for parent in line[1:]}
    return [commit for commit in commits if commit in found]


async def join(bare: Git, base: str, commits: Mapping[str, str]) -> str:
    """Merges all the commits into one. `commits` maps each to its name for messages. A conflict raises.

    `base` is an ancestor of most of them, and only limits how much history is read.
    """
    heads = [_Head(commit, [commits[commit]]) for commit in await tips(bare, base, commits)]
    if len(heads) < 2:
        return heads[0].commit if heads else base
    author = await (await work_trees.identified(bare))("var", "GIT_COMMITTER_IDENT")
    if len(heads) > 2:
        # Merging pairs in rounds takes linear time, and merging one after another quadratic time.
        with contextlib.suppress(_Conflict):
            async with work_trees.with_rules_of(bare, heads[0].commit, ".gitattributes") as git:
                left = heads
                while len(left) > 1:
                    pairs = list(zip(left[::2], left[1::2], strict=False))
                    left = [*await _merge_pairs(git, pairs, author), *left[2 * len(pairs) :]]
                return left[0].commit
    result = heads[0]
    for head in heads[1:]:
        # Git reads attributes such as merge=union only from a work tree.
        async with work_trees.with_rules_of(bare, result.commit, ".gitattributes") as git:
            (result,) = await _merge_pairs(git, [(result, head)], author)
    return result.commit


async def join_despite_conflicts(bare: Git, commits: Sequence[str]) -> tuple[str, list[str]]:
    """Returns a merge of them all that has git's conflict markers in its files, and the paths in conflict."""
    result = commits[0]
    conflicts: list[str] = []
    for commit in commits[1:]:
        async with work_trees.with_rules_of(bare, result, ".gitattributes") as git:
            (merged,) = await trees(git, [(result, commit)])
        result = await work_trees.commit(bare, merged.tree, [result, commit], "Merge, with conflicts")
        conflicts += merged.conflicts
    return result, list(dict.fromkeys(conflicts))


async def with_new_markers(
    git: Git, paths: Sequence[str], before: Sequence[str], commit: str = ""
) -> list[str]:
    """Those of `paths` that have more conflict markers in `commit`, or else in the work tree, than before.

    A file may have such lines of its own, as a manual of git does.
    """

    async def markers(*where: str) -> Counter[str]:
        found = await git.optional("grep", "-c", "-z", "-I", "-E", "^(<{7,}|>{7,}) ", *where, "--", *specs)
        counts = re.findall(r"([^\0]+)\0(\d+)\n?", found or "")
        return Counter({path.partition(":")[2] if where else path: int(count) for path, count in counts})

    marked: list[str] = []
    for start in range(0, len(paths), _PATHS_AT_ONCE):
        specs = [f":(top,literal){path}" for path in paths[start : start + _PATHS_AT_ONCE]]
        left = await (markers(commit) if commit else markers())
        for each in before if left else ():
            left -= await markers(each)
        marked += left
    return list(dict.fromkeys(marked))


class _Conflict(FleetError):
    pass


async def _merge_pairs(git: Git, pairs: Sequence[tuple[_Head, _Head]], author: str) -> list[_Head]:
    merged = await trees(git, [(ours.commit, theirs.commit) for ours, theirs in pairs])
    with scratch_folder("orca-fleet-commits-") as folder:
        files = []
        for (ours, theirs), outcome in zip(pairs, merged, strict=True):
            if not outcome.clean:
                where = some(outcome.conflicts) or "a folder that was renamed"
                raise _Conflict(
                    Code.CONFLICT, f"{some(theirs.names)} and {some(ours.names)} conflict in {where}"
                )
            files.append(folder / theirs.commit)
            text = (
                f"tree {outcome.tree}\nparent {ours.commit}\nparent {theirs.commit}\n"
                f"author {author}\ncommitter {author}\n\nMerge {some(theirs.names)}\n"
            )
            files[-1].write_bytes(os.fsencode(text))
        made = await git.lines("hash-object", "-t", "commit", "-w", "--stdin-paths", stdin=map(str, files))
    return [_Head(new, ours.names + theirs.names) for new, (ours, theirs) in zip(made, pairs, strict=True)]
