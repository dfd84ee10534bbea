"""A task's result: what it starts from, taking and checking what it made, and clearing up after it."""

import asyncio
import logging
from dataclasses import dataclass

from orca_machine.files import disk
from orca_machine.git import merges, submodule_pins, work_trees
from orca_machine.git.run import Git, some
from orca_proto.commit_messages import snapshot_message
from orca_proto.errors import Code, FleetError
from orca_proto.loss_kinds import LossKind
from orca_proto.side_commits import Side, label
from orca_proto.v1.code_pb2 import DISPOSAL_DISCARD_IGNORED, DISPOSAL_TRASH
from orca_proto.v1.plans_pb2 import Assignment, HandOverRequest, TaskEvent
from orca_proto.v1.workspace_pb2 import NewWorktree
from orca_relay.jobs.job import Job
from orca_relay.jobs.table import Jobs
from orca_relay.paths import RelayPaths
from orca_relay.store.store import Store
from orca_relay.tasks.queued_task import QueuedTask
from orca_relay.worktrees import check_artifacts, receipts, repositories, results
from orca_relay.worktrees.capture import Capture
from orca_relay.worktrees.worktrees import Worktrees

log = logging.getLogger(__name__)

# Tools recreate these by themselves. They go to the trash too, but are not worth a remark.
_CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", "node_modules", ".venv"})


@dataclass
class TaskResults:
    paths: RelayPaths
    store: Store
    jobs: Jobs
    worktrees: Worktrees

    async def check_code(self, request: HandOverRequest) -> None:
        """Raises `code_missing` unless this host has every commit that the assignments start from."""
        code = request.plan.code
        commits = {assignment.task.base or code.commit for assignment in request.assignments}
        commits |= {need.commit for assignment in request.assignments for need in assignment.needs}
        for commit in commits - {""}:
            await self.worktrees.check_code(code.project, commit, code.submodules, code.settings)

    async def new_worktree(self, queued: QueuedTask) -> NewWorktree:
        code, wanted = queued.plan.code, NewWorktree()
        wanted.CopyFrom(code)
        wanted.base_branch_at = code.head or code.commit
        wanted.commit = await self.start_commit(queued)
        del wanted.submodules[:]
        wanted.submodules.extend(await submodule_pins.at(code, wanted.commit, self.worktrees.repository))
        await self.worktrees.accept_any_settings(wanted)
        return wanted

    async def take(self, queued: QueuedTask, job: Job, summary: str) -> None:
        """Sets `queued.assignment.result`, or raises. `summary` is what the worker has reported."""
        assignment, code, worktree_id = queued.assignment, queued.plan.code, job.record.worktree.id
        refs = _refs(queued)
        if worktree_id and job.record.worktree.project.id == code.project.id:
            await self._take_worktree(queued, worktree_id, summary, refs)
        elif any(need.commit for need in assignment.needs):  # it passes on the work of its needs
            assignment.result.commit = assignment.result.base = await self.start_commit(queued)
            assignment.result.project.CopyFrom(code.project)
            assignment.result.refs = refs
            await (await self.repository(queued)).set_refs({f"{refs}/work": assignment.result.commit})
        if assignment.result.commit:  # or after a power cut the task would have completed with no result
            await asyncio.to_thread(disk.flush_file_system, self.paths.state)

    async def tidy(self, event: TaskEvent) -> None:
        """Cleans up after an acknowledged event. Its worktree goes only if a receipt covers the result."""
        if not event.result.refs:
            return
        worktrees = self.worktrees
        try:
            bare = await worktrees.repository(event.result.project)
            if worktree := worktrees.find(event.worktree):
                receipt = receipts.of_handover(bare, worktree)
                if event.result.commit not in receipt.commits:
                    raise FleetError(Code.UNSAVED_WORK, "the controller has not stored its result")
                disposal = DISPOSAL_DISCARD_IGNORED if event.all_in_result else DISPOSAL_TRASH
                await self.jobs.worktrees.tidy(worktree.id, disposal, receipt)
            for each in (event.result, *event.result.submodules):
                await (await worktrees.repository(each.project)).set_refs({f"{each.refs}/work": None})
            await worktrees.tidy_repository(bare)
        except (FleetError, OSError) as error:  # one task's folder must not hold up the others' events
            log.info("%s keeps its worktree: %s", event.job, error)

    async def repository(self, queued: QueuedTask) -> Git:
        """The plan's repository, set up so that our own commits bear the user's name."""
        bare = await self.worktrees.repository(queued.plan.code.project)
        identity = repositories.identity(queued.plan.code)
        return bare.using(*(f"{key}={value}" for key, value in identity.items() if value))

    async def inputs(self, queued: QueuedTask) -> dict[str, str]:
        """The commits that the task builds on, each with what to call it."""
        assignment = queued.assignment
        if assignment.earlier_worktrees and not assignment.earlier_commit:
            await self._take_earlier_work(queued)
        commits = {queued.base: "its base"} | {need.commit: need.task for need in assignment.needs}
        return {
            commit: name
            for commit, name in (commits | {assignment.earlier_commit: "its earlier work"}).items()
            if commit
        }

    async def _take_earlier_work(self, queued: QueuedTask) -> None:
        worktrees, assignment = self.worktrees, queued.assignment
        if found := next(filter(worktrees.find, assignment.earlier_worktrees), None):
            async with worktrees.locked(found) as worktree:
                message = snapshot_message(queued.name, "The work of an attempt that failed")
                taken = await results.take(worktrees, worktree, message)
                await _store(worktrees, taken, _refs(queued))
            assignment.earlier_commit = taken.result.commit
        else:
            del assignment.earlier_worktrees[:]
            assignment.remarks.append("it started afresh, as no worktree of an earlier attempt is left")

    async def start_commit(self, queued: QueuedTask) -> str:
        """The commit that the task starts from: its base, merged with the results of its needs."""
        assignment, base, commits = queued.assignment, queued.base, await self.inputs(queued)
        if len(commits) > 1 and not assignment.start:
            assignment.start = await merges.join(await self.repository(queued), base, commits)
            if assignment.start not in commits or assignment.earlier_commit:
                # Merging again would give another commit, and so turn a repeated start into a new request.
                await self.store.write(queued.row())
        return assignment.start or base

    async def _take_worktree(self, queued: QueuedTask, worktree_id: str, summary: str, refs: str) -> None:
        worktrees, assignment = self.worktrees, queued.assignment
        async with worktrees.locked(worktree_id) as worktree:
            taken = await results.take(worktrees, worktree, snapshot_message(queued.name, summary))
            result = taken.result
            if result.unfinished:
                raise FleetError(Code.FAILED, f"it left a {result.unfinished} unfinished in {worktree.path}")
            if result.stray_pins:
                raise FleetError(
                    Code.FAILED,
                    f"its result would pin {some(result.stray_pins)} at a commit that only this host has, "
                    f"in {worktree.path}: it is a repository of its own, and no submodule that was sent",
                )
            await self._check_needs(queued, taken)
            await _store(worktrees, taken, refs)
            if assignment.fixes_used:
                taken.left.leave_out(LossKind.IGNORED, set(await check_artifacts.current(taken.source.git)))
        assignment.result.CopyFrom(result)
        assignment.all_in_result = not taken.left
        if result.commit == worktree.base and not queued.uses_existing_job and not assignment.earlier_commit:
            assignment.result_remarks.append("it changed nothing")
        trash = worktrees.trash.place_for(worktree) / "files"
        fate = f"stay in {worktree.path}" if queued.uses_existing_job else f"go to {trash}"
        _remark_on_leftovers(assignment, taken, fate)

    async def _check_needs(self, queued: QueuedTask, taken: Capture) -> None:
        """A result has to contain its needs' commits. If the task only rewrote them, they are merged back."""
        git, result, base = taken.source.git, taken.result, queued.base
        needs = {need.commit: need.task for need in queued.assignment.needs if need.commit not in ("", base)}
        missing = set(await git.walk(needs, [result.commit, base])) if needs else set()
        if not (lacking := {commit: name for commit, name in needs.items() if commit in missing}):
            return
        joined = await merges.join(await self.repository(queued), base, lacking)
        merged = await merges.from_bases(
            git, await merges.bases_of(git, result.commit, joined), result.commit, joined
        )
        if paths := merged.conflicts or await work_trees.changed(git, result.commit, merged.tree):
            raise FleetError(
                Code.FAILED,
                f"its result lacks the work of {some(list(lacking.values()))}, in {some(paths)}: "
                f"it left the commit that it was started on, in {git.folder}",
            )
        message = f"Merge {some(list(lacking.values()))}"
        result.commit = await work_trees.commit(git, merged.tree, [result.commit, joined], message)


def _refs(queued: QueuedTask) -> str:
    return f"refs/orca/results/{queued.assignment.id}"


async def _store(worktrees: Worktrees, taken: Capture, refs: str) -> None:
    result, inner = taken.result, [each for each in taken.submodules if each.has_work]
    await results.store(worktrees, zip([taken, *inner], [result, *result.submodules], strict=True), refs)


def _remark_on_leftovers(assignment: Assignment, taken: Capture, fate: str) -> None:
    every = (taken, *taken.submodules)
    if side := [label(one) for each in every for one in each.result.side if one.kind != Side.REWRITTEN]:
        assignment.result_remarks.append(f"not in its result, though `pull` brings them too: {some(side)}")
        assignment.has_leftovers = True
    ignored = taken.left.names.get(LossKind.IGNORED, [])
    is_notable = any(_CACHES.isdisjoint(path.split("/")) for path in ignored)
    if taken.left and (is_notable or taken.left.names.keys() != {LossKind.IGNORED}):
        assignment.result_remarks.append(
            f"not in its result: {taken.left.describe()}. On the host they {fate}"
        )
        assignment.has_leftovers = True
