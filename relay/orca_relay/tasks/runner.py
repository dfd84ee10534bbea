"""Running one assignment to its end: merge its needs, start a job, supervise it, commit, check, and retry.

Every step is either stored before the next begins or safe to repeat, so a restarted relay runs an assignment
from the top and lands where the last one stopped. An attempt's job id derives from the assignment's id and
the attempt's number.
"""

import contextlib
import os
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from orca_machine.daemon.service import Tasks
from orca_machine.files.worker_reports import MOST_NOTES, Done, Reports
from orca_proto import names, request_ids, rpc, task_states
from orca_proto.errors import Code, FleetError
from orca_proto.v1.code_pb2 import CheckMark, MergeOrder, WorktreeRef
from orca_proto.v1.model_pb2 import ENDED_BY_TASK, Intent
from orca_proto.v1.plans_pb2 import REVOCATION_QUEUED, REVOCATION_STOP, TaskEvent, WorkerReply
from orca_proto.v1.relay_pb2 import RemoveJobRequest, StartJobRequest
from orca_relay.holder.protocol import Kind
from orca_relay.jobs.job import Job
from orca_relay.jobs.table import Jobs
from orca_relay.jobs.worktree_operations import WorktreeOperations
from orca_relay.launch.running_agents import RunningAgents
from orca_relay.launch.starting import Starter
from orca_relay.paths import RelayPaths
from orca_relay.store.store import Store
from orca_relay.tasks import replies, worker_prompts
from orca_relay.tasks.event_outbox import EventOutbox
from orca_relay.tasks.queued_task import QueuedTask
from orca_relay.tasks.results import TaskResults
from orca_relay.tasks.worker_monitor import WorkerMonitor, succeeded

_GRACE_SECONDS = 5.0
_HOLDER_SECONDS = 0.05
# Of the output of a command or a check: enough for a test runner's summary.
_LAST_LINES, _LAST_BYTES = 20, 4000
# Numbers that are skipped, because an earlier plan left that name or a restart cut a start short.
_MOST_SKIPS = 20
# These take three seconds. With no job of its own running, the attempt then fails and frees its slot.
_MOST_DISK_ERRORS = 5


class _Skipped(Exception):
    """Nothing ran, so no attempt is spent."""


@dataclass
class Runner:
    paths: RelayPaths
    store: Store
    tasks: Tasks
    jobs: Jobs
    starter: Starter
    agents: RunningAgents
    worktree_operations: WorktreeOperations
    outbox: EventOutbox
    results: TaskResults

    async def run(self, queued: QueuedTask) -> TaskEvent:
        assignment, skips = queued.assignment, 0
        while True:
            spent = True
            try:
                done = await self._see_through(queued)
            except _Skipped as skipped:
                skips += 1
                done, spent = Done(True, str(skipped)), skips > _MOST_SKIPS
            except Exception as cause:
                error = rpc.explain(cause)
                if error.code == Code.CONFLICT:
                    return queued.event(TaskEvent.CONFLICT, error.message)
                done = Done(True, error.message)
                if not assignment.task.job and (job := self.jobs.find(queued.job_id)):
                    with contextlib.suppress(FleetError):
                        await job.stop(_GRACE_SECONDS)  # or it would run on beside the next attempt
            if done is None:
                return queued.event(TaskEvent.RETURNED, "it was stopped")
            if not done.failed:
                return self._completed(queued)
            if spent:
                assignment.failures, assignment.last_failure = assignment.failures + 1, done.summary
            if (
                task_states.breaker_trips(assignment.failures, assignment.task.attempts)
                or assignment.revocation > REVOCATION_QUEUED
            ):
                return self._failed(queued, TaskEvent.FAILED, done.summary)
            failed = self._failed(queued, TaskEvent.ATTEMPT_FAILED, done.summary)
            assignment.number += 1
            assignment.job, assignment.notified[:], assignment.reported, assignment.summary = (
                "",
                [],
                False,
                "",
            )
            assignment.remarks[:], assignment.has_leftovers, assignment.all_in_result = [], False, False
            assignment.ClearField("result")
            await self._post(queued, [failed, queued.event(TaskEvent.STARTED)])

    async def reply(self, queued: QueuedTask, reply: WorkerReply) -> None:
        await replies.deliver(self.jobs.get(queued.job_id), reply, self.agents)

    def _failed(self, queued: QueuedTask, kind: TaskEvent.Kind.ValueType, text: str) -> TaskEvent:
        """Dated by its job's end, which after a reboot may be long before this relay's start."""
        event, job = queued.event(kind, text), self.jobs.find(queued.job_id)
        if job and not queued.assignment.reported and not queued.assignment.task.job:
            event.at = job.record.exited_at or job.record.exited_before or event.at
        return event

    def _completed(self, queued: QueuedTask) -> TaskEvent:
        event = queued.event(TaskEvent.COMPLETED, queued.assignment.summary)
        event.result.CopyFrom(queued.assignment.result)
        event.remarks.extend(queued.assignment.remarks)
        event.has_leftovers, event.all_in_result = (
            queued.assignment.has_leftovers,
            queued.assignment.all_in_result,
        )
        event.worktree = "" if queued.assignment.task.job else queued.job_id
        return event

    async def _post(self, queued: QueuedTask, events: list[TaskEvent], task: str = "") -> None:
        """Also stores the assignment. It has changed in memory already, so a full disk is waited out."""
        await self.tasks.keep_trying(
            f"storing the task {queued.name}",
            lambda: self.outbox.post(queued.controller, events, queued.row(), task=task),
        )

    async def _see_through(self, queued: QueuedTask) -> Done | None:
        """A disk's error is not the worker's: the same attempt goes on, as it would after a restart."""
        errors = 0

        def failed(error: Exception) -> None:
            nonlocal errors
            job = self.jobs.find(queued.job_id)
            if (
                job is None
                or job.exited
                or queued.assignment.task.job
                or queued.assignment.revocation == REVOCATION_STOP
            ):
                errors += 1
            if not isinstance(error, OSError) or errors > _MOST_DISK_ERRORS:
                raise error

        return await self.tasks.keep_trying(f"the task {queued.name}", partial(self._attempt, queued), failed)

    async def _attempt(self, queued: QueuedTask) -> Done | None:
        assignment = queued.assignment
        if not assignment.job:
            await (self._brief(queued) if assignment.task.job else self._start(queued))
            assignment.job = queued.job_id
            self.store.write_later(queued.row())
        job = self.jobs.find(assignment.job)
        if job is None:
            return Done(True, "its job was removed")
        if not assignment.reported:
            await _end_input(job)
            done = await WorkerMonitor(
                queued, job, partial(self._tell, queued), partial(self._remind, queued, job)
            ).outcome()
            Reports(job.folder / "reports").close()
            if not assignment.task.job:
                if await _end(job):
                    assignment.remarks.append(
                        "commands that it had left running were stopped, perhaps half way"
                    )
                    assignment.has_leftovers = True
            elif done is None and not job.exited:
                await self.agents.driver(job).interrupt(assignment.id)
            output = (
                "" if job.record.agent or (done and done.summary and not done.failed) else _last_output(job)
            )
            if done is None or done.failed:
                return done and Done(
                    True, "\n".join(filter(None, [done.summary, output])) or "it reported a failure"
                )
            # Before the check, so that what a check leaves is not in the result.
            await self.results.take(queued, job, done.summary)
            assignment.reported, assignment.summary = (
                True,
                (done.summary or output)[: task_states.SUMMARY_LIMIT],
            )
            if assignment.task.check:
                await self._post(queued, [])
        return await self._check(queued, job) if assignment.task.check else Done(False, "")

    async def _start(self, queued: QueuedTask) -> None:
        assignment, plan, jobs = queued.assignment, queued.plan, self.jobs
        intent = Intent(env=plan.env, task=queued.name, parent=plan.owner)
        intent.MergeFrom(assignment.task.intent)
        if intent.agent.agent:
            intent.agent.rows.CopyFrom(plan.rows)
            intent.agent.prompt = worker_prompts.first_prompt(
                queued.name, assignment, self.paths.bin / "orca-fleet"
            )
        if not intent.WhichOneof("workspace"):
            intent.new_worktree.CopyFrom(await self.results.new_worktree(queued))
        folder = self.paths.jobs / queued.job_id
        if not jobs.find(queued.job_id):
            Reports(folder / "reports").open()
        try:
            receipt = await self.starter.start(
                StartJobRequest(job=queued.job_id, name=queued.job_name, group=plan.name, intent=intent)
            )
        except FleetError as error:
            if jobs.find(queued.job_id):
                return
            if folder.exists():
                shutil.rmtree(folder)
            if queued.adopted == queued.job_id or error.code == Code.NAME_TAKEN:
                raise _Skipped(error.message) from None
            raise
        assignment.remarks.extend(receipt.notices)

    async def _brief(self, queued: QueuedTask) -> None:
        """For an agent that is running already, and whose job and worktree stay its own."""
        assignment, job = queued.assignment, self.jobs.get(queued.job_id)
        driver, tree = self.agents.driver(job), job.record.worktree
        if "briefed" in assignment.notified:
            return
        for need in (
            each
            for each in assignment.needs
            if each.commit and tree.project.id == queued.plan.code.project.id
        ):
            await self.worktree_operations.merge(
                MergeOrder(
                    worktree=WorktreeRef(id=tree.id),
                    project=tree.project,
                    commit=need.commit,
                    label=need.task,
                )
            )
        Reports(self._late_reports(job)).open()
        assignment.notified.append("briefed")
        await self._post(queued, [])
        await driver.prompt(
            worker_prompts.first_prompt(queued.name, assignment, self.paths.bin / "orca-fleet")
        )

    def _late_reports(self, job: Job) -> Path:
        """A sandbox that was set up before the task came can write to no folder of ours but those in /tmp."""
        runtime, link = self.paths.runtime, job.folder / "reports"
        for old in (each for each in runtime.glob("*.reports") if not self.jobs.find(each.stem)):
            shutil.rmtree(old, ignore_errors=True)
        if not os.path.lexists(link):
            link.symlink_to(runtime / f"{job.record.id}.reports")
        return link.resolve()

    async def _tell(self, queued: QueuedTask, kind: str, key: str, text: str) -> None:
        if key not in queued.assignment.notified and len(queued.assignment.notified) < 2 * MOST_NOTES:
            queued.assignment.notified.append(key)
            event = queued.event(TaskEvent.NOTE, text)
            event.type, event.key = kind, key
            await self._post(queued, [event], queued.name)

    async def _remind(self, queued: QueuedTask, job: Job) -> None:
        queued.assignment.notified.append("reminded")
        await self._post(queued, [])
        await self.agents.driver(job).prompt(worker_prompts.reminder(self.paths.bin / "orca-fleet"))

    async def _start_check(self, queued: QueuedTask, intent: Intent) -> Job:
        """The work is done, so a start that fails is tried again. Its answer is kept, so under a new id."""
        assignment, earlier = queued.assignment, list[str]()

        async def start() -> Job:
            check_id = request_ids.derive(assignment.id, str(assignment.number), "check", *earlier)
            request = StartJobRequest(job=check_id, name=f"{queued.job_name}.check", intent=intent)
            try:
                await self.starter.start(request)
            except FleetError:
                if not self.jobs.find(check_id):
                    raise
            return self.jobs.get(check_id)

        def failed(error: Exception) -> None:
            if not isinstance(error, FleetError) or len(earlier) == _MOST_DISK_ERRORS:
                raise error
            earlier.append("failed")

        return await self.tasks.keep_trying(f"the check of {queued.name}", start, failed)

    async def _check(self, queued: QueuedTask, worker: Job) -> Done | None:
        assignment, tree = queued.assignment, WorktreeRef(id=worker.record.worktree.id)
        intent = Intent(
            argv=[b"sh", b"-c", assignment.task.check.encode()],
            beside_job=worker.record.id,
            task=queued.name,
            parent=queued.plan.owner,
        )
        if tree.id:
            await self.worktree_operations.mark_check(CheckMark(worktree=tree))
        job = await self._start_check(queued, intent)
        await _end_input(job)
        while (
            not await job.changes.until(lambda: job.exited or job.removed, 0.5)
            and assignment.revocation != REVOCATION_STOP
        ):
            pass
        await _end(job)
        if assignment.revocation == REVOCATION_STOP:
            return None
        if not succeeded(job.record):
            return Done(
                True,
                f"the check `{assignment.task.check}` failed: {job.record.evidence}\n{_last_output(job)}",
            )
        assignment.task.check = ""
        await self._post(queued, [])
        with contextlib.suppress(FleetError):
            await self.jobs.remove(RemoveJobRequest(job=job.record.id))
            await self.worktree_operations.mark_check(CheckMark(worktree=tree, ended=True))
        return Done(False, "")


async def _end(job: Job) -> bool:
    """Says whether it had left commands running in the background."""
    # A holder that ends by itself has outlived every process of its job, so none has to be looked for.
    if job.record.HasField("exit_code") and await job.changes.until(lambda: job.finished, _HOLDER_SECONDS):
        return False
    had_more = bool(job.record.status.background) if job.record.agent else await job.has_processes()
    await job.stop(_GRACE_SECONDS, ENDED_BY_TASK)
    return had_more


async def _end_input(job: Job) -> None:
    """Nobody types to a task's command, so one that reads must not wait for ever."""
    if not job.record.agent and not job.exited:
        with contextlib.suppress(FleetError):
            await job.deliver(Kind.END_INPUT, job.record.id, b"")


def _last_output(job: Job) -> str:
    output = job.terminal.output
    start = max(output.last_lines(_LAST_LINES), output.end - _LAST_BYTES)
    data = output.read(start, _LAST_BYTES)[0] if start < output.end else b""
    return names.printable(data.decode(errors="replace")).strip()
