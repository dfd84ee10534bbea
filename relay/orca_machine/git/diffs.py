"""How a result differs from its base."""

import os
from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from typing import NamedTuple

from orca_machine.git.packs import Flow
from orca_machine.git.run import Git, readable
from orca_proto.v1.code_pb2 import DiffPart, FileChange

# With ordinary paths this is a few tens of KB: about what one frame of a slow link should carry.
_FILES_A_PART = 500


class Compared(NamedTuple):
    git: Git
    base: str
    commit: str
    # A submodule's path, with a trailing slash.
    prefix: str = ""
    # The id of its project.
    project: str = ""


async def diff(
    repositories: Iterable[Compared], *, patch: bool, paths: Sequence[bytes], flow: Flow
) -> AsyncGenerator[DiffPart, None]:
    """A submodule's files follow those of the repository that holds it."""
    for tree, base, commit, prefix, _ in repositories:
        if (specs := pathspecs(paths, prefix)) is None:
            continue
        between = ("-r", "--find-renames", "--ignore-submodules=none", base, commit, "--", *specs)
        changes = list(_changes(await tree.entries("diff-tree", "--numstat", *between), prefix))
        for start in range(0, len(changes), _FILES_A_PART):
            part = DiffPart(files=changes[start : start + _FILES_A_PART])
            await flow.spend(part.ByteSize())
            yield part
        if patch:
            prefixes = (f"--src-prefix=a/{prefix}", f"--dst-prefix=b/{prefix}")
            async with tree.streaming("diff-tree", "--patch", *prefixes, *between) as program:
                while data := await flow.read(program.stdout):
                    yield DiffPart(patch=data)


def pathspecs(given: Sequence[bytes], prefix: str) -> list[str] | None:
    """For the repository at `prefix`. None if no path leads into it."""
    paths = list(map(os.fsdecode, given))
    if not prefix or not paths:
        return paths
    if any(each == "." or prefix.startswith(f"{each.rstrip('/')}/") for each in paths):
        return []
    inside = [each.removeprefix(prefix) for each in paths if each.startswith((prefix, "*"))]
    return inside or None


async def count_lines(git: Git, pairs: Sequence[tuple[str, str]]) -> list[tuple[int, int]]:
    """The lines added and removed between each pair of commits, from one run of git."""
    counts: list[tuple[int, int]] = []
    # Git takes the second commit of a line for the first one's parent, and prints the first before its files.
    asked = [f"{new} {old}" for old, new in pairs]
    for line in await git.lines(
        "diff-tree", "--stdin", "--always", "-r", "--find-renames", "--numstat", stdin=asked
    ):
        added, _, rest = line.partition("\t")
        if not rest:
            counts.append((0, 0))
        elif added != "-":
            counts[-1] = counts[-1][0] + int(added), counts[-1][1] + int(rest.partition("\t")[0])
    return counts


def _changes(numstat: Iterable[str], prefix: str) -> Iterator[FileChange]:
    entries = iter(numstat)
    for entry in entries:
        added, removed, path = entry.split("\t", 2)
        if not path:  # a rename, whose two paths follow
            path = f"{next(entries)} => {prefix}{next(entries)}"
        counts = {} if added == "-" else {"added": int(added), "removed": int(removed)}
        yield FileChange(path=readable(prefix + path), **counts)
