"""The Conversations service. It only translates."""

import time
from dataclasses import dataclass
from functools import partial

from orca_controller.api.repos import report
from orca_controller.conversations import queries, resuming
from orca_controller.conversations.job_move import Mover
from orca_controller.parts import Parts
from orca_controller.store.requests import Placement
from orca_proto import rpc
from orca_proto.rpc import Context, served
from orca_proto.v1 import conversations_pb2 as api
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.conversations_pb2_grpc import add_ConversationsServicer_to_server


def mount(server: rpc.Server, parts: Parts) -> None:
    mover = Mover(parts)
    parts.tasks.start("settling moves", mover.recover())
    rpc.mount(add_ConversationsServicer_to_server, _Servicer(parts, mover), server)


@dataclass
class _Servicer:
    parts: Parts
    mover: Mover

    @served
    async def ReadTranscript(self, request: api.TranscriptRequest, context: Context) -> None:
        host, job, found = await queries.locate(self.parts, request.job, request.host)
        request.job = job
        request.MergeFrom(api.TranscriptRequest(conversation=found))
        session = await host.reach()
        with session.calling():
            pages = queries.stub(session).ReadTranscript(request, metadata=session.metadata)
            try:
                async for page in pages:
                    page.job = job
                    for block in page.blocks:
                        block.at = host.clock.ours(block.at, time.time())
                    await context.write(page)
            finally:
                pages.cancel()

    @served
    async def Search(self, request: api.SearchRequest, context: Context) -> api.Findings:
        return await queries.search(self.parts, request)

    @served
    async def CountUsage(self, request: api.UsageRequest, context: Context) -> api.UsageReport:
        return await queries.everywhere(
            self.parts, request.host, lambda each: each.CountUsage, request, api.UsageReport()
        )

    @served
    async def ListAccounts(self, request: api.AccountRequest, context: Context) -> api.AccountListing:
        return await queries.everywhere(
            self.parts, request.host, lambda each: each.ListAccounts, request, api.AccountListing()
        )

    @served
    async def ChangeAccount(self, request: api.AccountRequest, context: Context) -> Listing:
        parts = self.parts

        async def place() -> Placement:
            await parts.hosts.wake()
            return [(parts.hosts.get(request.host).name, "")]

        async def change(placed: Placement) -> Listing:
            order = api.AccountRequest()
            order.CopyFrom(request)
            order.request_id = parts.requests.derive(request.request_id)
            await queries.call(
                await parts.hosts.get(placed[0][0]).reach(), lambda each: each.ChangeAccount, order
            )
            return Listing()

        return await parts.requests.once(request.request_id, request, place, change)

    @served
    async def Resume(self, request: api.ResumeRequest, context: Context) -> Listing:
        return self.parts.as_of_now(await resuming.resume(self.parts, request))

    @served
    async def Move(self, request: api.MoveRequest, context: Context) -> None:
        await report(self.parts, context, partial(self.mover.move, request))
