"""Passing a job's screen, log and terminal between a client and the relay. Their bytes are not looked at."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

from orca_controller.hosts.hosts import Hosts
from orca_controller.hosts.session import Session
from orca_controller.replicas.job_replicas import JobReplicas
from orca_proto import rpc
from orca_proto.errors import Code, FleetError
from orca_proto.v1.controller_pb2 import AttachChannel, AttachChannelRequest
from orca_proto.v1.model_pb2 import AttachInput, AttachOutput, LogChunk, LogRequest, Screen, ScreenRequest


class Streams:
    def __init__(self, hosts: Hosts, replicas: JobReplicas) -> None:
        self._hosts = hosts
        self._replicas = replicas

    async def screen(self, request: ScreenRequest) -> Screen:
        session, request.job = await self._reach(request.job)
        with session.calling():
            return await session.stub.ReadScreen(request, metadata=session.metadata)

    async def log(self, request: LogRequest, send: Callable[[LogChunk], Awaitable[None]]) -> None:
        session, request.job = await self._reach(request.job)
        with session.calling():
            call = session.stub.ReadLog(request, metadata=session.metadata)
            try:
                async for chunk in call:
                    await send(chunk)
            finally:
                call.cancel()

    async def attach(
        self, messages: AsyncIterator[AttachInput], send: Callable[[AttachOutput], Awaitable[None]]
    ) -> None:
        first = await rpc.first(messages)
        session, first.open.job = await self._reach(first.open.job)

        async def pass_input() -> None:
            await rpc.write(call, first)
            async for message in messages:
                await session.credit.spend(len(message.keys))
                if not await rpc.write(call, message):
                    return

        with session.calling():
            call = session.stub.Attach(metadata=session.metadata)
            passing = asyncio.create_task(pass_input())
            try:
                async for frame in call:
                    await send(frame)
            finally:
                passing.cancel()
                call.cancel()

    async def lane(
        self, request: AttachChannelRequest, send: Callable[[AttachChannel], Awaitable[None]]
    ) -> None:
        session, job_id = await self._reach(request.job)
        async with session.lane() as socket:
            await send(AttachChannel(socket=str(socket or ""), job=job_id, link=session.link_id))
            await session.ended()

    async def _reach(self, job: str) -> tuple[Session, str]:
        await self._hosts.wake()
        entry = self._replicas.resolve(job)
        session = await entry.host.reach()
        await self._replicas.changes.until(
            lambda: entry.confirmed or entry.removed or entry.host.session is not session
        )
        if entry.removed:
            raise FleetError(Code.NOT_FOUND, f"{entry.record.name} did not start, or has been removed")
        return session, entry.record.id
