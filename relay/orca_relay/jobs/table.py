"""All of this host's jobs: adopting them after a restart, watching them, and removing them.

A job is archived once its exit has been dealt with and stored. A relay that starts reads only the record of
such a job, and loads the rest when the job is first asked for.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import InitVar, dataclass
from functools import partial

from orca_machine import processes
from orca_machine.daemon.service import Failed, Tasks, describe
from orca_machine.processes import Finding
from orca_proto import follow_ups, names
from orca_proto.errors import Code, FleetError
from orca_proto.v1.model_pb2 import PHASE_EXITED, PHASE_UNKNOWN, JobRecord
from orca_proto.v1.relay_pb2 import Receipt, RemoveJobRequest, SetAsideRequest
from orca_relay.holder.files import JobFiles, Started
from orca_relay.holder.stopping import TICK_SECONDS
from orca_relay.jobs import attachments, space
from orca_relay.jobs.job import Job
from orca_relay.jobs.job_worktrees import LEFTOVER_GRACE, JobWorktrees
from orca_relay.jobs.ports import Ports
from orca_relay.link.feed import Feed
from orca_relay.paths import RelayPaths
from orca_relay.store.store import Statement, Store, upsert
from orca_relay.worktrees.worktrees import Worktrees

log = logging.getLogger(__name__)

# Exits are reported by holders at once. Polling is for a holder that is stopped or gone.
_POLL_SECONDS = 1.0
# A start stays undecided for this long despite disk errors, so that its caller hears whether it happened.
_UNDECIDED_SECONDS = 10.0


def job_row(job: Job) -> Statement:
    return upsert("jobs", id=job.record.id, record=job.record.SerializeToString(), archived=job.archived)


def _same_except_status(before: JobRecord, after: JobRecord) -> bool:
    """A change of status alone needs no write, as statuses have a table of their own."""
    copy = JobRecord()
    copy.CopyFrom(before)
    copy.status.CopyFrom(after.status)
    return copy == after


def _may_have_run(job: Job) -> bool:
    """For a job with no recorded start. Its folder is stored last, just before its holder is forked."""
    return not job.exited and bool(job.record.cwd) and job.files.read_start() is None


def _read_files(job: Job) -> None:
    job.terminal.adopt()
    job.load_start()
    job.refresh()


async def _reconnect_and_refresh(job: Job) -> None:
    await job.reconnect()
    job.refresh()


def _on_read_error(job: Job) -> Failed:
    """A handler for failures to read the job's files, which shows them in its record."""
    began = time.monotonic()

    def failed(error: Exception) -> None:
        if not job.exited:
            job.record.evidence = f"its files on the host cannot be read: {describe(error)}"
            if not job.starting or time.monotonic() - began > _UNDECIDED_SECONDS:
                job.record.phase = PHASE_UNKNOWN
        job.publish()

    return failed


@dataclass(eq=False)
class Jobs:
    paths: RelayPaths
    store: Store
    feed: Feed
    all_worktrees: InitVar[Worktrees]
    tasks: Tasks
    # The rest are for the layers above. This is called for each job that is added, adopted or loaded.
    on_added: Callable[[Job], object]
    # Stores what they know of a finished job, and returns whether it could.
    save_finished: Callable[[Job], Awaitable[bool]]
    on_removed: Callable[[JobRecord], Awaitable[None]]

    def __post_init__(self, all_worktrees: Worktrees) -> None:
        self.worktrees = JobWorktrees(all_worktrees, self.tasks, self.records, self.get)
        self.ports = Ports(lambda: self._watched)
        self._jobs: dict[str, Job] = {}
        self._watched: set[Job] = set()
        # Jobs whose refresh has failed, and is being retried.
        self._unreadable: set[Job] = set()
        # Archived jobs whose files could not be read.
        self._half_loaded: set[str] = set()

    def loaded(self) -> list[Job]:
        """Includes every job that is not archived."""
        return list(self._jobs.values())

    def records(self) -> list[JobRecord]:
        """The records of all jobs, which the caller must not change."""
        jobs = self._jobs
        return [jobs[each.id].record if each.id in jobs else each for each in self.feed.records()]

    def record_of(self, job_id: str) -> JobRecord | None:
        """Like `find`, but loads no archived job. The caller must not change the record."""
        if job := self._jobs.get(job_id):
            return None if job.removed else job.record
        return self.feed.find(job_id)

    def finished_files(self) -> Iterator[JobFiles]:
        """Newest first. The iterator may be used from another thread."""
        unfinished = {job.record.id for job in self._watched}
        exits = [(each.exited_at, each.id) for each in self.records() if each.id not in unfinished]
        return (JobFiles(f"{self.paths.jobs}/{job_id}") for _, job_id in sorted(exits, reverse=True))

    def has_name(self, name: str, *, besides: Job | None = None) -> bool:
        return self.feed.has_name(name, besides.record.id if besides else "")

    def check_room(self) -> None:
        space.check_counts(running=sum(not job.exited for job in self._watched), listed=len(self.feed))

    def find(self, job_id: str) -> Job | None:
        """Unlike `get`, it leaves out a job that is being removed."""
        job = self._jobs.get(job_id) or self._load(job_id)
        return job if job and not job.removed else None

    def get(self, job_id: str) -> Job:
        if job := self._jobs.get(job_id) or self._load(job_id):
            return job
        hint = "`orca-fleet ps --all` lists the jobs."
        raise FleetError(Code.NOT_FOUND, f"the host has no job {job_id}", hint)

    def latest(self, job_id: str) -> Job:
        """The job itself, or the last one that has taken over from it on this host."""
        job = self.get(job_id)
        while successor := self.find(job.record.successor):
            job = successor
        return job

    async def started(self, job_id: str) -> Job:
        job = self.get(job_id)
        await job.changes.until(lambda: not job.starting)
        if job.removed:
            raise FleetError(Code.NOT_FOUND, f"{job.record.name} did not start, or has been removed")
        if job_id in self._half_loaded:
            _read_files(job)
            self._half_loaded.remove(job_id)
        elif job in self._unreadable and not job.started:  # its output would seem to be empty
            raise FleetError(Code.FAILED, f"{job.record.name}: {job.record.evidence}", "Check that disk.")
        return job

    def receipt(self, job: Job | None, *notices: str) -> Receipt:
        """Empty notices are left out."""
        record, feed = job.record if job else None, self.feed
        return Receipt(job=record, revision=feed.revision, epoch=feed.epoch, notices=filter(None, notices))

    def add(self, record: JobRecord) -> Job:
        job = self._jobs[record.id] = Job(record, self.paths, self.tasks, self._changed)
        self._watched.add(job)
        self.feed.job_changed(record)
        self.on_added(job)
        return job

    async def adopt(self, found: Callable[[Job], object], *, rebooted: bool) -> None:
        """Finds each job again from its files, and settles starts that the last relay left half done."""

        async def adopt_one(job: Job, was_starting: bool) -> None:
            job.terminal.adopt()
            if job.load_start():
                await job.reconnect()
            elif rebooted and _may_have_run(job):
                job.end_unrecorded()
            if job.started or job.exited or not was_starting:
                job.refresh()
            else:
                self.settle(job)
            self.tasks.call(
                f"reading the status of {job.record.name}", partial(found, job), job.mark_status_unconfirmed
            )

        query = "SELECT id, record, archived FROM jobs ORDER BY rowid"
        for job_id, stored, archived in await self.store.read(query):
            if archived:
                self.feed.restore(job_id, stored)
                continue
            job = self.add(JobRecord.FromString(stored))
            await self._try_refresh(job, partial(adopt_one, job, job.starting))

    def _load(self, job_id: str) -> Job | None:
        """Loads an archived job. If its files cannot be read, only `started` fails."""
        listed, record = self.feed.find(job_id), JobRecord()
        if listed is None:
            return None
        record.CopyFrom(listed)
        job = Job(record, self.paths, self.tasks, self._changed)
        job.archived = job.finished = True
        try:
            _read_files(job)
        except OSError as error:
            log.warning("the files of %s cannot be read: %s", record.name, error)
            self._half_loaded.add(job_id)
        self.on_added(job)
        self._jobs[job_id] = job
        return job

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            for job in self._watched - self._unreadable:
                if job.started and not job.removed and not job.is_up_to_date():
                    await self._try_refresh(job, partial(_reconnect_and_refresh, job))

    async def _try_refresh(self, job: Job, refresh: Callable[[], Awaitable[None]]) -> None:
        """A failure is retried apart from the other jobs, and meanwhile this one's phase is unknown."""

        async def again() -> None:
            if not job.removed:
                await refresh()
            self._unreadable.remove(job)

        try:
            await refresh()
        except Exception as error:
            log.warning("%s cannot be refreshed: %s", job.record.name, error)
            self._unreadable.add(job)
            self.tasks.retry(f"looking at {job.record.name}", again, _on_read_error(job))

    def settle(self, job: Job) -> asyncio.Task[str | None]:
        """Decides a start that no holder confirmed. If it did not happen, drops the job and says why."""

        async def decide_and_drop() -> str | None:
            if reason := await self._decide(job):
                log.info("%s: %s", job.record.name, reason)
                await self.drop(job)
            return reason

        return self.tasks.retry(f"the start of {job.record.name}", decide_and_drop, _on_read_error(job))

    async def _decide(self, job: Job) -> str | None:
        try:
            job.files.claim(None)
            holder = job.files.claimant()
        except FileNotFoundError:
            holder = None
        if holder is None:
            return "its start was interrupted, and nothing ran"
        while processes.examine(holder) is Finding.RUNNING and job.files.read_start() is None:
            await asyncio.sleep(TICK_SECONDS)
        start = job.files.read_start()
        if isinstance(start, Started):
            job.started = start
            await job.reconnect()
            job.refresh()
        elif start:
            return start.reason
        else:  # the holder died around its fork, so the command may have run: the job and its worktree stay
            job.refresh()
            await job.stop(0)
            job.record.phase = PHASE_EXITED
            job.record.evidence = "its holder died while starting it, and none of its processes is left"
            job.refresh()
        return None

    async def drop(self, job: Job, *, ran: bool = False) -> None:
        """Undoes a start that failed. If something `ran`, a worktree with work in it stays."""
        try:
            await self.worktrees.undo_start(job, keep_work=ran)
        finally:
            await self._forget(job)

    async def remove(self, request: RemoveJobRequest) -> Receipt:
        job = self.get(request.job)
        name = job.record.name
        if job.is_untraceable:  # its exit can never be seen, so the user's word has to do
            if not request.force:
                message = f"{name} may still run: {job.record.evidence}"
                raise FleetError(Code.JOB_RUNNING, message, job.force_hint)
        elif not job.exited:
            hint = f"`orca-fleet rm --stop {name}` stops it first."
            raise FleetError(Code.JOB_RUNNING, f"{name} has not exited", hint)
        if request.spare_leftovers and await job.has_processes():
            raise FleetError(Code.JOB_RUNNING, f"processes that {name} started are still running")
        if not (job.is_untraceable and job.started):
            await job.stop(LEFTOVER_GRACE)
        notices = await self.worktrees.job_removed(job, request)
        await self._forget(job)
        await attachments.delete_if_unused(self.paths, job.record, self.records)
        return self.receipt(job, *notices)

    async def set_aside(self, request: SetAsideRequest) -> Receipt:
        """Renames an exited job, to free its name for one that replaces it."""
        job, name = self.get(request.job), names.check_name(request.name, "job")
        name = name if request.undo else names.retired(name, job.record.id)
        if not job.exited or (job.record.name != name and self.has_name(name)):
            raise FleetError(Code.NAME_TAKEN, f"{job.record.name} cannot become {name}")
        if request.worktree:
            await self.worktrees.rename(job, name, check_removable=not request.undo)
        job.record.name = name
        await self.store.write(job_row(job))
        job.publish()
        return self.receipt(job)

    async def _forget(self, job: Job) -> None:
        if job.removed:
            return
        job.removed = True
        self._watched.discard(job)
        self._half_loaded.discard(job.record.id)
        await job.terminal.close()
        try:
            await self._delete_files(job)  # first, as it may free the space for the next step
            await self.store.write(("DELETE FROM jobs WHERE id = ?", [job.record.id]))
        finally:
            del self._jobs[job.record.id]
            self.feed.job_removed(job.record.id)
            job.publish()
        await self.on_removed(job.record)

    async def _delete_files(self, job: Job) -> None:
        async def later() -> None:
            if self._jobs.get(job.record.id, job) is job:  # a start may have taken the id again
                await asyncio.to_thread(job.delete_files)

        try:
            await asyncio.to_thread(job.delete_files)
        except OSError:  # as on NFS, while some process still has one open
            self.tasks.retry(f"deleting the files of {job.record.name}", later)

    def _changed(self, job: Job) -> None:
        before = self.feed.record_of(job.record.id)
        has_changed = self.feed.job_changed(job.record)
        if has_changed and not job.starting and (job.archived or not _same_except_status(before, job.record)):
            log.info("%s: %s", job.record.name, job.record.evidence)
            # This need not wait for the disk: adoption reads the truth from the holder's files.
            self.store.write_later(job_row(job))
        if job.finished and job in self._watched:
            self._watched.remove(job)
            self.tasks.optional(f"archiving {job.record.name}", self._archive(job))

    async def _archive(self, job: Job) -> None:
        """If this is cut short, the next relay adopts the job and does it again."""
        record = job.record
        await job.changes.until(
            lambda: job.removed or not (record.ending_provisional or follow_ups.is_open(record))
        )
        await self.worktrees.after_exit(job)
        if not job.removed and await self.save_finished(job) and not job.removed:
            job.archived = True
            self.store.write_later(job_row(job))
