"""The RelayConversations service. It only translates."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from google.protobuf.message import Message

from orca_proto import request_ids, rpc
from orca_proto.credit import Credit
from orca_proto.errors import Code, FleetError
from orca_proto.rpc import Context, served
from orca_proto.v1 import conversations_pb2 as api
from orca_proto.v1.conversations_pb2_grpc import add_RelayConversationsServicer_to_server
from orca_proto.v1.model_pb2 import Empty
from orca_proto.v1.relay_pb2 import Receipt
from orca_relay.conversations import departure
from orca_relay.conversations.arrival import Arrivals
from orca_relay.conversations.departure import Departure
from orca_relay.conversations.parts import Conversations
from orca_relay.conversations.reading import Reading

_Answer = TypeVar("_Answer")


def mount(server: rpc.Server, parts: Conversations) -> None:
    rpc.mount(add_RelayConversationsServicer_to_server, _Servicer(parts), server)


class _Servicer:
    def __init__(self, parts: Conversations) -> None:
        self._all = parts
        self._relay = parts.relay
        self._arrivals = Arrivals(parts)
        self._relay.tasks.retry("settling moves", self._arrivals.recover)
        self._relay.tasks.retry("finishing resumes", parts.resumer.recover)
        self._relay.tasks.retry("tidying after moves", lambda: departure.recover(parts))

    @served
    async def ReadTranscript(self, request: api.TranscriptRequest, context: Context) -> None:
        async with self._calling(context) as credit:
            job = await self._relay.jobs.started(request.job) if request.job else None
            async for page in Reading(request, job, self._all.keeper, self._all.logins).pages():
                await credit.spend(page.ByteSize())
                await context.write(page)

    @served
    async def Search(self, request: api.SearchRequest, context: Context) -> api.Findings:
        async with self._calling(context):
            return await self._all.history.search(request)

    @served
    async def CountUsage(self, request: api.UsageRequest, context: Context) -> api.UsageReport:
        async with self._calling(context):
            return await self._all.history.usage(request)

    @served
    async def ListAccounts(self, request: api.AccountRequest, context: Context) -> api.AccountListing:
        async with self._calling(context):
            return await self._all.logins.listing(request)

    @served
    async def ChangeAccount(self, request: api.AccountRequest, context: Context) -> Receipt:
        async def change() -> Receipt:
            await self._all.logins.change(request)
            return self._relay.jobs.receipt(None)

        return await self._once(request.request_id, request, change, context)

    @served
    async def Resume(self, request: api.ResumeRequest, context: Context) -> Receipt:
        async def resume() -> Receipt:
            if job := self._relay.jobs.find(request.request_id):
                return await self._all.resumer.after_restart(job)
            return await self._all.resumer.resume(request)

        return await self._once(request_ids.derive(request.request_id, "resume"), request, resume, context)

    @served
    async def Prepare(self, order: api.HandoffOrder, context: Context) -> api.Parcel:
        return await self._apart(lambda: Departure(self._all, order).prepare(), context)

    @served
    async def Advance(self, order: api.HandoffOrder, context: Context) -> Receipt:
        return await self._apart(lambda: Departure(self._all, order).advance(), context)

    @served
    async def ReadParcel(self, order: api.HandoffOrder, context: Context) -> None:
        async with self._calling(context) as credit:
            async for piece in Departure(self._all, order).pieces(credit):
                await context.write(piece)

    @served
    async def Complete(self, order: api.HandoffOrder, context: Context) -> Receipt:
        return await self._apart(lambda: Departure(self._all, order).complete(), context)

    @served
    async def Undo(self, order: api.HandoffOrder, context: Context) -> Receipt:
        return await self._apart(lambda: Departure(self._all, order).undo(), context)

    @served
    async def Admit(self, parcel: api.Parcel, context: Context) -> Empty:
        await self._apart(lambda: self._arrivals.admit(parcel), context)
        return Empty()

    @served
    async def WriteParcel(self, piece: api.ParcelPiece, context: Context) -> Empty:
        await self._apart(lambda: self._arrivals.write(piece), context)
        return Empty()

    @served
    async def Arrive(self, parcel: api.Parcel, context: Context) -> Receipt:
        return await self._apart(lambda: self._arrivals.arrive(parcel), context)

    @served
    async def Settle(self, order: api.HandoffOrder, context: Context) -> Receipt:
        return await self._apart(lambda: self._arrivals.settle(order.handoff.id), context)

    @contextlib.asynccontextmanager
    async def _calling(self, context: Context) -> AsyncIterator[Credit]:
        await asyncio.shield(self._all.keeper.opened)
        with self._relay.links.of(context) as link:
            yield link.credit

    async def _apart(self, work: Callable[[], Coroutine[Any, Any, _Answer]], context: Context) -> _Answer:
        """A step of a move is not left half done because its caller has gone."""
        async with self._calling(context):
            return await asyncio.shield(self._relay.tasks.shared("a step of a move", work()))

    async def _once(
        self, request_id: str, request: Message, work: Callable[[], Awaitable[Receipt]], context: Context
    ) -> Receipt:
        async with self._calling(context):
            if receipt := await self._relay.requests.once(request_id, request, lambda _: work()):
                return receipt
        raise FleetError(Code.OUTCOME_UNKNOWN, "the relay restarted while it was doing this")
