"""Worktrees as jobs use them: which jobs are inside one, and removing or renaming one that is unused."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from orca_machine.daemon.service import Tasks
from orca_proto.errors import Code, FleetError
from orca_proto.v1.code_pb2 import DISPOSAL_DISCARD, DISPOSAL_REFUSE, Disposal, Stored
from orca_proto.v1.model_pb2 import PHASE_EXITED, JobRecord
from orca_proto.v1.relay_pb2 import RemoveJobRequest
from orca_relay.jobs.job import Job
from orca_relay.worktrees import removal, results
from orca_relay.worktrees.records import State, Worktree
from orca_relay.worktrees.safety import Work
from orca_relay.worktrees.worktrees import Worktrees

log = logging.getLogger(__name__)

# How long an exited job's leftover processes get before SIGKILL.
LEFTOVER_GRACE = 2.0


@dataclass
class JobWorktrees:
    worktrees: Worktrees
    tasks: Tasks
    records: Callable[[], list[JobRecord]]
    get_job: Callable[[str], Job]

    def jobs_inside(self, worktree: Worktree) -> list[Job]:
        """The jobs that run or ran there."""
        folder = f"{worktree.on_wire().path}/"
        return [
            self.get_job(record.id)
            for record in self.records()
            if worktree.id in (record.id, record.worktree.id)
            or (record.phase != PHASE_EXITED and f"{record.cwd}/".startswith(folder))
        ]

    def update_records(self, worktree_id: str, worktree: Worktree | None) -> None:
        for record in self.records():
            if record.worktree.id == worktree_id:
                job = self.get_job(record.id)
                if worktree:
                    job.record.worktree.CopyFrom(worktree.on_wire())
                else:
                    job.record.ClearField("worktree")
                job.publish()

    async def remove(
        self, worktree_id: str, disposal: Disposal.ValueType, handed_over: Stored | None = None
    ) -> list[str]:
        """Returns notices. It is no error if the worktree has already gone."""
        if not self.worktrees.find(worktree_id):
            return []
        async with self.worktrees.locked(worktree_id, ready=False) as worktree:
            await self._check_unused(worktree)
            notices = await self.worktrees.remove(worktree, disposal, handed_over)
        self.update_records(worktree_id, None)
        return notices

    async def tidy(
        self, worktree_id: str, disposal: Disposal.ValueType, handed_over: Stored | None = None
    ) -> list[str]:
        """Removes it automatically. Nobody would ask again, so once begun the removal is retried."""
        remove = partial(self.remove, worktree_id, disposal, handed_over)
        try:
            return await remove()
        except (FleetError, OSError):
            if (left := self.worktrees.find(worktree_id)) and left.state is State.REMOVING:
                self.tasks.retry(f"removing the worktree {left.name}", remove)
            raise

    async def undo_start(self, job: Job, *, keep_work: bool) -> None:
        """Removes the worktree that was made for a start that failed."""
        if not self.worktrees.find(job.record.id):
            return
        try:
            async with self.worktrees.locked(job.record.id, ready=False) as worktree:
                await self.worktrees.remove(worktree, DISPOSAL_REFUSE if keep_work else DISPOSAL_DISCARD)
        except FleetError as error:
            if error.code != Code.UNSAVED_WORK:
                raise

    async def job_removed(self, job: Job, request: RemoveJobRequest) -> list[str]:
        """Removes the job's worktree too, if the request says so. Returns notices."""
        worktree = self.worktrees.find(job.record.worktree.id)
        if not worktree:
            return []
        if not request.worktree:
            return [f"the worktree of {job.record.name} stays at {worktree.path}"]
        return await self.remove(worktree.id, DISPOSAL_DISCARD if request.force else DISPOSAL_REFUSE)

    async def rename(self, job: Job, name: str, *, check_removable: bool) -> None:
        found = self.worktrees.find(job.record.id)
        if not found or found.name == name:
            return
        async with self.worktrees.locked(found.id, ready=False) as worktree:
            if check_removable:
                await job.stop(LEFTOVER_GRACE)
                await self._check_unused(worktree)
                findings = await removal.examine(worktree, await self.worktrees.repository(worktree.project))
                removal.check(worktree, findings, DISPOSAL_REFUSE)
            self.update_records(worktree.id, await self.worktrees.rename(worktree, name))

    async def _check_unused(self, worktree: Worktree) -> None:
        for job in self.jobs_inside(worktree):
            name = job.record.name
            if not job.exited or await job.has_processes():
                who = f"processes that {name} started still run" if job.exited else f"{name} has not exited"
                raise FleetError(
                    Code.JOB_RUNNING, f"{who}, in {worktree.path}", f"`orca-fleet stop {name}` stops that."
                )

    async def after_exit(self, job: Job) -> None:
        """Removes an unnamed job's worktree if it is unchanged. Otherwise a clone gets the job's branch."""
        if job.record.unnamed and job.record.HasField("worktree"):
            try:
                if worktree := self.worktrees.find(job.record.id):
                    found = await removal.examine(worktree, await self.worktrees.repository(worktree.project))
                    if found.work is not Work.UNCHANGED:
                        raise FleetError(Code.UNSAVED_WORK, "something in it has changed")
                    await self.tidy(worktree.id, DISPOSAL_REFUSE)
                return
            except FleetError as error:
                log.info("%s keeps its worktree: %s", job.record.name, error)
        if job.record.worktree.project.clone:
            try:
                await results.publish(self.worktrees, job.record.worktree.id)
            except FleetError as error:
                log.info("the clone lacks the branch of %s: %s", job.record.name, error)
