"""Where a job's calls come in.

Each job with a grant has a gRPC server of its own, which only its relay's stream leads to. So the caller's
identity never comes from the caller. That server checks each call against the policy, and forwards it.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from google.protobuf.message import Message

from orca_controller.auth.policy import JobPolicy, refusal
from orca_controller.auth.proxy import CallGuard, GuardedProxy
from orca_controller.hosts.session import Session
from orca_controller.jobs.grants import Grants
from orca_controller.replicas.job_replicas import JobEntry, JobReplicas
from orca_machine.daemon import service
from orca_machine.daemon.paths import DaemonPaths
from orca_machine.daemon.service import Tasks
from orca_proto import rpc, verbs
from orca_proto.errors import Code, FleetError
from orca_proto.v1.plans_pb2 import ControlFrame

log = logging.getLogger(__name__)

# Open at once, from one job.
_MOST_CONNECTIONS = 32
_RETRY_SECONDS = 0.5
# Failures that are certain to have started nothing.
_REFUSED_WHOLE = (Code.BAD_INPUT, Code.NOT_FOUND, Code.NAME_TAKEN, Code.CODE_MISSING, Code.NOT_ALLOWED)


class _JobGuard(CallGuard):
    """It needs no check for revocation, as the job's whole server stops when the job exits."""

    def __init__(self, grants: Grants, policy: JobPolicy, job_id: str, name: str) -> None:
        self.name = name
        self._grants = grants
        self._policy = policy
        self._job = job_id
        # The id of the request that has been paid for.
        self._paid: str | None = None

    async def check(self, request: Any, *, first: bool) -> None:
        if (cost := self._policy.check(request)) and first:
            await self._grants.spend(self._job, request.request_id, cost)
            self._paid = request.request_id

    def filter(self, answer: Message) -> bool:
        return self._policy.filter(answer)

    def failed(self, error: FleetError) -> None:
        if self._paid is not None and error.code in _REFUSED_WHOLE:
            self._grants.refund(self._job, self._paid)


@dataclass
class JobEndpoints:
    replicas: JobReplicas
    grants: Grants
    # Takes a job's id.
    policy_for: Callable[[str], JobPolicy]
    paths: DaemonPaths
    tasks: Tasks

    def __post_init__(self) -> None:
        self._served: set[str] = set()

    async def run(self) -> None:
        self._tidy()
        while True:
            await self.replicas.changes.until(self._unserved)
            for entry in self._unserved():
                self._served.add(entry.record.id)
                self.tasks.retry(f"the calls of {entry.record.name}", partial(self._serve, entry))

    def _tidy(self) -> None:
        self.grants.tidy(lambda host, job: bool((entry := self.replicas.get(host, job)) and not entry.exited))
        self._served &= self.grants.by_job.keys()

    def _unserved(self) -> list[JobEntry]:
        jobs = [(grant.host, job) for job, grant in self.grants.by_job.items() if job not in self._served]
        return [entry for entry in self.replicas.placed(jobs) if entry.confirmed]

    def _guard(self, job_id: str, path: str) -> CallGuard:
        name = path.removeprefix("/orca.v1.")
        if not verbs.may_call(verbs.JOB, name):
            raise refusal("do that: it is a person's to do")
        return _JobGuard(self.grants, self.policy_for(job_id), job_id, name)

    async def _serve(self, entry: JobEntry) -> None:
        path = self.paths.runtime / f"link-{entry.record.id}.sock"
        channel, server = rpc.channel(self.paths.socket), rpc.server(path)
        server.add_generic_rpc_handlers([GuardedProxy(channel, "", partial(self._guard, entry.record.id))])
        await server.start()
        try:
            await service.race(
                self._listen(entry, path), self.replicas.changes.until(lambda: entry.exited or entry.removed)
            )
        finally:
            await server.stop(0)
            await channel.close()
            path.unlink(missing_ok=True)
        self._tidy()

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
