"""A worktree's work as commits, and how that differs from its base. Nothing in the worktree is touched."""

from collections.abc import AsyncGenerator

from orca_machine import programs, work_trees
from orca_machine.git import NO_HOOKS, Git, failure, readable
from orca_machine.packs import Flow
from orca_proto.errors import Code, FleetError
from orca_proto.v1.code_pb2 import DiffPart, FileChange, Result
from orca_relay.worktrees import byproducts
from orca_relay.worktrees.records import Worktree

# Of ordinary paths, a few tens of KB: about what one frame of a slow link should carry.
_FILES_A_PART = 500


async def capture(worktree: Worktree, bare: Git) -> Result:
    """What is uncommitted becomes one commit on top of HEAD: the same one for as long as nothing changes."""
    tree = worktree.git(bare)
    head = await tree.commit_of("HEAD")
    if head is None:
        raise FleetError(
            Code.FAILED, f"{worktree.name} is on a branch with no commit", "Commit something there first."
        )
    async with work_trees.staged(tree, await byproducts.current(tree)) as scratch:
        files = await scratch("write-tree")
    parents = [head, *filter(None, [await tree.commit_of("MERGE_HEAD")])]
    commit = head
    if len(parents) > 1 or files != await tree.tree_of(head):
        work = f"{worktree.results}/work"
        last = (await bare("for-each-ref", "--format=%(objectname) %(tree) %(parent)", work)).split()
        message = f"Uncommitted work of {worktree.name}"
        commit = (
            last[0]
            if last[1:] == [files, *parents]
            else await work_trees.commit(tree, files, parents, message)
        )
    base = await base_under(worktree, bare, commit)
    updates = f"update {worktree.results}/work {commit}\nupdate {worktree.results}/base {base}\n"
    await bare.given(NO_HOOKS)("update-ref", "--stdin", stdin=updates.encode())
    return Result(project=worktree.project, commit=commit, head=head, base=base, refs=worktree.results)


async def base_under(worktree: Worktree, bare: Git, commit: str) -> str:
    synced = worktree.synced and await bare.is_ancestor(worktree.synced, commit)
    return worktree.next_base if synced else worktree.base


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
