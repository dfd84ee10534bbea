"""Applying a job's work to the working tree as it is, for a job that started from uncommitted changes.

Nothing is committed, so no hook runs. Only conflicts reach the index.
"""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass

from orca_fleet.client.merge import handed_off, last_merge, undoable
from orca_fleet.client.merge.branch import MergeRecord, check_untracked
from orca_fleet.client.merge.merge_rules import MergeRules
from orca_fleet.client.merge.merging import Incoming, Outcome, check_writable, pull_all
from orca_machine.git import staging, work_trees
from orca_machine.git.run import Git, failure, readable, some
from orca_machine.git.user_rules import Options
from orca_machine.git.work_trees import GITLINK
from orca_proto.errors import Code, FleetError


@dataclass(frozen=True)
class _Step:
    incoming: Incoming
    # The working tree under a scratch index, and a commit of it.
    scratch: Git
    ours: str
    record: MergeRecord
    paths: list[str]


async def apply(incoming: Sequence[Incoming], options: Options, snapshot: str = "") -> Outcome | None:
    """The checkout's own comes first, then its submodules. None if the working tree has it all.

    `snapshot` has the uncommitted work that `handoff` gave the job.
    """
    snapshots = await handed_off.snapshots(incoming, snapshot)
    async with contextlib.AsyncExitStack() as stack:
        inner = {os.fsdecode(each.result.path) for each in incoming[1:]}
        steps = [await _prepare(each, inner, snapshots.get(each.prefix), options, stack) for each in incoming]
        await pull_all(incoming)

        async def work() -> list[Outcome]:
            return [outcome for step in steps if (outcome := await _write(step))]

        outcomes = await undoable.change([(step.incoming.branch.git, step.paths) for step in steps], work)
    if not outcomes:
        return None
    conflicts = [path for each in outcomes for path in each.conflicts]
    return Outcome(sum(each.files for each in outcomes), conflicts)


async def _prepare(
    incoming: Incoming,
    inner: set[str],
    snapshot: str | None,
    options: Options,
    stack: contextlib.AsyncExitStack,
) -> _Step:
    branch, result = incoming.branch, incoming.result
    git, rules = branch.git, await MergeRules.of(incoming.checkout, result, options, stack)
    scratch = await stack.enter_async_context(work_trees.staged(git, overlooked=True))
    files = await scratch("write-tree")
    ours = await work_trees.commit(git, files, [], "The working tree before a merge")
    work = await _work(incoming, rules, inner, incoming.tip)
    last = await last_merge.find(branch, result, incoming.tip, result.base, ours)
    base = last.base if last else result.base
    if snapshot and not last:
        base = await handed_off.base(git, snapshot, result.base, ours, work)
    changes = await staging.changes_between(git, base, work)
    # A file that the user had given the job is merged, tracked or not. A new one may replace nothing.
    new = {each.path for each in changes if not each.before} & set(await work_trees.changed(git, files, work))
    await check_untracked(git, sorted(new), branch.name)
    await check_writable(scratch, changes, branch.name)
    # Git follows a file that the user has renamed meanwhile.
    paths = [*(each.path for each in changes), *await work_trees.changed(git, base, files, "A")]
    record = MergeRecord(base, work, incoming.tip, result.base)
    if incoming.tip != result.commit:
        record = record._replace(
            job=result.commit, job_end=await _work(incoming, rules, inner, result.commit)
        )
    return _Step(incoming, scratch.detached(), ours, record, list(dict.fromkeys(paths)))


async def _work(incoming: Incoming, rules: MergeRules, inner: set[str], tip: str) -> str:
    """The work as one commit on the job's base. Pins stay, as a submodule's work is applied inside it."""
    git, result = incoming.branch.git, incoming.result
    work = await rules.as_one([result.base], tip, drop_ignored=False)
    pins: dict[str, tuple[str, str] | None] = {
        each.path: (GITLINK, each.before)
        for each in await staging.changes_between(git, result.base, work)
        if each.mode == GITLINK and each.before and incoming.prefix + each.path in inner
    }
    if not pins:
        return work
    return await work_trees.commit(git, await staging.edited(git, work, pins), [result.base], "The work")


async def _write(step: _Step) -> Outcome | None:
    branch, scratch = step.incoming.branch, step.scratch
    base, work = step.record.start, step.record.end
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
    await branch.record_merge(step.record)
    conflicts = await _mark_conflicts(git, unmerged)
    return Outcome(len(incoming), [step.incoming.prefix + path for path in conflicts])


async def _check_written(scratch: Git, paths: Sequence[str]) -> None:
    index = await work_trees.read_index(scratch)
    wanted = set(paths).intersection(index.paths) - index.gitlinks.keys()
    if missing := sorted(path for path in wanted if not os.path.lexists(scratch.folder / path)):
        raise FleetError(Code.FAILED, f"git did not write {some(missing)}", "Nothing was changed.")


async def _mark_conflicts(tree: Git, unmerged: list[str]) -> list[str]:
    """Copies conflicts to the real index, unless that would drop a version that only the index holds."""
    paths = list(dict.fromkeys(entry.partition("\t")[2] for entry in unmerged))
    lines = []
    for path in paths:
        stages = [entry for entry in unmerged if entry.partition("\t")[2] == path]
        staged = await tree.entries("ls-files", "--stage", "--", f":(literal){path}")
        committed = await tree.optional("rev-parse", "--quiet", "--verify", f"HEAD:{path}")
        if {entry.split()[1] for entry in staged} <= {committed, *(entry.split()[1] for entry in stages)}:
            lines += [f"0 {stages[0].split()[1]} 0\t{path}", *stages]
    if lines:
        await tree("update-index", "-z", "--index-info", stdin=os.fsencode("\0".join([*lines, ""])))
    return list(map(readable, paths))
