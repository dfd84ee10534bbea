"""Every job's status, and the socket on which the hook program announces a new payload."""

import asyncio
import contextlib
import logging
import socket
import time
from weakref import WeakValueDictionary

import msgspec

from orca_machine.daemon.service import Tasks
from orca_relay.agents.status import agent_state, spool
from orca_relay.agents.status.agent_state import AgentState
from orca_relay.agents.status.tracker import Tracker
from orca_relay.jobs.job import Job
from orca_relay.jobs.table import Jobs
from orca_relay.paths import RelayPaths
from orca_relay.store.store import Store

log = logging.getLogger(__name__)

# How long a status is kept after the agent's exit. What a resume needs stays for as long as the job does.
KEPT_SECONDS = 7 * 86400


class Statuses:
    def __init__(self, paths: RelayPaths, store: Store, tasks: Tasks) -> None:
        self._paths = paths
        self._store = store
        self._tasks = tasks
        self._stored: dict[str, bytes] = {}
        # A tracker is freed with its job, which holds the only lasting reference to it.
        self._trackers: WeakValueDictionary[str, Tracker] = WeakValueDictionary()
        self._notifications = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)

    async def open(self) -> None:
        """Call this before the jobs are adopted."""
        try:
            spool.install(self._paths)
        except OSError as error:
            log.warning("the hook program could not be written: %s", error)
        query = "SELECT job, row FROM statuses WHERE job IN (SELECT id FROM jobs WHERE NOT archived)"
        self._stored = dict(await self._store.read(query))
        spool.socket_path(self._paths).parent.mkdir(0o700, exist_ok=True)
        spool.socket_path(self._paths).unlink(missing_ok=True)
        self._notifications.bind(str(spool.socket_path(self._paths)))
        self._notifications.setblocking(False)
        asyncio.get_running_loop().add_reader(self._notifications.fileno(), self._notified)

    def track(self, job: Job) -> Tracker:
        if job.archived:
            self._stored.update(
                self._store.read_now("SELECT job, row FROM statuses WHERE job = ?", job.record.id)
            )
        tracker = Tracker(job, self._store, self._tasks, self._stored_status(job.record.id))
        job.tracker = self._trackers[job.record.id] = tracker
        if job.archived:
            self._tasks.call(f"reading the status of {job.record.name}", tracker.adopt)
        return tracker

    def of(self, job: Job) -> Tracker:
        return self._trackers[job.record.id]

    async def tidy(self, jobs: Jobs) -> None:
        oldest = time.time() - KEPT_SECONDS
        for record in jobs.records():
            is_old = 0 < record.exited_at < oldest and record.status.history and not record.structured
            if is_old and (job := jobs.find(record.id)) and (tracker := self.of(job)).status.gone:
                tracker.status = tracker.status.for_resume_only()
                tracker.changed()
                await asyncio.sleep(0)
        await self._store.write(("DELETE FROM statuses WHERE job NOT IN (SELECT id FROM jobs)", []))

    async def close(self) -> None:
        kept = [each for each in self._trackers.values() if each.status.history and not each.status.gone]
        await asyncio.gather(*(tracker.saved() for tracker in kept))

    def _stored_status(self, job_id: str) -> AgentState | None:
        if stored := self._stored.pop(job_id, None):
            try:
                return agent_state.decode(stored)
            except msgspec.DecodeError as error:
                log.warning("the status of the job %s cannot be read: %s", job_id, error)
        return None

    def _notified(self) -> None:
        with contextlib.suppress(BlockingIOError):
            tracker = self._trackers.get(self._notifications.recv(64).decode(errors="replace"))
            if tracker and not tracker.job.removed:
                tracker.catch_up_with_retries()
