"""Where a job's calls come in.

Each job with a grant has a gRPC server of its own, which only its relay's stream leads to. So the caller's
identity never comes from the caller. That server checks each call against the policy, and forwards it.
"""

import asyncio
import contextlib
import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from orca_controller.auth.policy import JobGuard
from orca_controller.auth.proxy import GuardedProxy
from orca_controller.hosts.session import Session
from orca_controller.jobs.grants import Grants
from orca_controller.plans.results import PlanResults
from orca_controller.replicas.job_replicas import JobEntry, JobReplicas
from orca_machine.daemon import service
from orca_machine.daemon.paths import DaemonPaths
from orca_machine.daemon.service import Tasks
from orca_proto import rpc
from orca_proto.errors import FleetError
from orca_proto.v1.plans_pb2 import ControlFrame

log = logging.getLogger(__name__)

# Open at once, from one job.
_MOST_CONNECTIONS = 32
_RETRY_SECONDS = 0.5


@dataclass
class JobEndpoints:
    replicas: JobReplicas
    grants: Grants
    plan_results: PlanResults
    paths: DaemonPaths
    tasks: Tasks

    def __post_init__(self) -> None:
        self._served: set[str] = set()

    async def run(self) -> None:
        self._tidy()
        while True:
            await self.replicas.changes.until(self._unserved)
            for grant_id, entry in self._unserved().items():
                self._served.add(grant_id)
                self.tasks.retry(f"the calls of {entry.record.name}", partial(self._serve, grant_id, entry))

    def _tidy(self) -> None:
        def may_call(host: str, job_id: str) -> bool:
            entry = self.replicas.with_role_of(host, job_id)
            return entry is not None and (not entry.exited or entry.may_come_back)

        self.grants.tidy(may_call)

    def _unserved(self) -> dict[str, JobEntry]:
        """By the id of the grant, which a job keeps when another takes over from it after a reboot."""
        grants = [(grant.host, job) for job, grant in self.grants.by_job.items() if job not in self._served]
        holders = {job: self.replicas.with_role_of(host, job) for host, job in grants}
        return {
            job: entry for job, entry in holders.items() if entry and entry.confirmed and not entry.exited
        }

    async def _serve(self, grant_id: str, entry: JobEntry) -> None:
        path = self.paths.runtime / f"link-{entry.record.id}.sock"
        channel, server = rpc.channel(self.paths.socket), rpc.server(path)
        guard_for = partial(JobGuard, self.replicas, self.grants, self.plan_results, grant_id)
        server.add_generic_rpc_handlers([GuardedProxy(channel, "", guard_for)])
        await server.start()
        try:
            await service.race(
                self._listen(entry, path), self.replicas.changes.until(lambda: entry.exited or entry.removed)
            )
        finally:
            await server.stop(0)
            await channel.close()
            path.unlink(missing_ok=True)
        self._served.remove(grant_id)
        self._tidy()
        self.replicas.changes.announce()

    async def _listen(self, entry: JobEntry, path: Path) -> None:
        room = asyncio.Semaphore(_MOST_CONNECTIONS)
        async with asyncio.TaskGroup() as group:
            while True:
                await room.acquire()
                await entry.host.changes.until(lambda: entry.host.session)
                taken = asyncio.Event()
                if session := entry.host.session:
                    forwarding = group.create_task(_forward_connection(session, entry.record.id, path, taken))
                    forwarding.add_done_callback(lambda _: room.release())
                    await taken.wait()


async def _forward_connection(session: Session, job_id: str, path: Path, taken: asyncio.Event) -> None:
    """Waits for the job to connect, sets `taken`, and joins that connection to the socket at `path`."""

    async def to_job() -> None:
        while data := await reader.read(session.credit.frame):
            await session.credit.spend(len(data))
            await rpc.write(call, ControlFrame(data=data))

    async def from_job() -> None:
        async for frame in frames:
            writer.write(frame.data)
            await writer.drain()

    try:
        with session.stream(session.queue.Carry()) as call:
            await rpc.write(call, ControlFrame(job=job_id))
            frames = aiter(call)
            await rpc.first(frames)
            taken.set()
            reader, writer = await asyncio.open_unix_connection(str(path))
            with contextlib.closing(writer):
                await service.race(to_job(), from_job())
    except (FleetError, OSError) as error:
        log.debug("a connection from the job %s ended: %s", job_id, error)
        await asyncio.sleep(_RETRY_SECONDS)
    finally:
        taken.set()
