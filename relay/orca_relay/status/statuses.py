"""The one store of every job's status, and the socket on which hooks say that their spool has grown."""

import asyncio
import contextlib
import logging
import socket
import time
from weakref import WeakValueDictionary

import msgspec

from orca_machine.service import Tasks
from orca_relay.jobs.job import Job
from orca_relay.paths import RelayPaths
from orca_relay.status import spool
from orca_relay.status.row import Row
from orca_relay.status.tracker import Tracker
from orca_relay.store import Store

log = logging.getLogger(__name__)

# After an agent's exit. Only what a resume needs is kept for longer, as long as the job is.
KEPT_SECONDS = 7 * 86400


class Statuses:
    def __init__(self, paths: RelayPaths, store: Store, tasks: Tasks) -> None:
        self._paths = paths
        self._store = store
        self._tasks = tasks
        self._stored: dict[str, Row] = {}
        # Each goes with its job, once that is removed and nobody has it in hand.
        self._trackers: WeakValueDictionary[str, Tracker] = WeakValueDictionary()
        self._nudges = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)

    async def open(self) -> None:
        """Comes before the jobs are adopted."""
        try:
            spool.install(self._paths)
        except OSError as error:
            log.warning("the hook program could not be written: %s", error)
        for job_id, stored in await self._store.read("SELECT job, row FROM statuses"):
            try:
                self._stored[job_id] = msgspec.msgpack.decode(stored, type=Row)
            except msgspec.DecodeError as error:
                log.warning("the status of the job %s cannot be read: %s", job_id, error)
        spool.socket_path(self._paths).unlink(missing_ok=True)
        self._nudges.bind(str(spool.socket_path(self._paths)))
        self._nudges.setblocking(False)
        asyncio.get_running_loop().add_reader(self._nudges.fileno(), self._nudged)

    def track(self, job: Job) -> Tracker:
        tracker = Tracker(job, self._store, self._tasks, self._stored.pop(job.record.id, None))
        job.tracker = self._trackers[job.record.id] = tracker
        return tracker

    def of(self, job: Job) -> Tracker:
        return self._trackers[job.record.id]

    async def tidy(self) -> None:
        for tracker in [each for each in self._trackers.values() if not each.job.removed]:
            row, exited_at = tracker.row, tracker.job.record.exited_at
            if row.gone and row.history and not row.structured and 0 < exited_at < time.time() - KEPT_SECONDS:
                tracker.row = Row(
                    agent=row.agent,
                    conversation=row.conversation,
                    prompts=row.prompts,
                    cut=row.cut,
                    gone=True,
                )
                tracker.changed()
        await self._store.write(("DELETE FROM statuses WHERE job NOT IN (SELECT id FROM jobs)", []))

    async def close(self) -> None:
        kept = [each for each in self._trackers.values() if each.row.history and not each.row.gone]
        await asyncio.gather(*(tracker.saved() for tracker in kept))

    def _nudged(self) -> None:
        with contextlib.suppress(BlockingIOError):
            tracker = self._trackers.get(self._nudges.recv(64).decode(errors="replace"))
            if tracker and not tracker.job.removed:
                tracker.take_news()
