"""The Controller service. It only translates."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from orca_controller.events import Events
from orca_controller.hosts.admin import HostAdmin
from orca_controller.hosts.hosts import Hosts
from orca_controller.jobs import listing
from orca_controller.jobs.control import JobControl
from orca_controller.jobs.ledger import Ledger
from orca_controller.jobs.starting import Starter
from orca_controller.jobs.streams import Streams
from orca_controller.requests import Placement, Requests
from orca_deploy.install import Progress
from orca_machine import packs
from orca_proto import PROTOCOL, VERSION, rpc
from orca_proto.rpc import Context, served
from orca_proto.v1 import controller_pb2 as api
from orca_proto.v1 import model_pb2 as model

_PROGRESS_SECONDS = 0.1


@dataclass
class ControllerServicer:
    hosts: Hosts
    admin: HostAdmin
    ledger: Ledger
    events: Events
    requests: Requests
    starter: Starter
    control: JobControl
    streams: Streams
    repositories: Path

    @served
    async def Status(self, request: model.Empty, context: Context) -> api.ControllerStatus:
        return api.ControllerStatus(pid=os.getpid(), version=VERSION, protocol=PROTOCOL)

    @served
    async def AddHost(self, request: api.HostRequest, context: Context) -> None:
        await self._with_progress("add", request, self.admin.add, context)

    @served
    async def SetHost(self, request: api.HostRequest, context: Context) -> None:
        await self._with_progress("set", request, self.admin.set, context)

    @served
    async def RemoveHost(self, request: api.HostRequest, context: Context) -> api.Listing:
        return await self._about_host("remove", request, lambda: self.admin.remove(request.name))

    @served
    async def ReadHostLog(self, request: api.HostRequest, context: Context) -> model.Text:
        session = await self.hosts.get(request.name).reach()
        with session.calling():
            return await session.stub.ReadOwnLog(model.Empty(), metadata=session.metadata)

    @served
    async def List(self, request: api.ListRequest, context: Context) -> None:
        await self.hosts.wake()
        for part in listing.listings(request, self.hosts, self.ledger):
            await context.write(part)

    @served
    async def ReadEvents(self, request: api.EventsRequest, context: Context) -> None:
        await self.hosts.wake()
        async for event in self.events.read(
            request.since if request.HasField("since") else None, follow=request.follow
        ):
            await context.write(event)

    @served
    async def Wait(self, request: api.WaitRequest, context: Context) -> api.Listing:
        await self.hosts.wake()
        return await self.control.wait(request)

    @served
    async def StartJob(self, request: api.RunRequest, context: Context) -> api.Listing:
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
    async def SignalJob(self, request: model.SignalRequest, context: Context) -> api.Listing:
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
    async def OpenLane(self, request: api.LaneRequest, context: Context) -> None:
        await self.streams.lane(request, context.write)

    @served
    async def ReceivePack(self, frames: AsyncIterator[model.PackFrame], context: Context) -> None:
        project = (await rpc.first(frames)).project
        await packs.receive(packs.repository(self.repositories, project), project, frames, context.write)

    def _now(self, answer: api.Listing) -> api.Listing:
        return listing.as_of_now(answer, self.hosts, self.ledger)

    async def _about_host(
        self, verb: str, request: api.HostRequest, work: Callable[[], Awaitable[api.Listing]]
    ) -> api.Listing:
        async def place() -> Placement:
            return [(request.name, "")]

        # Consent to a key and the agent's address may differ in a repeat.
        payload = api.HostRequest(name=request.name, settings=request.settings)
        return self._now(
            await self.requests.once(request.request_id, payload, place, lambda _: work(), verb=verb)
        )

    async def _with_progress(
        self,
        verb: str,
        request: api.HostRequest,
        work: Callable[[api.HostRequest, Progress], Awaitable[api.Listing]],
        context: Context,
    ) -> None:
        latest = api.HostProgress()

        def progress(step: str, done: int, total: int) -> None:
            latest.step, latest.done, latest.total = step, done, total

        working = asyncio.create_task(self._about_host(verb, request, lambda: work(request, progress)))
        try:
            while not (await asyncio.wait([working], timeout=_PROGRESS_SECONDS))[0]:
                await context.write(latest)
            await context.write(api.HostProgress(result=working.result()))
        finally:
            working.cancel()
