"""The Controller service. It only translates.

To add a call that changes one job and is only passed on to its relay, write:

    async def Pause(self, request: job_calls.PauseRequest, context: Context) -> api.Listing:
        return await self.control.forward(request, lambda relay: relay.jobs.Pause)

For a call that only reads, follow `ReadScreen`.
"""

import os
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from orca_controller.api.base import Servicer
from orca_controller.jobs.control import JobControl
from orca_controller.plans.plan_store import PlanStore
from orca_controller.replicas.catalog import Catalog, wait
from orca_controller.replicas.events import Events
from orca_proto import PROTOCOL, VERSION, capabilities, rpc
from orca_proto.rpc import Context
from orca_proto.v1 import controller_pb2 as api
from orca_proto.v1 import job_calls_pb2 as job_calls
from orca_proto.v1 import model_pb2 as model


@dataclass
class ControllerServicer(Servicer):
    catalog: Catalog
    events: Events
    control: JobControl
    plan_store: PlanStore
    # Notices about the controller itself, which `ps` shows.
    notes: Callable[[], list[str]]

    async def Status(self, request: model.Empty, context: Context) -> api.ControllerStatus:
        watched = self.plan_store.watched_branches()
        return api.ControllerStatus(
            pid=os.getpid(),
            version=VERSION,
            protocol=PROTOCOL,
            watched=watched,
            capabilities=capabilities.ALL,
        )

    async def List(self, request: api.ListRequest, context: Context) -> None:
        await self.catalog.hosts.wake()
        self.catalog.replicas.flush_soon()
        for page in self.catalog.pages(request, self.notes()):
            await context.write(page)

    async def ReadEvents(self, request: api.EventsRequest, context: Context) -> None:
        await self.catalog.hosts.wake()
        since = request.since if request.HasField("since") else None
        async for event in self.events.read(since, follow=request.follow, new=request.new):
            await context.write(event)

    async def Wait(self, request: api.WaitRequest, context: Context) -> api.Listing:
        await self.catalog.hosts.wake()
        entries = await wait(request, self.catalog.replicas)
        self.catalog.replicas.flush_soon()
        return self.catalog.of_jobs(entries)

    async def StopJobs(self, request: api.StopRequest, context: Context) -> api.Listing:
        return self.catalog.refreshed(await self.control.stop(request))

    async def RemoveJobs(self, request: api.RemoveRequest, context: Context) -> api.Listing:
        return self.catalog.refreshed(await self.control.remove(request))

    async def SendInput(self, request: model.InputRequest, context: Context) -> api.Listing:
        return self.catalog.refreshed(await self.control.send(request))

    async def SignalJob(self, request: job_calls.SignalRequest, context: Context) -> api.Listing:
        return self.catalog.refreshed(await self.control.signal(request))

    async def AllowHosts(self, request: job_calls.AllowRequest, context: Context) -> api.Listing:
        return await self.control.forward(request, lambda relay: relay.jobs.AllowHosts)

    async def ReadScreen(self, request: model.ScreenRequest, context: Context) -> model.Screen:
        session, request.job = await self.catalog.reach_job(request.job)
        return await session.jobs.ReadScreen(request)

    async def ReadLog(self, request: model.LogRequest, context: Context) -> None:
        session, request.job = await self.catalog.reach_job(request.job)
        await session.forward(session.jobs.ReadLog(request), context.write)

    async def Attach(self, messages: AsyncIterator[model.AttachInput], context: Context) -> None:
        first = await rpc.first(messages)
        session, first.open.job = await self.catalog.reach_job(first.open.job)
        call = session.jobs.Attach()

        async def write_input() -> None:
            await rpc.write(call, first)
            async for message in messages:
                await session.credit.spend(len(message.keys))
                if not await rpc.write(call, message):
                    return

        await session.forward(call, context.write, write_input())

    async def OpenLane(self, request: api.AttachChannelRequest, context: Context) -> None:
        session, job_id = await self.catalog.reach_job(request.job)
        async with session.attach_socket() as socket:
            await context.write(api.AttachChannel(socket=str(socket or ""), job=job_id, link=session.link_id))
            await session.ended()
