"""What the last merge of a job took, so that the next brings only what the job has done since.

Git cannot tell by itself: a squash leaves no parent, and each snapshot takes the place of the one before.
"""

from dataclasses import dataclass

from orca_fleet.client.merge.branch import Branch, Taken
from orca_machine.git import merges, work_trees
from orca_machine.git.run import Git, some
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
    # A job that has gone back to before a sync lacks commits of the user's, and has not undone them.
    if not taken or (taken.base and not await git.is_ancestor(taken.base, result.base)):
        return None
    start, end = taken.start, taken.end
    job = taken.job or taken.work or end
    # The user's commits on the job's branch are not the job's to undo, until it has been given them.
    if taken.job and not await git.is_ancestor(taken.work, tip):
        start, end = fork, taken.job_end
    if not await git.is_ancestor(fork, end):
        return None
    if not await git.is_ancestor(end, ours) and not await _has_squash(git, taken.landed, ours, start, end):
        # The last round alone may seem to be there when no round is, as when it only deleted a draft.
        has_none = start != fork and await merges.adds_nothing(git, [end], ours, fork)
        lacking = set(await _lacking(git, ours, fork if has_none else start, end))
        if again := sorted(lacking.intersection(await work_trees.changed(git, fork, tip))):
            branch.notice(f"this merge brings again what an earlier one did to {some(again)}, which you lack")
            return None
    if tip in (end, job, taken.work):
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


async def work_in(git: Git, worktree_id: str, commit: str) -> str:
    """The job's commit that was last merged, if `commit` has that in whatever form."""
    taken = await Taken.read(git, worktree_id)
    if not taken:
        return ""
    if taken.landed:
        has_it = await git.is_ancestor(taken.landed, commit)
    elif bases := await git.merge_bases(commit, taken.end):
        has_it = await merges.adds_nothing(git, bases, commit, taken.end)
    else:
        has_it = False
    return (taken.job or taken.work) if has_it else ""


async def _has_squash(git: Git, landed: str, ours: str, start: str, end: str) -> bool:
    """What the user has changed since stays so, as after a true merge, unless they have reverted it all."""
    if not landed or not await git.is_ancestor(landed, ours):
        return False
    return not await merges.adds_nothing(git, [end], ours, start)


async def _lacking(git: Git, ours: str, start: str, end: str) -> list[str]:
    """The paths in which `ours` has neither the change from `start` to `end`, nor a resolution of it."""
    ours_win = await merges.from_bases(git, [start], end, ours)
    if absent := await work_trees.changed(git, ours, ours_win.tree):
        return absent
    theirs_win = ours_win if ours_win.clean else await merges.from_bases(git, [start], ours, end)
    conflicts = await work_trees.changed(git, ours_win.tree, theirs_win.tree)
    return [path for path in conflicts if not await _was_resolved(git, path, end)]


async def _was_resolved(tree: Git, path: str, theirs: str) -> bool:
    """The index remembers a conflict that was resolved, and forgets one that was reset or stashed away."""
    entries = await tree.entries("ls-files", "--resolve-undo", "--", f":(literal){path}")
    versions = {stage: blob for _, blob, stage in (entry.partition("\t")[0].split() for entry in entries)}
    wanted = await tree.optional("rev-parse", "--quiet", "--verify", f"{theirs}:{path}")
    return bool(versions) and versions.get("3") == wanted
