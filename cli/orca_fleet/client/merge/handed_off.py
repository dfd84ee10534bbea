"""The base for merging a job that `handoff` gave uncommitted work.

That work is uncommitted in the job's worktree too, and counts as the job's. If the checkout still has it,
git would take each line that the job has changed again for a conflict.
"""

import os
from collections.abc import Sequence

from orca_fleet.client.merge.merging import Incoming
from orca_machine.git import approval_files, merges, staging, work_trees
from orca_machine.git.run import Git
from orca_machine.git.work_trees import GITLINK
from orca_proto.side_commits import DIRTY_START


async def snapshots(incoming: Sequence[Incoming], commit: str) -> dict[str, str]:
    """The commits of that work, by the prefix of their repository. Git may have pruned them."""
    found: dict[str, str] = {}
    if not commit:
        return found
    wanted = {"": commit}
    for each in incoming:  # a repository comes before those inside it
        path, git = os.fsdecode(each.result.path), each.branch.git
        if (own := wanted.get(path)) and await _is_snapshot(git, own):
            found[each.prefix] = own
            wanted |= {
                each.prefix + inner: pin for inner, pin in (await work_trees.gitlinks(git, own)).items()
            }
    return found


async def _is_snapshot(git: Git, commit: str) -> bool:
    if not await git.commit_of(commit):
        return False
    return (
        await git("log", "-1", "--no-show-signature", "--format=%s", "--end-of-options", commit)
        == DIRTY_START
    )


async def base(git: Git, snapshot: str, jobs_base: str, ours: str, work: str) -> str:
    """The job's base with that work on it, but for the files in which the user has since discarded it."""
    before = await git("rev-parse", f"{snapshot}^")
    changes = await staging.changes_between(git, before, snapshot)
    wanted = set(await work_trees.changed(git, before, ours))
    # An untracked file that git now ignores there has dropped out of the work, but has not been deleted.
    gone = {each.path for each in changes if not each.before}
    gone &= set(await work_trees.changed(git, snapshot, work, "D"))
    wanted -= await staging.ignored_in(git, work, gone)
    wanted -= {path for path in gone if approval_files.is_one(path)}
    kept: dict[str, tuple[str, str] | None] = {
        each.path: None if each.is_deleted else (each.mode, each.blob)
        for each in changes
        if each.path in wanted and each.mode != GITLINK
    }
    if not kept:
        return jobs_base
    tree = await staging.edited(git, before, kept)
    if jobs_base != before:  # a sync has moved it up
        work = await work_trees.commit(git, tree, [before], DIRTY_START)
        tree = (await merges.from_bases(git, [before], work, jobs_base)).tree
    return await work_trees.commit(git, tree, [jobs_base], DIRTY_START)
