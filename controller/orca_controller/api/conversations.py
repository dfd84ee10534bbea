"""The Conversations service. It only translates."""

import copy
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial

from orca_controller.api.base import Servicer, with_progress
from orca_controller.conversations import queries, resuming
from orca_controller.conversations.importing import Importer
from orca_controller.conversations.job_move import Mover
from orca_controller.replicas.catalog import Catalog
from orca_controller.store.requests import Placement, Requests
from orca_proto.rpc import Context
from orca_proto.v1 import conversations_pb2 as api
from orca_proto.v1.code_pb2 import Report
from orca_proto.v1.controller_pb2 import Listing


@dataclass
class ConversationsServicer(Servicer):
    catalog: Catalog
    requests: Requests
    mover: Mover
    importer: Importer

    async def ReadTranscript(self, request: api.TranscriptRequest, context: Context) -> None:
        host, request.job, conversation = await queries.locate(self.catalog, request.job, request.host)
        request.MergeFrom(api.TranscriptRequest(conversation=conversation))
        session = await host.reach()
        with session.stream(session.conversations.ReadTranscript(request)) as pages:
            async for page in pages:
                page.job = request.job
                for block in page.blocks:
                    block.at = host.clock.ours(block.at, time.time())
                await context.write(page)

    async def Search(self, request: api.SearchRequest, context: Context) -> api.Findings:
        return await queries.search(self.catalog, request)

    async def CountUsage(self, request: api.UsageRequest, context: Context) -> api.UsageReport:
        return await queries.usage(self.catalog, request)

    async def ListAccounts(self, request: api.AccountRequest, context: Context) -> api.AccountListing:
        return await queries.accounts(self.catalog, request)

    async def ChangeAccount(self, request: api.AccountRequest, context: Context) -> Listing:
        async def place() -> Placement:
            await self.catalog.hosts.wake()
            return [(self.catalog.hosts.get(request.host).name, "")]

        async def change(_: Placement) -> Listing:
            forwarded = copy.deepcopy(request)
            forwarded.request_id = self.requests.derive(request.request_id)
            session = await self.catalog.hosts.reach(request.host)
            await session.conversations.ChangeAccount(forwarded)
            return Listing()

        return await self.requests.once(request.request_id, request, Listing, change, place)

    async def Resume(self, request: api.ResumeRequest, context: Context) -> Listing:
        return self.catalog.refreshed(
            await resuming.resume(self.catalog, self.requests, request, self.mover.id)
        )

    async def ResumeAll(self, request: api.ResumeAllRequest, context: Context) -> Listing:
        return await resuming.resume_all(self.catalog, request)

    async def Move(self, request: api.MoveRequest, context: Context) -> None:
        answer = await with_progress(context, partial(self.mover.move, request))
        await context.write(Report(listing=self.catalog.refreshed(answer)))

    async def Import(self, frames: AsyncIterator[api.ImportFrame], context: Context) -> None:
        answer = await with_progress(context, partial(self.importer.start, frames))
        await context.write(Report(listing=self.catalog.refreshed(answer)))
