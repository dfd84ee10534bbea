"""The Relay service. It only translates."""

import asyncio
import signal
from collections.abc import AsyncIterator
from dataclasses import dataclass

from orca_machine.daemon.service import Tasks
from orca_proto import rpc
from orca_proto.errors import Code, FleetError
from orca_proto.rpc import Context, served
from orca_proto.v1 import model_pb2 as model
from orca_proto.v1.job_calls_pb2 import SignalRequest
from orca_proto.v1.relay_pb2 import (
    Receipt,
    RemoveJobRequest,
    SetAsideRequest,
    StartJobRequest,
    StopJobRequest,
    ToRelay,
)
from orca_relay.holder.protocol import Kind
from orca_relay.jobs.table import Jobs
from orca_relay.launch.starting import Starter
from orca_relay.link.links import Links
from orca_relay.store.requests import Requests
from orca_relay.terminal.viewer import Viewer


@dataclass
class RelayServicer:
    tasks: Tasks
    links: Links
    requests: Requests
    jobs: Jobs
    starter: Starter

    @served
    async def Watch(self, messages: AsyncIterator[ToRelay], context: Context) -> None:
        await self.links.watch(messages, context)

    @served
    async def StartJob(self, request: StartJobRequest, context: Context) -> Receipt:
        with self.links.of(context):
            return await self.starter.start(request)

    @served
    async def StopJob(self, request: StopJobRequest, context: Context) -> Receipt:
        with self.links.of(context):
            job = self.jobs.get(request.job)
            if job.record.hibernated:  # a prompt no longer wakes it
                job.record.hibernated = False
                job.publish()
            await asyncio.shield(self.tasks.shared(f"stopping {job.record.name}", job.stop(request.grace)))
            return self.jobs.receipt(job)

    @served
    async def RemoveJob(self, request: RemoveJobRequest, context: Context) -> Receipt | None:
        with self.links.of(context):
            return await self.requests.once(request.request_id, request, lambda _: self.jobs.remove(request))

    @served
    async def SetAside(self, request: SetAsideRequest, context: Context) -> Receipt:
        with self.links.of(context):
            return await asyncio.shield(
                self.tasks.shared("setting a job aside", self.jobs.set_aside(request))
            )

    @served
    async def SendInput(self, request: model.InputRequest, context: Context) -> Receipt | None:
        kind = Kind.END_INPUT if request.eof else Kind.INPUT
        return await self._deliver(request, kind, request.data, context)

    @served
    async def SignalJob(self, request: SignalRequest, context: Context) -> Receipt | None:
        if request.signal not in signal.Signals.__members__:
            raise FleetError(Code.BAD_INPUT, f"there is no signal {request.signal}", "`kill -l` lists them.")
        return await self._deliver(request, Kind.SIGNAL, bytes([signal.Signals[request.signal]]), context)

    @served
    async def ReadScreen(self, request: model.ScreenRequest, context: Context) -> model.Screen:
        with self.links.of(context):
            return await self.starter.launcher.shown(await self.jobs.started(request.job)).screen()

    @served
    async def ReadLog(self, request: model.LogRequest, context: Context) -> None:
        with self.links.of(context) as link:
            terminal = self.starter.launcher.shown(await self.jobs.started(request.job))
            async for chunk in terminal.output.chunks(request, link.credit):
                await context.write(chunk)

    @served
    async def Attach(self, messages: AsyncIterator[model.AttachInput], context: Context) -> None:
        with self.links.of(context) as link:
            request = (await rpc.first(messages)).open
            await Viewer((await self.jobs.started(request.job)).terminal, link, request, context.write).serve(
                messages
            )

    async def _deliver(
        self, request: model.InputRequest | SignalRequest, kind: Kind, data: bytes, context: Context
    ) -> Receipt | None:
        async def deliver() -> Receipt:
            job = await self.jobs.started(request.job)
            if job.record.structured and kind is not Kind.SIGNAL:
                hint = f"`orca-fleet prompt {job.record.name} TEXT` gives it a message."
                raise FleetError(Code.BAD_INPUT, f"{job.record.name} is structured, and takes no keys", hint)
            await job.deliver(kind, request.request_id, data)
            if kind is Kind.INPUT:
                job.terminal.on_keys(data)
            return self.jobs.receipt(job)

        with self.links.of(context):
            return await self.requests.once(request.request_id, request, lambda _: deliver())
