"""The Plans service. It only translates."""

import contextlib
from dataclasses import dataclass

from orca_controller.api.base import Servicer
from orca_controller.plans.control import PlanControl
from orca_controller.plans.inbox import Inbox
from orca_controller.plans.results import PlanResults
from orca_proto.rpc import Context
from orca_proto.v1 import plans_pb2 as api
from orca_proto.v1.model_pb2 import Empty


@dataclass
class PlansServicer(Servicer):
    control: PlanControl
    inbox: Inbox
    results: PlanResults

    async def Dispatch(self, request: api.DispatchRequest, context: Context) -> api.TaskListing:
        return await self.control.dispatch(request)

    async def ListTasks(self, request: api.TasksRequest, context: Context) -> None:
        async with contextlib.aclosing(self.control.follow(request)) as pages:
            async for page in pages:
                await context.write(page)

    async def CountLines(self, request: api.TasksRequest, context: Context) -> api.LineCounts:
        return await self.results.count_lines(request)

    async def ChangeTask(self, request: api.TaskChange, context: Context) -> api.TaskListing:
        return await self.control.change(request)

    async def NoteTip(self, request: api.BranchTip, context: Context) -> Empty:
        await self.control.note_tip(request)
        return Empty()

    async def ReadInbox(self, request: api.InboxRequest, context: Context) -> api.InboxListing:
        return await self.inbox.read(request)

    async def Reply(self, request: api.InboxReply, context: Context) -> api.InboxListing:
        return await self.inbox.reply(request)
