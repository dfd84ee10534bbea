"""The Conversations service. It only translates."""

import copy
import time
from dataclasses import dataclass
from functools import partial

from orca_controller.api.base import Servicer, with_progress
from orca_controller.conversations.job_move import Mover
from orca_controller.conversations.queries import ConversationQueries
from orca_controller.conversations.resuming import Resumer
from orca_controller.hosts.hosts import Hosts
from orca_controller.replicas.listing import Listings
from orca_controller.store.requests import Placement, Requests
from orca_proto.rpc import Context
from orca_proto.v1 import conversations_pb2 as api
from orca_proto.v1.code_pb2 import Report
from orca_proto.v1.controller_pb2 import Listing


@dataclass
class ConversationsServicer(Servicer):
    hosts: Hosts
    listings: Listings
    requests: Requests
    queries: ConversationQueries
    resumer: Resumer
    mover: Mover

    async def ReadTranscript(self, request: api.TranscriptRequest, context: Context) -> None:
        host, request.job, conversation = await self.queries.locate(request.job, request.host)
        request.MergeFrom(api.TranscriptRequest(conversation=conversation))
        session = await host.reach()
        with session.stream(session.conversations.ReadTranscript(request)) as pages:
            async for page in pages:
                page.job = request.job
                for block in page.blocks:
                    block.at = host.clock.ours(block.at, time.time())
                await context.write(page)

    async def Search(self, request: api.SearchRequest, context: Context) -> api.Findings:
        return await self.queries.search(request)

    async def CountUsage(self, request: api.UsageRequest, context: Context) -> api.UsageReport:
        return await self.queries.usage(request)

    async def ListAccounts(self, request: api.AccountRequest, context: Context) -> api.AccountListing:
        return await self.queries.accounts(request)

    async def ChangeAccount(self, request: api.AccountRequest, context: Context) -> Listing:
        async def place() -> Placement:
            await self.hosts.wake()
            return [(self.hosts.get(request.host).name, "")]

        async def change(_: Placement) -> Listing:
            forwarded = copy.deepcopy(request)
            forwarded.request_id = self.requests.derive(request.request_id)
            session = await self.hosts.reach(request.host)
            await session.conversations.ChangeAccount(forwarded)
            return Listing()

        return await self.requests.once(request.request_id, request, Listing, change, place)

    async def Resume(self, request: api.ResumeRequest, context: Context) -> Listing:
        return self.listings.refreshed(await self.resumer.resume(request))

    async def Move(self, request: api.MoveRequest, context: Context) -> None:
        answer = await with_progress(context, partial(self.mover.move, request))
        await context.write(Report(listing=self.listings.refreshed(answer)))
