"""The way in for a job's calls. Each job with a grant has a server of its own, which only its relay's stream
leads to, so who is calling is never the caller's word. That server puts each call to the policy, and passes
it on to the controller's own socket."""

import asyncio
import contextlib
import functools
import logging
from pathlib import Path
from typing import Any

from google.protobuf.message import Message

from orca_controller.auth.policy import Policy, refusal
from orca_controller.auth.proxy import Caller, Passage
from orca_controller.hosts.session import Session
from orca_controller.parts import Parts
from orca_controller.replicas.job_replicas import JobEntry
from orca_machine.daemon import service
from orca_proto import rpc, verbs
from orca_proto.errors import Code, FleetError
from orca_proto.v1.plans_pb2 import ControlFrame
from orca_proto.v1.plans_pb2_grpc import RelayQueueStub

log = logging.getLogger(__name__)

# Open at once, from one job.
_MOST_CONNECTIONS = 32
_RETRY_SECONDS = 0.5
# Failures that are certain to have started nothing.
_REFUSED_WHOLE = (Code.BAD_INPUT, Code.NOT_FOUND, Code.NAME_TAKEN, Code.CODE_MISSING, Code.NOT_ALLOWED)


class _JobCall:
    def __init__(self, parts: Parts, job_id: str) -> None:
        self._grants, self._job = parts.grants, job_id
        self._policy = Policy(parts, job_id)
        # The request that has been paid for.
        self._paid: str | None = None

    async def vet(self, request: Any, *, first: bool) -> None:
        if (cost := self._policy.vet(request)) and first:
            await self._grants.spend(self._job, request.request_id, cost)
            self._paid = request.request_id

    def censor(self, answer: Message) -> bool:
        return self._policy.censor(answer)

    def failed(self, error: FleetError) -> None:
        if self._paid is not None and error.code in _REFUSED_WHOLE:
            self._grants.refund(self._job, self._paid)

    async def lapse(self) -> None:
        await asyncio.Future()  # its whole server stops when the job exits


def _admit(parts: Parts, job_id: str, path: str) -> tuple[Caller, str]:
    name = path.removeprefix("/orca.v1.")
    if not verbs.may_call(verbs.JOB, name):
        raise refusal("do that: it is a person's to do")
    return _JobCall(parts, job_id), name


class Gate:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._open: set[str] = set()

    async def run(self) -> None:
        self._tidy()
        while True:
            await self._parts.replicas.changes.until(self._newcomers)
            for entry in self._newcomers():
                self._open.add(entry.record.id)
                self._parts.tasks.retry(
                    f"the calls of {entry.record.name}", functools.partial(self._serve, entry)
                )

    def _tidy(self) -> None:
        replicas, grants = self._parts.replicas, self._parts.grants
        grants.tidy(lambda host, job: bool((entry := replicas.get(host, job)) and not entry.exited))
        self._open &= grants.by_job.keys()

    def _newcomers(self) -> list[JobEntry]:
        grants = self._parts.grants.by_job.items()
        entries = (
            self._parts.replicas.get(grant.host, job) for job, grant in grants if job not in self._open
        )
        return [entry for entry in entries if entry and entry.confirmed]

    async def _serve(self, entry: JobEntry) -> None:
        parts, job_id = self._parts, entry.record.id
        path = parts.paths.runtime / f"link-{job_id}.sock"
        channel, server = rpc.channel(parts.paths.socket), rpc.server(path)
        server.add_generic_rpc_handlers([Passage(channel, "", functools.partial(_admit, parts, job_id))])
        await server.start()
        try:
            await service.race(
                self._listen(entry, path), parts.replicas.changes.until(lambda: entry.exited or entry.removed)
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
                    carrying = group.create_task(_carry(session, entry.record.id, path, taken))
                    carrying.add_done_callback(lambda _: room.release())
                    await taken.wait()


async def _carry(session: Session, job_id: str, path: Path, taken: asyncio.Event) -> None:
    """Waits for the job to connect, sets `taken`, and carries that connection."""
    try:
        with session.calling():
            call = RelayQueueStub(session.channel).Carry(metadata=session.metadata)
            with contextlib.ExitStack() as stack:
                stack.callback(call.cancel)
                await rpc.write(call, ControlFrame(job=job_id))
                frames = aiter(call)
                await rpc.first(frames)
                taken.set()
                reader, writer = await asyncio.open_unix_connection(str(path))
                stack.callback(writer.close)

                async def outwards() -> None:
                    while data := await reader.read(session.credit.frame):
                        await session.credit.spend(len(data))
                        await rpc.write(call, ControlFrame(data=data))

                async def inwards() -> None:
                    async for frame in frames:
                        writer.write(frame.data)
                        await writer.drain()

                await service.race(outwards(), inwards())
    except (FleetError, OSError) as error:
        log.debug("a connection from the job %s ended: %s", job_id, error)
        await asyncio.sleep(_RETRY_SECONDS)
    finally:
        taken.set()
