"""Running one assignment to its end: start a job, supervise it, commit, check, send it back, and retry.

Every step is either stored before the next begins or safe to repeat, so a restarted relay runs an assignment
from the top and lands where the last one stopped. That is also how a task goes on after a reboot. An
attempt's job id derives from the assignment's id and the attempt's number.
"""

import contextlib
from dataclasses import dataclass
from functools import partial

from orca_machine.daemon import service
from orca_machine.daemon.service import Tasks
from orca_machine.files.worker_reports import MOST_NOTES, Done, Reports
from orca_proto import rpc, task_states
from orca_proto.errors import Code, FleetError
from orca_proto.plurals import count
from orca_proto.v1.agents_pb2 import STATE_DONE
from orca_proto.v1.model_pb2 import ENDED_BY_REBOOT, RECOVERY_HELD, RECOVERY_PENDING, CheckSpec
from orca_proto.v1.plans_pb2 import REVOCATION_QUEUED, TaskEvent, WorkerReply
from orca_proto.v1.relay_pb2 import RemoveJobRequest
from orca_relay.alerts.alerts import Alerts
from orca_relay.checks.running import Checks
from orca_relay.jobs import unattended
from orca_relay.jobs.job import Job
from orca_relay.jobs.table import Jobs
from orca_relay.launch.running_agents import RunningAgents
from orca_relay.paths import RelayPaths
from orca_relay.reboots.recovery import Recovery
from orca_relay.store.store import Store
from orca_relay.tasks import conflicts, replies, worker_prompts
from orca_relay.tasks.event_outbox import EventOutbox
from orca_relay.tasks.queued_task import QueuedTask
from orca_relay.tasks.results import TaskResults
from orca_relay.tasks.worker_monitor import REMINDED, WorkerMonitor
from orca_relay.tasks.workers import Skipped, Workers, was_rebooted

# How much of a command's output is reported: enough for a test runner's summary.
_LAST_LINES, _LAST_BYTES = 20, 4000
# An attempt's number is skipped if an earlier plan left a job of that name, or if a restart or a disk's error
# cut its start short.
_MOST_SKIPS = 20
# Retrying this often takes three seconds. An attempt with no running job then fails, and frees its slot.
_MOST_DISK_ERRORS = 5
_NOT_RUN_TWICE = "A command is not run twice unless it has `restart = true`; `tasks retry` runs it again."


def _must_not_run_again(job: Job) -> bool:
    record = job.record
    return record.ended_by == ENDED_BY_REBOOT and not record.agent and not record.restart


@dataclass
class Runner:
    paths: RelayPaths
    store: Store
    tasks: Tasks
    jobs: Jobs
    agents: RunningAgents
    workers: Workers
    checks: Checks
    recovery: Recovery
    outbox: EventOutbox
    results: TaskResults
    alerts: Alerts

    async def run(self, queued: QueuedTask) -> TaskEvent:
        """Returns the event that ends the assignment."""
        job = self.jobs.record_of(queued.assignment.task.job)
        with self.alerts.during_task(job.first_job or job.id) if job else contextlib.nullcontext():
            return await self._run(queued)

    async def _run(self, queued: QueuedTask) -> TaskEvent:
        assignment, skips = queued.assignment, 0
        while True:
            counts_as_failure = True
            try:
                done = await self._attempt_despite_disk_errors(queued)
            except Skipped as skipped:
                skips += 1
                done, counts_as_failure = Done(True, str(skipped)), skips > _MOST_SKIPS
            except Exception as cause:
                error = rpc.explain(cause)
                if error.code == Code.CONFLICT and not assignment.job:
                    return queued.event(TaskEvent.CONFLICT, error.message)
                done = Done(True, error.message)
            if job := await self.workers.find(queued):
                with contextlib.suppress(FleetError):
                    await self.workers.end(queued, job)  # or it would run on beside the next attempt
            if done is None:
                return queued.event(TaskEvent.RETURNED, "it was stopped")
            if not done.failed:
                return self._completed(queued)
            reason = done.summary
            if queued.is_resolving:
                reason = f"{conflicts.describe(queued)} was not resolved: {reason}"
            if counts_as_failure:
                assignment.failures += 1
                assignment.last_failure = reason
            if job and _must_not_run_again(job):
                return self._failed(queued, job, TaskEvent.FAILED, f"{reason}\n{_NOT_RUN_TWICE}")
            is_revoked = assignment.revocation > REVOCATION_QUEUED
            if is_revoked or assignment.failures >= assignment.task.attempts:
                return self._failed(queued, job, TaskEvent.FAILED, reason)
            failed = self._failed(queued, job, TaskEvent.ATTEMPT_FAILED, reason)
            queued.begin_next_attempt()
            await self.outbox.save(queued, failed, queued.event(TaskEvent.STARTED))

    async def reply(self, queued: QueuedTask, reply: WorkerReply) -> None:
        job = await self.recovery.settled(queued.assignment.job or queued.job_id)
        await replies.deliver(job, reply, self.agents)

    def _failed(
        self, queued: QueuedTask, job: Job | None, kind: TaskEvent.Kind.ValueType, text: str
    ) -> TaskEvent:
        """The event has the time of the job's end, which after a reboot may be long ago."""
        event = queued.event(kind, text)
        if job and not queued.assignment.reported and not queued.uses_existing_job:
            event.at = job.record.exited_at or job.record.exited_before or event.at
        return event

    def _completed(self, queued: QueuedTask) -> TaskEvent:
        assignment = queued.assignment
        event = queued.event(TaskEvent.COMPLETED, assignment.summary)
        event.result.CopyFrom(assignment.result)
        event.start = assignment.start
        fixed = (
            f"its check passed after {count(assignment.fixes_used, 'fix', 'fixes')}"
            if assignment.fixes_used
            else ""
        )
        event.remarks.extend(
            filter(None, [assignment.resolved, fixed, *assignment.remarks, *assignment.result_remarks])
        )
        event.has_leftovers, event.all_in_result = assignment.has_leftovers, assignment.all_in_result
        event.worktree = "" if queued.uses_existing_job else queued.job_id
        return event

    async def _attempt_despite_disk_errors(self, queued: QueuedTask) -> Done | None:
        """They are not the worker's fault, so the same attempt goes on, as it would after a restart."""
        errors = 0

        def failed(error: Exception) -> None:
            nonlocal errors
            job = self.jobs.find(queued.assignment.job or queued.job_id)
            if job is None or job.exited or queued.uses_existing_job or queued.must_stop:
                errors += 1
            if not isinstance(error, OSError) or errors > _MOST_DISK_ERRORS:
                raise error

        return await self.tasks.keep_trying(f"the task {queued.name}", partial(self._attempt, queued), failed)

    async def _attempt(self, queued: QueuedTask) -> Done | None:
        """Returns None if the task is to be stopped."""
        assignment = queued.assignment
        while await self._may_go_on(queued):
            if not assignment.job:
                await self._start(queued)
            if not (job := await self.workers.find(queued)):
                return Done(True, "its job was removed")
            fault: str | None = ""
            if not assignment.reported:
                job = await self.workers.set_to_work(queued, job)
                done = await self._wait_for_worker(queued, job)
                if done is None or done.failed:
                    return done
                fault = await self._take_report(queued, job, done)
            elif was_rebooted(job):  # it comes back only if there is something to fix
                await self.workers.end(queued, job)
            fault = fault or await self._check(queued, job)
            if fault is None:
                return None
            if fault and not (job.record.agent and queued.has_fixes_left):
                return Done(True, fault)
            if fault:
                await self._send_back(queued, job, fault)
            elif queued.is_resolving:
                await self._accept_resolution(queued, job)
            else:
                return Done(False, "")
        return None

    async def _may_go_on(self, queued: QueuedTask) -> bool:
        """Waits for a person, if a reboot has left the task to one. Returns False if it is to be stopped."""
        assignment, job = queued.assignment, await self.workers.find(queued)
        own = None if queued.uses_existing_job else job
        if own and own.record.recovery == RECOVERY_PENDING:
            assignment.held = assignment.held or self.recovery.why_held(own)
        if not assignment.held or (own and _must_not_run_again(own)):  # which fails, and starts nothing
            return True
        text = f"{assignment.held}; `orca-fleet resume --all` lets it go on"
        await self._notify(queued, "held", f"held-{own.record.id if own else ''}", text)
        if own:
            await self.recovery.mark(own, RECOVERY_HELD, assignment.held)
        waits = [queued.changes.until(lambda: queued.must_stop or not assignment.held)]
        if own and was_rebooted(own):  # a person may also resume, stop or remove the job itself
            waits.append(own.changes.until(lambda: own.removed or not was_rebooted(own)))
        await service.race(*waits)
        assignment.held = ""
        await self._say(queued, "")
        return not queued.must_stop

    async def _start(self, queued: QueuedTask) -> None:
        if queued.assignment.task.resolve and await conflicts.look_for(queued, self.results):
            await self._say(queued, f"{queued.job_name} resolves {conflicts.describe(queued)}")
        await self.workers.start(queued)
        self.store.write_later(queued.row())

    async def _wait_for_worker(self, queued: QueuedTask, job: Job) -> Done | None:
        await unattended.end_input(job)
        notify, remind = partial(self._notify, queued), partial(self._remind, queued, job)
        done = await WorkerMonitor(queued, job, notify, remind).outcome()
        Reports(job.folder / "reports").close()
        if done is None and queued.uses_existing_job and not job.exited:
            await self.agents.driver(job).interrupt(queued.assignment.id)
        if done and done.failed:
            reasons = filter(None, [done.summary, unattended.last_output(job, _LAST_LINES, _LAST_BYTES)])
            return Done(True, "\n".join(reasons) or "it reported a failure")
        return done

    async def _take_report(self, queued: QueuedTask, job: Job, done: Done) -> str:
        """Takes the result, before the check can leave files in it. Returns a fault that prevents that."""
        assignment, status = queued.assignment, job.record.status
        is_checked = bool(assignment.task.check) or queued.is_resolving
        is_idle = job.record.agent and not job.exited and status.state == STATE_DONE and not status.background
        may_be_needed = is_checked and queued.has_fixes_left and is_idle
        if not may_be_needed and await self.workers.end(queued, job):
            assignment.remarks.append("commands that it had left running were stopped, perhaps half way")
            assignment.has_leftovers = True
        if queued.uses_existing_job and assignment.HasField("own_conflict"):
            if fault := await self.jobs.worktrees.conclude(job.record.worktree.id, assignment.own_conflict):
                return fault
            assignment.ClearField("own_conflict")
        summary = done.summary or unattended.last_output(job, _LAST_LINES, _LAST_BYTES)
        if assignment.fixes_used and assignment.summary:  # what a fix reports is only about the fix
            summary = "\n".join(dict.fromkeys(filter(None, [assignment.summary, summary])))
        await self.results.take(queued, job, summary if job.record.agent else done.summary)
        assignment.reported, assignment.summary = True, summary[: task_states.SUMMARY_LIMIT]
        if is_checked:
            await self.outbox.save(queued)
        return ""

    async def _check(self, queued: QueuedTask, worker: Job) -> str | None:
        """Returns what is wrong with the result, or None if the task is to be stopped."""
        assignment, task = queued.assignment, queued.assignment.task
        if queued.is_resolving:
            return await conflicts.fault(queued, self.results)
        if not task.check:
            return ""
        key = [assignment.id, str(assignment.number), "check", *["fixed"] * assignment.fixes_used]
        spec = CheckSpec(command=task.check, seconds=task.check_seconds)
        fault = await self.checks.run(spec, worker, key, lambda: queued.must_stop, task=queued.name)
        if fault == "":
            task.check = ""
            await self.outbox.save(queued)
            await self.checks.discard(worker)
        return fault

    async def _send_back(self, queued: QueuedTask, job: Job, fault: str) -> None:
        assignment = queued.assignment
        queued.forget_report()
        assignment.fixes_used += 1
        assignment.fix_prompt = worker_prompts.fix(fault, self.paths.cli)
        await self._say(queued, f"fix {assignment.fixes_used} of {assignment.task.fixes}: {fault}")
        await self.checks.discard(job)

    async def _accept_resolution(self, queued: QueuedTask, job: Job) -> None:
        await self.workers.end(queued, job)
        await conflicts.accept(queued, self.results)
        await self._say(queued, "")
        with contextlib.suppress(FleetError):
            await self.jobs.remove(RemoveJobRequest(job=job.record.id, worktree=True, force=True))

    async def _say(self, queued: QueuedTask, reason: str) -> None:
        """Stores the assignment, and tells the controller what the task is doing."""
        await self.outbox.save(queued, queued.note(task_states.PROGRESS, reason))

    async def _notify(self, queued: QueuedTask, kind: str, key: str, text: str) -> None:
        notified = queued.assignment.notified
        if key not in notified and len(notified) < 2 * MOST_NOTES:
            notified.append(key)
            await self.outbox.save(queued, queued.note(kind, text, key))

    async def _remind(self, queued: QueuedTask, job: Job) -> None:
        queued.assignment.notified.append(REMINDED)
        await self.outbox.save(queued)
        await self.agents.driver(job).prompt(worker_prompts.reminder(self.paths.cli))
