"""Applying a job's work to the working tree as it is, for a job that started from uncommitted changes.

Nothing is committed, so no hook runs. Only conflicts reach the index.
"""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass

from orca_fleet.client.merge import cleaning, last_merge, undoable
from orca_fleet.client.merge.branch import Taken, check_untracked
from orca_fleet.client.merge.merging import Incoming, Outcome, check_room
from orca_fleet.client.merge.rules import Options, Rules
from orca_machine.git import work_trees
from orca_machine.git.run import Git, failure, readable, some
from orca_machine.git.work_trees import GITLINK
from orca_proto.errors import Code, FleetError


@dataclass(frozen=True)
class _Step:
    incoming: Incoming
    # The working tree under an index of its own, and that as a commit.
    scratch: Git
    ours: str
    taken: Taken
    paths: list[str]


async def apply(incoming: Sequence[Incoming], options: Options) -> Outcome | None:
    """The checkout's own comes first, then its submodules. None if the working tree has it all."""
    async with contextlib.AsyncExitStack() as stack:
        inner = {os.fsdecode(each.result.path) for each in incoming[1:]}
        steps = [await _prepare(each, inner, options, stack) for each in incoming]
        for each in reversed(incoming):
            await each.pull()

        async def work() -> list[Outcome]:
            return list(filter(None, [await _write(step) for step in steps]))

        outcomes = await undoable.change([(step.incoming.branch.git, step.paths) for step in steps], work)
    if not outcomes:
        return None
    return Outcome(
        sum(each.files for each in outcomes), [path for each in outcomes for path in each.conflicts]
    )


async def _prepare(
    incoming: Incoming, inner: set[str], options: Options, stack: contextlib.AsyncExitStack
) -> _Step:
    branch, result = incoming.branch, incoming.result
    git, rules = branch.git, await Rules.of(incoming.checkout, result, options, stack)
    scratch = await stack.enter_async_context(work_trees.staged(git, overlooked=True))
    files = await scratch("write-tree")
    ours = await work_trees.commit(git, files, [], "The working tree before a merge")
    work = await _work(incoming, rules, inner, incoming.tip)
    last = await last_merge.find(branch, result, incoming.tip, result.base, ours)
    base = last.base if last else result.base
    changes = await cleaning.changes_between(git, base, work)
    written = [each.path for each in changes if not each.is_deleted]
    # A file that the user had given the job is merged, tracked or not. A new one replaces nothing.
    new = {each.path for each in changes if not each.before} & set(await work_trees.changed(git, files, work))
    await check_untracked(git, sorted(new), branch.name)
    await check_untracked(scratch, written, branch.name)
    await check_room(git, [each.blob for each in changes if not each.is_deleted and each.mode != GITLINK])
    # Git follows a file that the user has renamed meanwhile.
    paths = [*(each.path for each in changes), *await work_trees.changed(git, base, files, "A")]
    taken = Taken(base, work, incoming.tip, result.base)
    if incoming.tip != result.commit:
        taken = taken._replace(job=result.commit, job_end=await _work(incoming, rules, inner, result.commit))
    return _Step(incoming, scratch.detached(), ours, taken, list(dict.fromkeys(paths)))


async def _work(incoming: Incoming, rules: Rules, inner: set[str], tip: str) -> str:
    """As one commit on the job's base. A submodule's work is applied inside it, and its pin stays."""
    git, result = incoming.branch.git, incoming.result
    work = await rules.as_one([result.base], tip, drop_ignored=False)
    prefix = os.fsdecode(result.path + b"/") if result.path else ""
    pins: dict[str, tuple[str, str] | None] = {
        each.path: (GITLINK, each.before)
        for each in await cleaning.changes_between(git, result.base, work)
        if each.mode == GITLINK and each.before and prefix + each.path in inner
    }
    if not pins:
        return work
    return await work_trees.commit(git, await cleaning.edited(git, work, pins), [result.base], "The work")


async def _write(step: _Step) -> Outcome | None:
    branch, scratch = step.incoming.branch, step.scratch
    base, work = step.taken.start, step.taken.end
    git, incoming = branch.git.detached(), await work_trees.changed(step.scratch, base, work)
    # Outside a sparse checkout git would only change the index, which here is one that we throw away.
    outside = sorted(set(incoming).intersection((await work_trees.read_index(scratch)).skipped))
    if outside:
        await work_trees.clear_flags(scratch, outside)
        await scratch("checkout-index", "-u", "-z", "--stdin", stdin=os.fsencode("\0".join(outside)))
    await scratch.attempt("update-index", "-q", "--refresh")
    labels = {f"GITHEAD_{step.ours}": "your working tree", f"GITHEAD_{work}": branch.name}
    merging = scratch.using("merge.directoryRenames=false", **labels)
    finished = await merging.attempt("merge-recursive", base, "--", step.ours, work)
    unmerged = await scratch.entries("ls-files", "--unmerged")
    if finished.status and not unmerged:
        raise failure("merge", finished)
    if outside:
        await work_trees.update_index(git, "--no-skip-worktree", outside)
    if not unmerged:
        await _check_written(scratch, incoming)
        if await scratch("write-tree") == await git.tree_of(step.ours):
            return None
    await branch.note_taken(step.taken)
    prefix = os.fsdecode(step.incoming.result.path + b"/") if step.incoming.result.path else ""
    return Outcome(len(incoming), [prefix + path for path in await _mark_conflicts(git, unmerged)])


async def _check_written(scratch: Git, paths: Sequence[str]) -> None:
    index = await work_trees.read_index(scratch)
    wanted = set(paths).intersection(index.paths) - index.gitlinks.keys()
    if missing := sorted(path for path in wanted if not os.path.lexists(scratch.folder / path)):
        raise FleetError(Code.FAILED, f"git did not write {some(missing)}", "Nothing was changed.")


async def _mark_conflicts(tree: Git, unmerged: list[str]) -> list[str]:
    """So that `git status` and merge tools know them. A version that only the index holds stays there."""
    paths = list(dict.fromkeys(entry.partition("\t")[2] for entry in unmerged))
    lines = []
    for path in paths:
        stages = [entry for entry in unmerged if entry.partition("\t")[2] == path]
        held = [
            entry.split()[1] for entry in await tree.entries("ls-files", "--stage", "--", f":(literal){path}")
        ]
        committed = await tree.optional("rev-parse", "--quiet", "--verify", f"HEAD:{path}")
        if set(held) <= {committed, *(entry.split()[1] for entry in stages)}:
            lines += [f"0 {stages[0].split()[1]} 0\t{path}", *stages]
    if lines:
        await tree("update-index", "-z", "--index-info", stdin=os.fsencode("\0".join([*lines, ""])))
    return list(map(readable, paths))
