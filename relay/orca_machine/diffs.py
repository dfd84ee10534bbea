"""How a result differs from its base."""

from collections.abc import AsyncGenerator

from orca_machine import programs
from orca_machine.git import Git, failure, readable
from orca_machine.packs import Flow
from orca_proto.v1.code_pb2 import DiffPart, FileChange, Result

# Of ordinary paths, a few tens of KB: about what one frame of a slow link should carry.
_FILES_A_PART = 500


async def diff(tree: Git, result: Result, *, patch: bool, flow: Flow) -> AsyncGenerator[DiffPart, None]:
    between = ("-r", "--find-renames", result.base, result.commit)
    entries = iter(await tree.entries("diff-tree", "--numstat", *between))
    changes = []
    for entry in entries:
        added, removed, path = entry.split("\t", 2)
        change = FileChange(path=readable(path or f"{next(entries)} => {next(entries)}"))
        if added != "-":
            change.added, change.removed = int(added), int(removed)
        changes.append(change)
    for start in range(0, len(changes), _FILES_A_PART):
        part = DiffPart(files=changes[start : start + _FILES_A_PART])
        await flow.spend(part.ByteSize())
        yield part
    if not patch:
        return
    async with programs.started(tree.command("diff-tree", "--patch", *between), env=tree.env) as program:
        while data := await program.stdout.read(flow.frame):
            await flow.spend(len(data))
            yield DiffPart(patch=data)
        said = await program.stderr.read()
        if status := await program.wait():
            raise failure("diff-tree", programs.Finished(status, b"", said))
