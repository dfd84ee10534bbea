"""The Controller service. It only translates."""

import os
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from orca_controller.hosts.hosts import Hosts
from orca_controller.jobs.agent_control import AgentControl
from orca_controller.jobs.control import JobControl
from orca_controller.jobs.starting import Starter
from orca_controller.jobs.streams import Streams
from orca_controller.plans.plan_store import Book
from orca_controller.replicas import listing, waiting
from orca_controller.replicas.events import Events
from orca_controller.replicas.job_replicas import JobReplicas
from orca_proto import PROTOCOL, VERSION
from orca_proto.rpc import Context, served
from orca_proto.v1 import controller_pb2 as api
from orca_proto.v1 import model_pb2 as model
from orca_proto.v1.job_calls_pb2 import SignalRequest
from orca_proto.v1.run_pb2 import RunRequest


@dataclass
class ControllerServicer:
    hosts: Hosts
    replicas: JobReplicas
    events: Events
    starter: Starter
    control: JobControl
    streams: Streams
    agents: AgentControl
    book: Book
    # What a person should hear of the controller itself.
    notes: Callable[[], list[str]]

    @served
    async def Status(self, request: model.Empty, context: Context) -> api.ControllerStatus:
        return api.ControllerStatus(
            pid=os.getpid(), version=VERSION, protocol=PROTOCOL, watched=self.book.watched()
        )

    @served
    async def List(self, request: api.ListRequest, context: Context) -> None:
        await self.hosts.wake()
        self.replicas.shown()
        for part in listing.listings(request, self.hosts, self.replicas, self.notes()):
            await context.write(part)

    @served
    async def ReadEvents(self, request: api.EventsRequest, context: Context) -> None:
        await self.hosts.wake()
        async for event in self.events.read(
            request.since if request.HasField("since") else None, follow=request.follow, new=request.new
        ):
            await context.write(event)

    @served
    async def Wait(self, request: api.WaitRequest, context: Context) -> api.Listing:
        await self.hosts.wake()
        entries = await waiting.wait(request, self.replicas)
        self.replicas.shown()
        return self.hosts.listing(entries)

    @served
    async def StartJob(self, request: RunRequest, context: Context) -> api.Listing:
        if request.intent.agent.terminal:
            return self._now(await self.agents.launch_in_terminal(request))
        return self._now(await self.starter.start(request))

    @served
    async def StopJobs(self, request: api.StopRequest, context: Context) -> api.Listing:
        return self._now(await self.control.stop(request))

    @served
    async def RemoveJobs(self, request: api.RemoveRequest, context: Context) -> api.Listing:
        return self._now(await self.control.remove(request))

    @served
    async def SendInput(self, request: model.InputRequest, context: Context) -> api.Listing:
        return self._now(await self.control.send(request))

    @served
    async def SignalJob(self, request: SignalRequest, context: Context) -> api.Listing:
        return self._now(await self.control.signal(request))

    @served
    async def ReadScreen(self, request: model.ScreenRequest, context: Context) -> model.Screen:
        return await self.streams.screen(request)

    @served
    async def ReadLog(self, request: model.LogRequest, context: Context) -> None:
        await self.streams.log(request, context.write)

    @served
    async def Attach(self, messages: AsyncIterator[model.AttachInput], context: Context) -> None:
        await self.streams.attach(messages, context.write)

    @served
    async def OpenAttachChannel(self, request: api.AttachChannelRequest, context: Context) -> None:
        await self.streams.lane(request, context.write)

    def _now(self, answer: api.Listing) -> api.Listing:
        return listing.as_of_now(answer, self.hosts, self.replicas)
