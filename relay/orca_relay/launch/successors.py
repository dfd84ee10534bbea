"""Jobs that start in the place of one that has exited."""

import asyncio
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from orca_machine.files.worker_reports import Reports
from orca_proto import names
from orca_proto.errors import Code, FleetError
from orca_proto.v1 import model_pb2 as model
from orca_proto.v1.model_pb2 import Intent, JobRecord
from orca_proto.v1.relay_pb2 import Receipt, StartJobRequest
from orca_relay.jobs import attachments, saved_intent
from orca_relay.jobs.job import Job
from orca_relay.jobs.job_worktrees import LEFTOVER_GRACE
from orca_relay.jobs.table import Jobs, job_row
from orca_relay.launch.starting import Starter
from orca_relay.store.store import Store


def pass_role(old: Job, start: StartJobRequest, given: JobRecord) -> None:
    """Blocks. Gives the new job the old one's task, parent, grant and reports."""
    record, intent = old.record, start.intent
    intent.task, intent.parent = record.task, record.parent
    if record.may_control:
        intent.control.SetInParent()
    given.first_job = record.first_job or record.id
    Reports(old.folder / "reports").copy_to(old.folder.parent / start.job / "reports")


def note_successor(record: JobRecord, successor: str) -> None:
    record.successor, record.hibernated, record.group = successor, False, ""
    if record.recovery:
        record.recovery, record.recovery_reason = model.RECOVERY_RESTARTED, ""


@dataclass
class Successors:
    """For a successor that takes over no conversation. It gets the old job's name, folder and role."""

    store: Store
    jobs: Jobs
    starter: Starter

    def __post_init__(self) -> None:
        self._starting: set[Job] = set()

    async def run_again(self, old: Job, job_id: str, given: JobRecord) -> Receipt:
        intent = await saved_intent.read(old, "Start it with `orca-fleet run`.")
        return await self.start(old, intent, job_id, given)

    async def start(self, old: Job, intent: Intent, job_id: str, given: JobRecord) -> Receipt:
        """At most once for each old job. If the start fails, nothing changes."""
        record = old.record
        if old in self._starting or record.successor:
            raise FleetError(Code.CONFLICT, f"another job has taken over from {record.name} already")
        self._starting.add(old)
        try:
            await old.stop(LEFTOVER_GRACE)
            start = StartJobRequest(job=job_id, name=_own_name(record), group=record.group, intent=intent)
            await self._place(old, start)
            if record.HasField("sandbox") and not start.intent.HasField("new_worktree"):
                start.intent.sandbox.CopyFrom(model.Sandbox(id=record.sandbox.id))
            await asyncio.to_thread(pass_role, old, start, given)
            given.predecessor, given.attachments = record.id, attachments.folder_id(record)
            given.port = record.port
            await self._rename(old, names.retired(start.name, record.id))
            receipt = await self.starter.start(start, given)
        finally:
            self._starting.remove(old)
            if not self.jobs.find(job_id):
                shutil.rmtree(old.folder.parent / job_id, ignore_errors=True)
            await self.settle(old)
        return self.jobs.receipt(self.jobs.find(job_id), *receipt.notices)

    async def settle(self, old: Job) -> None:
        """Records whether a successor has started. It also finishes what a crash has broken off."""
        record = old.record
        for job in (each for each in self.jobs.loaded() if each.record.predecessor == record.id):
            await job.changes.until(lambda: not job.starting)  # noqa: B023
            if not job.removed:
                note_successor(record, job.record.id)
        is_free = not record.successor and not self.jobs.has_name(_own_name(record), besides=old)
        await self._rename(old, _own_name(record) if is_free else record.name)

    async def _rename(self, job: Job, name: str) -> None:
        if not job.removed:
            job.record.name = name
            await self.store.write(job_row(job))
            job.publish()

    async def _place(self, old: Job, start: StartJobRequest) -> None:
        """An unnamed job's worktree may have gone at its exit. It is then made again."""
        intent, worktree = start.intent, old.record.worktree
        if intent.HasField("new_worktree") and not worktree.id:
            start.unnamed = old.record.unnamed
            return
        cwd = await old.read_start_file("cwd")
        intent.folder = cwd
        if worktree.id:
            intent.worktree = worktree.name
            # The starter reads a subfolder of an existing worktree from here, also for a command.
            intent.agent.resumption.subfolder = bytes(Path(os.fsdecode(cwd)).relative_to(worktree.path))


def _own_name(record: JobRecord) -> str:
    return record.name.removesuffix(names.retired("", record.id))
