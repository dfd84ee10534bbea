"""A worktree's work as commits. Nothing in the worktree is touched."""

from orca_machine import work_trees
from orca_machine.git import NO_HOOKS, Git
from orca_proto.errors import Code, FleetError
from orca_proto.v1.code_pb2 import Result
from orca_relay.worktrees import byproducts
from orca_relay.worktrees.records import Worktree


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
