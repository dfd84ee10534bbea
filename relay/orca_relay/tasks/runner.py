"""Running one assignment to its end: merge its needs, start a job, supervise it, commit, check, and retry.

Every step is either stored before the next begins or safe to repeat, so a restarted relay runs an assignment
from the top and lands where the last one stopped. An attempt's job id derives from the assignment's id and
the attempt's number.
"""

import asyncio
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
from orca_proto.v1.plans_pb2 import REVOCATION_QUEUED, TaskEvent, WorkerReply
from orca_proto.v1.relay_pb2 import RemoveJobRequest, StartJobRequest
from orca_relay.holder.protocol import Kind
from orca_relay.jobs.job import Job
from orca_relay.jobs.table import Jobs
from orca_relay.launch.running_agents import RunningAgents
from orca_relay.launch.starting import Starter
from orca_relay.paths import RelayPaths
from orca_relay.store.store import Store
from orca_relay.tasks import replies, worker_prompts
from orca_relay.tasks.event_outbox import EventOutbox
from orca_relay.tasks.queued_task import QueuedTask
from orca_relay.tasks.results import TaskResults
from orca_relay.tasks.worker_monitor import REMINDED, WorkerMonitor, succeeded

_GRACE_SECONDS = 5.0
# A holder with no process left ends within this time.
_HOLDER_SECONDS = 0.05
# How often the wait for a check notices that the task has been cancelled.
_POLL_SECONDS = 0.5
# How much of a command's or a check's output is reported: enough for a test runner's summary.
_LAST_LINES, _LAST_BYTES = 20, 4000
# An attempt's number is skipped if an earlier plan left a job of that name, or if a restart or a disk's error
# cut its start short.
_MOST_SKIPS = 20
# After such an error, so that the skips outlast ten seconds of trouble.
_DISK_PAUSE_SECONDS = 0.5
# Retrying this often takes three seconds. An attempt with no running job then fails, and frees its slot.
_MOST_DISK_ERRORS = 5
# In `Assignment.notified`, once an existing job has been given the task.
_BRIEFED = "briefed"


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
    outbox: EventOutbox
    results: TaskResults

    async def run(self, queued: QueuedTask) -> TaskEvent:
        """Returns the event that ends the assignment."""
        assignment, skips = queued.assignment, 0
        while True:
            counts_as_failure = True
            try:
                done = await self._attempt_despite_disk_errors(queued)
            except _Skipped as skipped:
                skips += 1
                done, counts_as_failure = Done(True, str(skipped)), skips > _MOST_SKIPS
            except Exception as cause:
                error = rpc.explain(cause)
                if error.code == Code.CONFLICT:
                    return queued.event(TaskEvent.CONFLICT, error.message)
                done = Done(True, error.message)
                if not queued.uses_existing_job and (job := self.jobs.find(queued.job_id)):
                    with contextlib.suppress(FleetError):
                        await job.stop(_GRACE_SECONDS)  # or it would run on beside the next attempt
            if done is None:
                return queued.event(TaskEvent.RETURNED, "it was stopped")
            if not done.failed:
                return self._completed(queued)
            if counts_as_failure:
                assignment.failures += 1
                assignment.last_failure = done.summary
            is_revoked = assignment.revocation > REVOCATION_QUEUED
            if is_revoked or assignment.failures >= assignment.task.attempts:
                return self._failed(queued, TaskEvent.FAILED, done.summary)
            failed = self._failed(queued, TaskEvent.ATTEMPT_FAILED, done.summary)
            queued.begin_next_attempt()
            await self._post(queued, [failed, queued.event(TaskEvent.STARTED)])

    async def reply(self, queued: QueuedTask, reply: WorkerReply) -> None:
        await replies.deliver(self.jobs.get(queued.job_id), reply, self.agents)

    def _failed(self, queued: QueuedTask, kind: TaskEvent.Kind.ValueType, text: str) -> TaskEvent:
        """The event has the time of the job's end, which after a reboot may be long ago."""
        event, job = queued.event(kind, text), self.jobs.find(queued.job_id)
        if job and not queued.assignment.reported and not queued.uses_existing_job:
            event.at = job.record.exited_at or job.record.exited_before or event.at
        return event

    def _completed(self, queued: QueuedTask) -> TaskEvent:
        assignment = queued.assignment
        event = queued.event(TaskEvent.COMPLETED, assignment.summary)
        event.result.CopyFrom(assignment.result)
        event.remarks.extend(assignment.remarks)
        event.has_leftovers, event.all_in_result = assignment.has_leftovers, assignment.all_in_result
        event.worktree = "" if queued.uses_existing_job else queued.job_id
        return event

    async def _post(self, queued: QueuedTask, events: list[TaskEvent], task: str = "") -> None:
        """Also stores the assignment. It has changed in memory already, so a full disk is waited out."""
        post = partial(self.outbox.post, queued.controller, events, task=task)
        await self.tasks.keep_trying(f"storing the task {queued.name}", lambda: post(queued.row()))

    async def _attempt_despite_disk_errors(self, queued: QueuedTask) -> Done | None:
        """They are not the worker's fault, so the same attempt goes on, as it would after a restart."""
        errors = 0

        def failed(error: Exception) -> None:
            nonlocal errors
            job = self.jobs.find(queued.job_id)
            if job is None or job.exited or queued.uses_existing_job or queued.must_stop:
                errors += 1
            if not isinstance(error, OSError) or errors > _MOST_DISK_ERRORS:
                raise error

        return await self.tasks.keep_trying(f"the task {queued.name}", partial(self._attempt, queued), failed)

    async def _attempt(self, queued: QueuedTask) -> Done | None:
        """Returns None if the task is to be stopped."""
        assignment = queued.assignment
        if not assignment.job:
            await (self._prompt_existing_job(queued) if queued.uses_existing_job else self._start(queued))
            assignment.job = queued.job_id
            self.store.write_later(queued.row())
        job = self.jobs.find(assignment.job)
        if job is None:
            return Done(True, "its job was removed")
        if not assignment.reported:
            done = await self._wait_for_worker(queued, job)
            if done is None:
                return None
            if done.failed:
                reasons = filter(None, [done.summary, _last_output(job)])
                return Done(True, "\n".join(reasons) or "it reported a failure")
            summary = done.summary or _last_output(job)
            # Before the check, so that what a check leaves is not in the result.
            await self.results.take(queued, job, done.summary)
            assignment.reported = True
            assignment.summary = summary[: task_states.SUMMARY_LIMIT]
            if assignment.task.check:
                await self._post(queued, [])
        return await self._check(queued, job) if assignment.task.check else Done(False, "")

    async def _wait_for_worker(self, queued: QueuedTask, job: Job) -> Done | None:
        """Waits for the worker's outcome, and then ends its work on the task."""
        await _end_input(job)
        notify, remind = partial(self._notify, queued), partial(self._remind, queued, job)
        done = await WorkerMonitor(queued, job, notify, remind).outcome()
        Reports(job.folder / "reports").close()
        if queued.uses_existing_job:
            if done is None and not job.exited:
                await self.agents.driver(job).interrupt(queued.assignment.id)
        elif await _end(job):
            remark = "commands that it had left running were stopped, perhaps half way"
            queued.assignment.remarks.append(remark)
            queued.assignment.has_leftovers = True
        return done

    async def _start(self, queued: QueuedTask) -> None:
        assignment, plan = queued.assignment, queued.plan
        intent = Intent(env=plan.env, task=queued.name, parent=plan.owner)
        intent.MergeFrom(assignment.task.intent)
        if intent.agent.agent:
            intent.agent.rows.CopyFrom(plan.rows)
            intent.agent.prompt = worker_prompts.first_prompt(queued.name, assignment, self.paths.cli)
        if not intent.WhichOneof("workspace"):
            intent.new_worktree.CopyFrom(await self.results.new_worktree(queued))
        folder = self.paths.jobs / queued.job_id
        if not self.jobs.find(queued.job_id):
            Reports(folder / "reports").open()
        try:
            receipt = await self.starter.start(
                StartJobRequest(job=queued.job_id, name=queued.job_name, group=plan.name, intent=intent)
            )
        except FleetError as error:
            if self.jobs.find(queued.job_id):
                return
            if folder.exists():
                shutil.rmtree(folder)
            if is_disk_error := isinstance(error.__cause__, OSError):
                await asyncio.sleep(_DISK_PAUSE_SECONDS)
            if is_disk_error or queued.adopted == queued.job_id or error.code == Code.NAME_TAKEN:
                raise _Skipped(error.message) from None
            raise
        assignment.remarks.extend(receipt.notices)

    async def _prompt_existing_job(self, queued: QueuedTask) -> None:
        """Merges the needs' results into the agent's own worktree, and gives it the task."""
        assignment, job = queued.assignment, self.jobs.get(queued.job_id)
        driver, tree = self.agents.driver(job), job.record.worktree
        if _BRIEFED in assignment.notified:
            return
        for need in assignment.needs:
            if need.commit and tree.project.id == queued.plan.code.project.id:
                ref = WorktreeRef(id=tree.id)
                merge = MergeOrder(worktree=ref, project=tree.project, commit=need.commit, label=need.task)
                await self.jobs.worktrees.merge(merge)
        Reports(self._reports_in_tmp(job)).open()
        assignment.notified.append(_BRIEFED)
        await self._post(queued, [])
        await driver.prompt(worker_prompts.first_prompt(queued.name, assignment, self.paths.cli))

    def _reports_in_tmp(self, job: Job) -> Path:
        """An agent whose sandbox was set up before the task came can write only to our folders in /tmp."""
        runtime, link = self.paths.runtime, job.folder / "reports"
        for old in runtime.glob("*.reports"):
            if not self.jobs.find(old.stem):
                shutil.rmtree(old, ignore_errors=True)
        if not os.path.lexists(link):
            link.symlink_to(runtime / f"{job.record.id}.reports")
        return link.resolve()

    async def _notify(self, queued: QueuedTask, kind: str, key: str, text: str) -> None:
        notified = queued.assignment.notified
        if key not in notified and len(notified) < 2 * MOST_NOTES:
            notified.append(key)
            event = queued.event(TaskEvent.NOTE, text)
            event.type, event.key = kind, key
            await self._post(queued, [event], queued.name)

    async def _remind(self, queued: QueuedTask, job: Job) -> None:
        queued.assignment.notified.append(REMINDED)
        await self._post(queued, [])
        await self.agents.driver(job).prompt(worker_prompts.reminder(self.paths.cli))

    async def _start_check(self, queued: QueuedTask, intent: Intent) -> Job:
        """The work is done, so a failed start is retried. A failure is stored, so each try has a new id."""
        assignment = queued.assignment
        earlier: list[str] = []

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
            await self.jobs.worktrees.mark_check(CheckMark(worktree=tree))
        job = await self._start_check(queued, intent)
        await _end_input(job)
        while not await job.changes.until(lambda: job.exited or job.removed, _POLL_SECONDS):
            if queued.must_stop:
                break
        await _end(job)
        if queued.must_stop:
            return None
        if not succeeded(job.record):
            reason = f"the check `{assignment.task.check}` failed: {job.record.evidence}"
            return Done(True, f"{reason}\n{_last_output(job)}")
        assignment.task.check = ""
        await self._post(queued, [])
        with contextlib.suppress(FleetError):
            await self.jobs.remove(RemoveJobRequest(job=job.record.id))
            await self.jobs.worktrees.mark_check(CheckMark(worktree=tree, ended=True))
        return Done(False, "")


async def _end(job: Job) -> bool:
    """Stops the job, and returns whether it had left commands running in the background."""
    # A holder that ends by itself has outlived every process of its job, so there is no need to look for any.
    if job.record.HasField("exit_code") and await job.changes.until(lambda: job.finished, _HOLDER_SECONDS):
        return False
    had_more = bool(job.record.status.background) if job.record.agent else await job.has_processes()
    await job.stop(_GRACE_SECONDS, ENDED_BY_TASK)
    return had_more


async def _end_input(job: Job) -> None:
    """Nobody types to a task's command, so one that reads its input would wait for ever."""
    if not job.record.agent and not job.exited:
        with contextlib.suppress(FleetError):
            await job.deliver(Kind.END_INPUT, job.record.id, b"")


def _last_output(job: Job) -> str:
    """Empty for an agent, whose output only paints a screen."""
    if job.record.agent:
        return ""
    output = job.terminal.output
    start = max(output.last_lines(_LAST_LINES), output.end - _LAST_BYTES)
    data = output.read(start, _LAST_BYTES)[0] if start < output.end else b""
    return names.printable(data.decode(errors="replace")).strip()
