"""A worktree's work as commits. Nothing in the worktree is touched."""

from orca_machine import work_trees
from orca_machine.git import NO_HOOKS, Git, failure
from orca_proto.errors import Code, FleetError
from orca_proto.v1.code_pb2 import Result
from orca_relay.worktrees import byproducts, repositories
from orca_relay.worktrees.records import Worktree


async def capture(worktree: Worktree, bare: Git) -> Result:
    """What is uncommitted becomes one commit on top of HEAD: the same one for as long as nothing changes."""
    tree = worktree.git(bare)
    found = await tree.attempt("rev-parse", "HEAD^{commit}", "HEAD^{tree}", "--")
    if found.status and await tree.commit_of("HEAD") is None:
        raise FleetError(
            Code.FAILED, f"{worktree.name} is on a branch with no commit", "Commit something there first."
        )
    if found.status:
        raise failure("rev-parse", found)
    head, committed = found.output.decode().split()[:2]
    async with work_trees.staged(tree, await byproducts.current(tree)) as scratch:
        files = await scratch("write-tree")
    merging = (await tree.own_folder() / "MERGE_HEAD").exists() and await tree.commit_of("MERGE_HEAD")
    parents = [head, merging] if merging else [head]
    commit = head
    if merging or files != committed:
        last = await repositories.target(bare, f"{worktree.results}/work")
        if last and (await bare("rev-parse", f"{last}^{{tree}}", f"{last}^@")).split() == [files, *parents]:
            commit = last
        else:
            commit = await work_trees.commit(tree, files, parents, f"Uncommitted work of {worktree.name}")
    base = await base_under(worktree, bare, commit)
    updates = f"update {worktree.results}/work {commit}\nupdate {worktree.results}/base {base}\n"
    await bare.given(NO_HOOKS)("update-ref", "--stdin", stdin=updates.encode())
    return Result(project=worktree.project, commit=commit, head=head, base=base, refs=worktree.results)


async def base_under(worktree: Worktree, bare: Git, commit: str) -> str:
    synced = worktree.synced and await bare.is_ancestor(worktree.synced, commit)
    return worktree.next_base if synced else worktree.base
