"""What the last merge of a job took, so that the next brings only what the job has done since.

Git cannot tell by itself: a squash leaves no parent, and each snapshot takes the place of the one before.
"""

from dataclasses import dataclass

from orca_fleet.client.home.branch import Branch
from orca_machine import merges, work_trees
from orca_machine.git import Git
from orca_proto.side_commits import SNAPSHOT, Side
from orca_proto.v1.code_pb2 import Result

_SHOW = ("log", "-1", "--no-show-signature", "--format=%P%n%s")


@dataclass(frozen=True)
class LastMerge:
    # What to measure the job's work from.
    base: str
    # It took this very work.
    is_same: bool
    # The job has changed or dropped what is uncommitted, which counts even if the checkout has its commits.
    has_new_drafts: bool


async def find(branch: Branch, result: Result, tip: str, fork: str, ours: str) -> LastMerge | None:
    """None unless it came after `fork`, `ours` still has it, and the job has not turned to other work."""
    git, taken = branch.git, await branch.taken()
    if not taken:
        return None
    start, end = taken["from"], taken["to"]
    work = taken.get("work", end)  # version 0.1 recorded only those two
    job = taken.get("job", work)
    # The user's commits on the job's branch are not the job's to undo, until it has been given them.
    if "job-to" in taken and not await git.is_ancestor(work, tip):
        start, end = fork, taken["job-to"]
    if not await git.is_ancestor(fork, end) or not await _still_has(git, ours, start, end):
        return None
    if tip in (end, job, work):
        return LastMerge(end, is_same=True, has_new_drafts=False)
    parents, _, subject = (await git(*_SHOW, job)).partition("\n")
    had_drafts = subject.startswith(SNAPSHOT)
    head = parents.split()[0] if had_drafts else job
    if await _is_set_aside(git, result, tip, head, had_drafts=had_drafts):
        return None
    return LastMerge(end, is_same=False, has_new_drafts=result.head == head and tip == result.commit)


async def _is_set_aside(git: Git, result: Result, tip: str, head: str, *, had_drafts: bool) -> bool:
    """Work that the job has left on another branch, or stashed, is not undone. Amended work is."""
    if not await git.is_ancestor(head, tip):
        places = [side.commit for side in result.side if side.kind != Side.REWRITTEN]
    else:
        places = [side.commit for side in result.side if side.kind == Side.STASH and had_drafts]
    return bool(places) and not await git.walk([head], places, "-1")


async def _still_has(git: Git, ours: str, start: str, end: str) -> bool:
    if await git.is_ancestor(end, ours):
        return True
    ours_win = await merges.from_bases(git, [start], end, ours)
    if ours_win.tree != await git.tree_of(ours):
        return False
    theirs_win = ours_win if ours_win.clean else await merges.from_bases(git, [start], ours, end)
    for path in await work_trees.changed(git, ours_win.tree, theirs_win.tree):
        if not await _was_resolved(git, path, end):
            return False
    return True


async def _was_resolved(tree: Git, path: str, theirs: str) -> bool:
    """The index remembers a conflict that was resolved, and forgets one that was reset or stashed away."""
    entries = await tree.entries("ls-files", "--resolve-undo", "--", f":(literal){path}")
    versions = {stage: blob for _, blob, stage in (entry.partition("\t")[0].split() for entry in entries)}
    wanted = await tree.optional("rev-parse", "--quiet", "--verify", f"{theirs}:{path}")
    return bool(versions) and versions.get("3") == wanted
