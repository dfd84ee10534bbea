"""What the last merge of a job took, so that the next brings only what the job has done since.

Git cannot tell by itself: a squash leaves no parent, and each snapshot takes the place of the one before.
"""

from dataclasses import dataclass

from orca_fleet.client.merge.branch import Branch, MergeRecord
from orca_machine.git import merges, work_trees
from orca_machine.git.run import Git, some
from orca_proto.side_commits import SNAPSHOT, Side
from orca_proto.v1.code_pb2 import Result

_SHOW = ("log", "-1", "--no-show-signature", "--format=%P%n%s")


@dataclass(frozen=True)
class LastMerge:
    # The commit to diff the job's work against.
    base: str
    # The last merge took exactly this work.
    is_same: bool
    # The job has changed or dropped its uncommitted work. That counts even if the checkout has its commits.
    has_new_uncommitted: bool


async def find(branch: Branch, result: Result, tip: str, fork: str, ours: str) -> LastMerge | None:
    """The last merge, if it came after `fork`, `ours` still has it, and the job has continued that work."""
    git, record = branch.git, await branch.merge_record()
    # A job that has gone back to before a sync lacks commits of the user's, and has not undone them.
    if not record or (record.base and not await git.is_ancestor(record.base, result.base)):
        return None
    start, end = record.start, record.end
    job = record.job or record.work or end
    # The user's commits on the job's branch are not the job's to undo, until it has been given them.
    if record.job and not await git.is_ancestor(record.work, tip):
        start, end = fork, record.job_end
    if not await git.is_ancestor(fork, end):
        return None
    if not await git.is_ancestor(end, ours) and not await _has_squash(git, record.landed, ours, start, end):
        # The last merge can seem present when none is, as when it only deleted what the one before added.
        has_none = start != fork and await merges.adds_nothing(git, [end], ours, fork)
        lacking = set(await _lacking(git, ours, fork if has_none else start, end))
        if again := sorted(lacking.intersection(await work_trees.changed(git, fork, tip))):
            branch.notice(f"this merge brings again what an earlier one did to {some(again)}, which you lack")
            return None
    if tip in (end, job, record.work):
        return LastMerge(end, is_same=True, has_new_uncommitted=False)
    parents, _, subject = (await git(*_SHOW, job)).partition("\n")
    had_uncommitted = subject.startswith(SNAPSHOT)
    head = parents.split()[0] if had_uncommitted else job
    if await _is_set_aside(git, result, tip, head, had_uncommitted=had_uncommitted):
        return None
    return LastMerge(end, is_same=False, has_new_uncommitted=result.head == head and tip == result.commit)


async def _is_set_aside(git: Git, result: Result, tip: str, head: str, *, had_uncommitted: bool) -> bool:
    """Whether the job has left the merged work on another branch, or stashed it. Neither undoes it."""
    if not await git.is_ancestor(head, tip):
        places = [side.commit for side in result.side if side.kind != Side.REWRITTEN]
    else:
        places = [side.commit for side in result.side if side.kind == Side.STASH and had_uncommitted]
    return bool(places) and not await git.walk([head], places, "-1")


async def work_in(git: Git, worktree_id: str, commit: str) -> str:
    """The job's commit that was last merged, if `commit` has that in whatever form."""
    record = await MergeRecord.read(git, worktree_id)
    if not record:
        return ""
    if record.landed:
        has_it = await git.is_ancestor(record.landed, commit)
    elif bases := await git.merge_bases(commit, record.end):
        has_it = await merges.adds_nothing(git, bases, commit, record.end)
    else:
        has_it = False
    return (record.job or record.work) if has_it else ""


async def _has_squash(git: Git, landed: str, ours: str, start: str, end: str) -> bool:
    """Whether `ours` has the squashed merge. Later changes do not count, unless they revert all of it."""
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
