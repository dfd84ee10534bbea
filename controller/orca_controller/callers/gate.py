"""The way in for a job's calls. Each job with a grant has a server of its own, which only its relay's stream
leads to, so who is calling is never the caller's word. That server puts each call to the policy, and passes
it on to the controller's own socket."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pool, message_factory

from orca_controller.callers.policy import ALLOWED, Policy, refusal
from orca_controller.hosts.session import Session
from orca_controller.jobs.ledger import Entry
from orca_controller.parts import Parts
from orca_machine import service
from orca_proto import rpc
from orca_proto.errors import Code, FleetError
from orca_proto.rpc import Context, served
from orca_proto.v1.plans_pb2 import Carried
from orca_proto.v1.plans_pb2_grpc import RelayQueueStub

log = logging.getLogger(__name__)

# Open at once, from one job.
_MOST_CONNECTIONS = 32
_RETRY_SECONDS = 0.5
# Failures that are certain to have started nothing.
_REFUSED_WHOLE = (Code.BAD_INPUT, Code.NOT_FOUND, Code.NAME_TAKEN, Code.CODE_MISSING)


class _Call:
    def __init__(self, parts: Parts, job_id: str, channel: rpc.Channel, path: str) -> None:
        self._parts, self._job, self._channel, self._path = parts, job_id, channel, path

    @served
    async def handle(self, requests: AsyncIterator[bytes], context: Context) -> None:
        service_name, _, name = self._path.removeprefix("/orca.v1.").partition("/")
        if name not in ALLOWED.get(service_name, "").split():
            raise refusal("do that: it is a person's to do")
        method = descriptor_pool.Default().FindMethodByName(f"orca.v1.{service_name}.{name}")
        asked, told = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
        policy = Policy(self._parts, self._job)
        first: Any = asked.FromString(await rpc.first(requests))
        if cost := policy.vet(first):
            await self._parts.grants.spend(self._job, first.request_id, cost)
        call: Any = self._channel.stream_stream(self._path, asked.SerializeToString, told.FromString)()

        async def pass_on() -> None:
            await rpc.write(call, first)
            while method.client_streaming and (data := await anext(requests, None)) is not None:
                policy.vet(request := asked.FromString(data))
                await rpc.write(call, request)
            await call.done_writing()
            await asyncio.Future()

        async def pass_back() -> None:
            with rpc.calling("the controller"):
                async for answer in call:
                    if policy.censor(answer):
                        await context.write(answer.SerializeToString())

        try:
            await service.race(pass_on(), pass_back())
        except FleetError as error:
            if cost and error.code in _REFUSED_WHOLE:
                self._parts.grants.refund(self._job, first.request_id)
            raise
        finally:
            call.cancel()


class _Handler(grpc.GenericRpcHandler):
    def __init__(self, parts: Parts, job_id: str, channel: rpc.Channel) -> None:
        self._arguments = parts, job_id, channel

    def service(self, handler_call_details: Any) -> Any:
        """On the wire, every kind of call is a stream each way."""
        return grpc.stream_stream_rpc_method_handler(
            _Call(*self._arguments, handler_call_details.method).handle
        )


class Gate:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._open: set[str] = set()

    async def run(self) -> None:
        self._tidy()
        while True:
            await self._parts.ledger.changes.until(self._newcomers)
            for entry in self._newcomers():
                self._open.add(entry.record.id)
                self._parts.tasks.start(f"the calls of {entry.record.name}", self._serve(entry))

    def _tidy(self) -> None:
        ledger, grants = self._parts.ledger, self._parts.grants
        grants.tidy(lambda host, job: bool((entry := ledger.get(host, job)) and not entry.exited))
        self._open &= grants.by_job.keys()

    def _newcomers(self) -> list[Entry]:
        grants = self._parts.grants.by_job.items()
        entries = (self._parts.ledger.get(grant.host, job) for job, grant in grants if job not in self._open)
        return [entry for entry in entries if entry and entry.confirmed]

    async def _serve(self, entry: Entry) -> None:
        parts, job_id = self._parts, entry.record.id
        path = parts.paths.runtime / f"link-{job_id}.sock"
        channel, server = rpc.channel(parts.paths.socket), rpc.server(path)
        server.add_generic_rpc_handlers([_Handler(parts, job_id, channel)])
        await server.start()
        try:
            await service.race(
                self._listen(entry, path), parts.ledger.changes.until(lambda: entry.exited or entry.removed)
            )
        finally:
            await server.stop(0)
            await channel.close()
            path.unlink(missing_ok=True)
        self._tidy()

    async def _listen(self, entry: Entry, path: Path) -> None:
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
                await rpc.write(call, Carried(job=job_id))
                frames = aiter(call)
                await rpc.first(frames)
                taken.set()
                reader, writer = await asyncio.open_unix_connection(str(path))
                stack.callback(writer.close)

                async def outwards() -> None:
                    while data := await reader.read(session.credit.frame):
                        await session.credit.spend(len(data))
                        await rpc.write(call, Carried(data=data))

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
