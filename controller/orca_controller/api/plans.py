"""The Plans service. It only translates."""

import contextlib
from dataclasses import dataclass

from orca_controller.parts import Parts
from orca_controller.plans.control import PlanControl
from orca_controller.plans.scheduler_loop import Scheduler
from orca_proto import rpc
from orca_proto.rpc import Context, served
from orca_proto.v1 import plans_pb2 as api
from orca_proto.v1.model_pb2 import Empty
from orca_proto.v1.plans_pb2_grpc import add_PlansServicer_to_server


def mount(server: rpc.Server, parts: Parts) -> None:
    scheduler = Scheduler(parts, parts.book)
    parts.hosts.plans.update(parts.book.plans)
    parts.tasks.retry("scheduling", scheduler.run)
    rpc.mount(add_PlansServicer_to_server, _Servicer(PlanControl(parts, parts.book, scheduler)), server)


@dataclass
class _Servicer:
    control: PlanControl

    @served
    async def Dispatch(self, request: api.DispatchRequest, context: Context) -> api.TaskListing:
        return await self.control.dispatch(request)

    @served
    async def ListTasks(self, request: api.TasksRequest, context: Context) -> None:
        async with contextlib.aclosing(self.control.follow(request)) as parts:
            async for part in parts:
                await context.write(part)

    @served
    async def ChangeTask(self, request: api.TaskChange, context: Context) -> api.TaskListing:
        return await self.control.change(request)

    @served
    async def NoteTip(self, request: api.BranchTip, context: Context) -> Empty:
        await self.control.note_tip(request)
        return Empty()

    @served
    async def ReadInbox(self, request: api.InboxRequest, context: Context) -> api.InboxListing:
        return await self.control.inbox(request)

    @served
    async def Reply(self, request: api.InboxReply, context: Context) -> api.InboxListing:
        return await self.control.reply(request)
