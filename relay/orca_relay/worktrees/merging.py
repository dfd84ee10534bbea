"""Merging a commit into a worktree that may hold uncommitted work."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from orca_machine.git import merges, work_trees
from orca_machine.git.run import NO_HOOKS, Git, failure, some
from orca_proto.errors import Code, FleetError
from orca_proto.side_commits import SAVED_FOR_SYNC
from orca_proto.v1.code_pb2 import MergeOrder
from orca_proto.v1.model_pb2 import Conflict
from orca_relay.worktrees import check_artifacts

# Every replica of the job holds them.
_MOST_PATHS = 1000


class Conflicted(FleetError):
    def __init__(self, message: str, hint: str, conflict: Conflict) -> None:
        super().__init__(Code.CONFLICT, message, hint)
        self.conflict = conflict


@dataclass(frozen=True)
class Merged:
    # False if the worktree had the commit already.
    changed: bool
    # These are left as git leaves them, with the merge or the rebase under way.
    conflicts: list[str]
    # Uncommitted work was in the way, and is now a commit.
    committed_work: bool = False


async def merge_into(tree: Git, order: MergeOrder, pulled: str | None, landed: str | None) -> Merged:
    """`pulled` is a snapshot of this worktree that the order's commit may have been built on.

    `landed` is its earlier work, which that commit has in another form that git would take for a conflict.
    """
    commit, label, rebase = order.commit, order.label, order.rebase
    if (unmerged := await work_trees.conflicts(tree)) or await work_trees.unfinished(tree):
        what = f"has conflicts in {some(unmerged)}" if unmerged else "is in the middle of a merge or a rebase"
        hint = "Finish or abort that there first, or hand it to the agent with --resolve."
        conflict = await describe(tree, order, unmerged)
        conflict.commit = ""  # what has stopped may be the merge of another commit
        raise Conflicted(f"{tree.folder.name} {what}", hint, conflict)
    head = (await tree.commit("HEAD")).id
    if await tree.is_ancestor(commit, head):
        return Merged(changed=False, conflicts=[])
    if not (fork := await tree.optional("merge-base", head, commit)):
        raise FleetError(
            Code.BAD_INPUT,
            f"{label} and {tree.folder.name} have no history in common",
            "Name another with --from.",
        )
    incoming = await work_trees.changed(tree, fork, commit)
    async with work_trees.staged(tree, await check_artifacts.current(tree)) as scratch:
        files = await scratch("write-tree")
        if blocked := await work_trees.in_the_way(scratch, incoming):
            raise FleetError(
                Code.BAD_INPUT,
                f"{label} would overwrite ignored files in {tree.folder.name}: {some(blocked)}",
                "Move them away there first.",
            )
    tree = await work_trees.identified(tree.using("merge.directoryRenames=false", GIT_EDITOR=":"))
    edited = await work_trees.changed(tree, head, files)
    onto = commit
    if landed and not await tree.is_ancestor(landed, commit):
        commit = await work_trees.commit(tree, f"{commit}^{{tree}}", [commit, landed], f"Merge {label}")
    pulled = pulled if pulled and await tree.is_ancestor(pulled, commit) else landed
    if pulled and await tree.is_ancestor(pulled, head):
        pulled = None
    if pulled and rebase and not await tree.is_ancestor(head, pulled):
        pulled = None  # a rebase drops a commit with two parents, and the files would go with it
    # A stash would do, but after a conflict it would hide that work from `diff` and `pull`.
    staged = await tree("diff-index", "--cached", "--name-only", head)
    must_save = bool(pulled or staged or (edited if rebase else work_trees.touching(edited, incoming)))
    if must_save:
        await tree("reset", "--quiet", "--mixed", await _saved(tree, files, head, pulled))
    if rebase:
        verb, options = "rebase", ["--no-autosquash", "--onto", onto]
    else:
        verb, options = "merge", ["--ff", "--commit", "--no-squash", "-m", f"Merge {label}"]
    finished = await tree.attempt(verb, "--quiet", "--no-verify", *options, commit)
    conflicts = await work_trees.conflicts(tree)
    if finished.status and not conflicts:
        raise failure(verb, finished)
    if must_save and rebase and not conflicts and await tree("log", "-1", "--format=%s") == SAVED_FOR_SYNC:
        await tree.using(GIT_REFLOG_ACTION="rebase")("reset", "--quiet", "--mixed", "HEAD^")
        must_save = False
    return Merged(changed=True, conflicts=conflicts, committed_work=must_save)


async def describe(tree: Git, order: MergeOrder, paths: Sequence[str]) -> Conflict:
    head = (await tree.commit("HEAD")).id
    return Conflict(
        commit=order.commit, label=order.label, head=head, paths=map(os.fsencode, paths[:_MOST_PATHS])
    )


async def conclude(tree: Git, conflict: Conflict) -> str:
    """Commits what an agent has resolved, as its sandbox may forbid that. Returns what is still wrong."""
    unmerged = await work_trees.conflicts(tree)
    paths = [*unmerged, *map(os.fsdecode, conflict.paths)]
    if marked := await merges.with_new_markers(tree, paths, [conflict.head]):
        return f"conflict markers are left in {some(marked)}"
    verb = await work_trees.unfinished(tree)
    if verb in ("merge", "rebase"):
        tree = await work_trees.identified(tree.using(NO_HOOKS, GIT_EDITOR=":"))
        await tree("add", "--update")
        finished = await tree.attempt(verb, "--continue")
        if unmerged := await work_trees.conflicts(tree):
            return f"the {verb} has gone on to a commit that conflicts in {some(unmerged)}"
        if finished.status:
            return failure(verb, finished).message
    elif verb:
        return f"a {verb} is unfinished"
    if conflict.commit and not await tree.is_ancestor(conflict.commit, "HEAD"):
        return f"the work lacks {conflict.label}, which is the commit {conflict.commit}: merge it again"
    return ""


async def _saved(tree: Git, files: str, head: str, pulled: str | None) -> str:
    """Commits the files. With `pulled` as a parent, fixes that were made on top of it merge cleanly."""
    if not pulled:
        parents = [head]
    elif not await tree.is_ancestor(head, pulled):
        parents = [head, pulled]
    elif files == await tree.tree_of(pulled):
        return pulled
    else:
        parents = [pulled]
    return await work_trees.commit(tree, files, parents, SAVED_FOR_SYNC)
