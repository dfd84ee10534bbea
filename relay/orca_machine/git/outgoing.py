"""Arranging a job's work as commits on top of what has been pushed of it before.

What was pushed is often not the job's own history: the rules have rewritten commits, and uncommitted work has
become one. So the commits that the job has made since are made again on top of it, and the files of the last
one are checked against all that the job has changed. The job's worktree is not touched.
"""

from collections.abc import Sequence

from orca_machine.git import staging, user_rules, work_trees
from orca_machine.git.run import Git
from orca_machine.git.user_rules import LoggedCommit
from orca_proto.side_commits import SNAPSHOT
from orca_proto.v1.pull_requests_pb2 import Push


async def as_one(git: Git, name: str, tree: str, work: str, tip: str, upstream: Sequence[str]) -> str:
    """One commit on `tip`, if there is one, that also joins what the job has taken from upstream."""
    known = [each for each in (tip, *upstream) if each]
    listed = await git.walk([work], known, "--boundary")
    forks = [line[1:] for line in listed if line.startswith("-")] if listed else [work]
    parents = await _independent(git, [each for each in (tip, *forks) if each])
    if len(parents) == 1 and tree == await git.tree_of(parents[0]):
        return parents[0]
    return await work_trees.commit(git, tree, parents, SNAPSHOT + name)


async def continued(
    git: Git, name: str, tree: str, work: str, last: Push, tip: str, upstream: Sequence[str]
) -> str | None:
    """The job's new commits on top of `tip`, ending in `tree`. None if it has rewritten its earlier ones."""
    grafted = await _grafted(git, work, last, tip, upstream)
    if not grafted or tree == await git.tree_of(grafted):
        return grafted
    (newest,) = await user_rules.log(git, ["-1", grafted])
    is_ours = newest.is_snapshot and grafted != tip
    return await work_trees.commit(git, tree, newest.parents if is_ours else [grafted], SNAPSHOT + name)


async def _grafted(git: Git, work: str, last: Push, tip: str, upstream: Sequence[str]) -> str | None:
    known = [tip, *upstream]
    moved = dict.fromkeys((last.head, last.work), last.commit)
    commits = await user_rules.log(git, [work, "--not", *moved, *known])
    outside = {parent for each in commits for parent in each.parents} or {work}
    if await git.walk(outside - {each.id for each in commits} - moved.keys(), known, "-1"):
        return None
    for commit in commits:
        moved[commit.id] = await _made_again(git, commit, moved)
    result = moved.get(work, work)
    return result if await git.is_ancestor(tip, result) else None


async def _made_again(git: Git, commit: LoggedCommit, moved: dict[str, str]) -> str:
    # By each new parent, the old one.
    olds = {moved.get(each, each): each for each in reversed(commit.parents)}
    parents = await _independent(git, [moved.get(each, each) for each in commit.parents])
    if parents == commit.parents:
        return commit.id
    entries = await user_rules.inherited(git, commit.id, olds[parents[0]], parents[0])
    tree = await staging.edited(git, commit.id, entries)
    if len(parents) == 1 and tree == await git.tree_of(parents[0]):
        return parents[0]
    return await work_trees.commit(git.using(**commit.author), tree, parents, commit.message)


async def _independent(git: Git, commits: Sequence[str]) -> list[str]:
    """In their order, those that no other contains."""
    if len(commits) < 2:
        return list(commits)
    kept = (await git("merge-base", "--independent", *commits)).split()
    return [each for each in dict.fromkeys(commits) if each in kept]
