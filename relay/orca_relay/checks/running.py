"""Running a check as a job beside the one whose work it checks.

Its id derives from the caller's key, so a restarted relay finds it again. One that a reboot has cut short, or
that could not start, is followed by another under the next id.
"""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from orca_proto import names, request_ids
from orca_proto.errors import FleetError
from orca_proto.v1.code_pb2 import CheckMark, WorktreeRef
from orca_proto.v1.model_pb2 import ENDED_BY_REBOOT, CheckSpec, Intent, JobRecord
from orca_proto.v1.relay_pb2 import RemoveJobRequest, StartJobRequest
from orca_relay.jobs import unattended
from orca_relay.jobs.job import Job
from orca_relay.jobs.table import Jobs
from orca_relay.launch.starting import Starter

# How often the wait notices that the outcome is no longer wanted.
_POLL_SECONDS = 0.5
# Reboots and failed starts together. The check itself may be what brings the host down.
_MOST_TRIES = 10
_RETRY_SECONDS = 0.5
# Enough for a test runner's last failure and its summary, and within what a task's reason may hold.
_LAST_LINES, _LAST_BYTES = 100, 6000


def _name(worker: Job) -> str:
    return names.with_suffix(worker.record.name, ".check")


@dataclass
class Checks:
    jobs: Jobs
    starter: Starter

    async def run(
        self,
        spec: CheckSpec,
        worker: Job,
        key: Sequence[str],
        is_unwanted: Callable[[], bool],
        *,
        task: str = "",
    ) -> str | None:
        """Returns why it failed, with the end of its output; "" if it passed; None if it became unwanted."""
        what, failure = f"the check `{spec.command}`", ""
        for tries in range(_MOST_TRIES):
            job_id = request_ids.derive(*key, *itertools.repeat("failed", tries))
            try:
                job = self.jobs.find(job_id) or await self._start(spec, worker, job_id, task)
            except FleetError as error:
                failure = f"{what} could not start: {error.message}"
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            if job is None:  # it has been removed since an earlier try
                continue
            in_time = await self._wait(job, spec.seconds, is_unwanted)
            if job.record.ended_by == ENDED_BY_REBOOT:
                failure = f"reboots kept cutting {what} short"
                continue
            await self._mark(worker, ended=True)
            if is_unwanted():
                return None
            if unattended.succeeded(job.record):
                return ""
            how = f"failed: {job.record.evidence}" if in_time else f"did not end within {spec.seconds:g} s"
            return f"{what} {how}\n{unattended.last_output(job, _LAST_LINES, _LAST_BYTES)}".strip()
        return failure or f"{what} could not start"

    async def discard(self, worker: Job) -> None:
        """Removes the job of its last check. Call it once that one's outcome has been stored."""
        name = _name(worker)
        if not self.jobs.has_name(name):
            return
        for record in [
            each for each in self.jobs.records() if each.name == name and (each.check_of or each.task)
        ]:
            with contextlib.suppress(FleetError):
                await unattended.end(self.jobs.get(record.id))
                await self.jobs.remove(RemoveJobRequest(job=record.id))

    async def _start(self, spec: CheckSpec, worker: Job, job_id: str, task: str) -> Job | None:
        record, name = worker.record, _name(worker)
        await self.discard(worker)
        await self._mark(worker, ended=False)
        intent = Intent(
            argv=[b"sh", b"-c", spec.command.encode()], beside_job=record.id, task=task, parent=record.parent
        )
        try:
            await self.starter.start(
                StartJobRequest(job=job_id, name=name, intent=intent), JobRecord(check_of=record.id)
            )
        except FleetError:
            if not self.jobs.find(job_id):
                raise
        return self.jobs.find(job_id)

    async def _wait(self, job: Job, seconds: float, is_unwanted: Callable[[], bool]) -> bool:
        """Returns whether it ended in time. Either way none of its processes is left."""
        record = job.record

        def is_late() -> bool:
            return (
                bool(seconds and record.started_at)
                and (record.exited_at or time.time()) > record.started_at + seconds
            )

        await job.changes.until(lambda: not job.starting)
        await unattended.end_input(job)
        while not await job.changes.until(lambda: unattended.has_ended(job), _POLL_SECONDS):
            if is_unwanted() or is_late():
                break
        await unattended.end(job)
        return not is_late()

    async def _mark(self, worker: Job, *, ended: bool) -> None:
        if worktree_id := worker.record.worktree.id:
            mark = CheckMark(worktree=WorktreeRef(id=worktree_id), ended=ended, by_host=True)
            with contextlib.suppress(FleetError):  # what the check leaves then counts as work
                await self.jobs.worktrees.mark_check(mark)
