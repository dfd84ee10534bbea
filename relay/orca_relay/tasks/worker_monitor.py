"""Watching a worker until its attempt has an outcome. No timer gives one: silence only warns."""

import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum, auto

from orca_machine.daemon import service
from orca_machine.files.worker_reports import Done, Reports, reply_to
from orca_proto.errors import FleetError
from orca_proto.v1 import agents_pb2 as wire
from orca_proto.v1.model_pb2 import ENDED_BY_REBOOT, ENDED_BY_STOP, PHASE_EXITED, JobRecord
from orca_proto.v1.plans_pb2 import REVOCATION_STOP
from orca_relay.jobs.job import Job
from orca_relay.tasks.queued_task import QueuedTask

# Reports are files, and are looked for at every change of the job and this often besides.
_LOOK_SECONDS = 0.5
# An agent that has reported gets this long to end its turn, so that its last edits are in its result.
_LAST_WORDS_SECONDS = 60.0
# The cause of an error may follow the error, and may turn out to be a usage limit.
_CAUSE_SECONDS = 3.0


class Step(Enum):
    WAIT = auto()
    REMIND = auto()
    # For the inbox.
    IDLE = "idle"
    WAITING = "waiting"
    LIMIT = "limit"


def judge(
    record: JobRecord, done: Done | None, *, asking: bool, reminded: bool, lasted: float
) -> Done | Step:
    """`lasted` is how long the job's state and its report have been as they are."""
    status, exited = record.status, record.phase == PHASE_EXITED
    if done and (
        exited or (record.agent and (status.state != wire.STATE_WORKING or lasted > _LAST_WORDS_SECONDS))
    ):
        failed = done.failed or (exited and not record.agent and not succeeded(record))
        return Done(failed, done.summary)
    if exited:
        if record.agent:
            return Done(True, f"the agent ended without a report: {record.evidence}")
        return Done(not succeeded(record), "" if succeeded(record) else record.evidence)
    if not record.agent or status.unconfirmed or status.outdated or asking:
        return Step.WAIT
    if status.delivery.stage == wire.STAGE_FAILED and status.delivery.reason and not status.interrupted:
        return Done(True, f"the prompt was not delivered: {status.delivery.reason}")
    if status.state == wire.STATE_BLOCKED and status.limited:  # another attempt would only meet it again
        return Step.LIMIT
    if status.state == wire.STATE_BLOCKED and lasted > _CAUSE_SECONDS:
        return Done(True, f"the agent cannot go on: {status.reason}")
    if status.state == wire.STATE_DONE:
        return Step.IDLE if reminded or status.interrupted else Step.REMIND
    return Step.WAITING if status.state == wire.STATE_WAITING else Step.WAIT


def succeeded(record: JobRecord) -> bool:
    """A program may well exit with 0 when it is told to stop half way."""
    was_cut_short = record.ended_by in (ENDED_BY_STOP, ENDED_BY_REBOOT) or record.ending_provisional
    return record.HasField("exit_code") and record.exit_code == 0 and not was_cut_short


@dataclass
class WorkerMonitor:
    queued: QueuedTask
    job: Job
    # Takes a type, a key and a text. Tells the controller once for each key.
    tell: Callable[[str, str, str], Awaitable[None]]
    remind: Callable[[], Awaitable[None]]

    async def outcome(self) -> Done | None:
        """None if the assignment is to be stopped."""
        job, assignment, reports = self.job, self.queued.assignment, Reports(self.job.folder / "reports")
        seen: object = None
        signs: object = None
        changed_at = heard_at = time.monotonic()
        silences = sum(key.startswith("silent") for key in assignment.notified)
        while assignment.revocation != REVOCATION_STOP:
            if job.removed:
                return Done(True, "its job was removed")
            now, status, done = time.monotonic(), job.record.status, reports.done()
            shown = job.record.SerializeToString()
            if seen != (seen := (status.state, status.since, done)):
                changed_at = now
            # An agent's screen moves while it hangs, so only a command's output counts.
            if signs != (
                signs := (reports.last_change(), shown, job.record.agent or job.terminal.output.end)
            ):
                silences += now - heard_at > assignment.task.warn_seconds
                heard_at = now
            asking = await self._pass_on_notes(reports)
            step = judge(
                job.record,
                done,
                asking=asking,
                reminded="reminded" in assignment.notified,
                lasted=now - changed_at,
            )
            if isinstance(step, Done):
                return step
            if step is Step.REMIND:
                with contextlib.suppress(FleetError):  # the delivery's own state then says so
                    await self.remind()
            elif step is not Step.WAIT:
                await self.tell(step.value, f"{step.value}-{status.since}", self._describe(step))
            elif now - heard_at > assignment.task.warn_seconds and not asking:
                quiet = (
                    f"{job.record.name} has been silent for {assignment.task.warn_seconds:g} s; it goes on"
                )
                await self.tell("silent", f"silent-{silences}", quiet)
            await self._rest(shown)
        return None

    async def _rest(self, shown: bytes) -> None:
        await service.race(
            self.job.changes.until(lambda: self.job.record.SerializeToString() != shown, _LOOK_SECONDS),
            self.queued.changes.until(lambda: self.queued.assignment.revocation == REVOCATION_STOP),
        )

    async def _pass_on_notes(self, reports: Reports) -> bool:
        """Says whether a question has no answer yet."""
        asking = False
        for name in reports.notes():
            is_question = name.startswith("ask")
            if name not in self.queued.assignment.notified:
                await self.tell("question" if is_question else "escalation", name, reports.get(name) or "")
            asking |= is_question and reports.get(reply_to(name)) is None
        return asking

    def _describe(self, step: Step) -> str:
        name, status = self.job.record.name, self.job.record.status
        if step is Step.LIMIT:
            return f"{name} has met a usage limit; a reply makes it go on: {status.reason}"
        if step is Step.WAITING:
            return f"{name} waits for `orca-fleet answer {name}`: {status.question.text}"
        return (
            f"{name} has ended its turn without a report. Its last message: {status.last_message or 'none'}"
        )
