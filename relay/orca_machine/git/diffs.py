"""How a result differs from its base."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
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


async def diff(
    repositories: Iterable[Compared], *, patch: bool, flow: Flow
) -> AsyncGenerator[DiffPart, None]:
    """A submodule's files follow those of the repository that holds it."""
    for each in repositories:
        async with aclosing(_diff(each, patch=patch, flow=flow)) as parts:
            async for part in parts:
                yield part


async def _diff(compared: Compared, *, patch: bool, flow: Flow) -> AsyncGenerator[DiffPart, None]:
    tree, base, commit, prefix = compared
    between = ("-r", "--find-renames", "--ignore-submodules=none", base, commit)
    entries = iter(await tree.entries("diff-tree", "--numstat", *between))
    changes = []
    for entry in entries:
        added, removed, path = entry.split("\t", 2)
        if not path:  # a rename, whose two paths follow
            path = f"{next(entries)} => {prefix}{next(entries)}"
        change = FileChange(path=readable(prefix + path))
        if added != "-":
            change.added, change.removed = int(added), int(removed)
        changes.append(change)
    for start in range(0, len(changes), _FILES_A_PART):
        part = DiffPart(files=changes[start : start + _FILES_A_PART])
        await flow.spend(part.ByteSize())
        yield part
    if not patch:
        return
    prefixes = (f"--src-prefix=a/{prefix}", f"--dst-prefix=b/{prefix}")
    async with tree.streaming("diff-tree", "--patch", *prefixes, *between) as program:
        while data := await program.stdout.read(flow.frame):
            await flow.spend(len(data))
            yield DiffPart(patch=data)
