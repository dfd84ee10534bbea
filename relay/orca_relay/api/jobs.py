"""The Relay service: the link itself, and the calls about any job."""

import asyncio
import contextlib
import signal
from collections.abc import AsyncIterator
from dataclasses import dataclass

from orca_proto import rpc
from orca_proto.attach_channel import AttachChannel
from orca_proto.errors import Code, FleetError
from orca_proto.rpc import Context, served
from orca_proto.v1 import job_calls_pb2 as job_calls
from orca_proto.v1 import model_pb2 as model
from orca_proto.v1 import relay_pb2 as api
from orca_proto.v1.relay_pb2 import Receipt
from orca_relay.api.base import Servicer, over_link
from orca_relay.holder.protocol import Kind
from orca_relay.jobs.table import Jobs
from orca_relay.launch.running_agents import RunningAgents
from orca_relay.launch.starting import Starter
from orca_relay.link.links import DEAD_SECONDS, Call
from orca_relay.reboots.recovery import Recovery
from orca_relay.store.requests import Requests
from orca_relay.terminal.viewer import Viewer


@dataclass
class JobsServicer(Servicer):
    requests: Requests
    jobs: Jobs
    starter: Starter
    agents: RunningAgents
    recovery: Recovery

    @served
    async def Watch(self, messages: AsyncIterator[api.ToRelay], context: Context) -> None:
        await self.links.watch(messages, context)

    @over_link
    async def StartJob(self, request: api.StartJobRequest, call: Call) -> Receipt:
        return await self.starter.start(request)

    @over_link
    async def StopJob(self, request: api.StopJobRequest, call: Call) -> Receipt:
        job = self.jobs.get(request.job)
        await self.shielded(f"stopping {job.record.name}", self.recovery.stop(job, request.grace))
        return self.jobs.receipt(job)

    @over_link
    async def RemoveJob(self, request: api.RemoveJobRequest, call: Call) -> Receipt:
        return await self.requests.once(request.request_id, request, lambda _: self.jobs.remove(request))

    @over_link
    async def SetAside(self, request: api.SetAsideRequest, call: Call) -> Receipt:
        return await self.shielded("setting a job aside", self.jobs.set_aside(request))

    @over_link
    async def SendInput(self, request: model.InputRequest, call: Call) -> Receipt:
        return await self._deliver(request, Kind.END_INPUT if request.eof else Kind.INPUT, request.data)

    @over_link
    async def SignalJob(self, request: job_calls.SignalRequest, call: Call) -> Receipt:
        if request.signal not in signal.Signals.__members__:
            raise FleetError(Code.BAD_INPUT, f"there is no signal {request.signal}", "`kill -l` lists them.")
        return await self._deliver(request, Kind.SIGNAL, bytes([signal.Signals[request.signal]]))

    @over_link
    async def AllowHosts(self, request: job_calls.AllowRequest, call: Call) -> Receipt:
        """Needs no request id, as it is safe to repeat."""
        job = await self.jobs.started(request.job)
        return self.jobs.receipt(job, *await self.starter.sandboxes.allow(job, request.hosts))

    @over_link
    async def ReadScreen(self, request: model.ScreenRequest, call: Call) -> model.Screen:
        return await self.agents.shown(await self.jobs.started(request.job)).screen()

    @over_link
    async def ReadLog(self, request: model.LogRequest, call: Call) -> None:
        terminal = self.agents.shown(await self.jobs.started(request.job))
        async for chunk in terminal.output.chunks(request, call.credit):
            await call.write(chunk)

    @over_link
    async def Attach(self, messages: AsyncIterator[model.AttachInput], call: Call) -> None:
        request = (await rpc.first(messages)).open
        job = await self.jobs.started(request.job)
        await Viewer(job.terminal, request, call).serve(messages)

    def accept_attach_channel(self, channel: AttachChannel[model.AttachInput]) -> None:
        """Serves Attach on a plain socket, without gRPC. Like a call, it ends with its link."""
        messages, send = channel.messages(), channel.send

        async def serve() -> None:
            with contextlib.closing(channel.transport), contextlib.suppress(ConnectionError, TimeoutError):
                try:
                    async with asyncio.timeout(DEAD_SECONDS):
                        request = (await rpc.first(messages)).open
                    with self.links.named(request.link) as link:
                        job = await self.jobs.started(request.job)
                        await Viewer(job.terminal, request, Call(link, send), channel).serve(messages)
                except FleetError as error:
                    await send(model.AttachOutput(error=rpc.to_wire(error)))

        self.tasks.optional("an attach channel", serve())

    async def _deliver(
        self, request: model.InputRequest | job_calls.SignalRequest, kind: Kind, data: bytes
    ) -> Receipt:
        async def deliver() -> Receipt:
            job = await self.jobs.started(request.job)
            if job.record.structured and kind is not Kind.SIGNAL:
                hint = f"`orca-fleet prompt {job.record.name} TEXT` gives it a message."
                raise FleetError(Code.BAD_INPUT, f"{job.record.name} is structured, and takes no keys", hint)
            await job.deliver(kind, request.request_id, data)
            if kind is Kind.INPUT:
                job.terminal.observer.keys_pressed(data)
            return self.jobs.receipt(job)

        return await self.requests.once(request.request_id, request, lambda _: deliver())
