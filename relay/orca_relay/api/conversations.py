"""The RelayConversations service. Every call first waits until the leases have been read."""

from collections.abc import AsyncIterator, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

from orca_proto import request_ids
from orca_proto.errors import FleetError
from orca_proto.plurals import count
from orca_proto.v1 import conversations_pb2 as api
from orca_proto.v1.model_pb2 import Empty
from orca_proto.v1.relay_pb2 import Receipt
from orca_relay.api.base import Servicer, over_link
from orca_relay.conversations.arrival import Arrivals
from orca_relay.conversations.departure import Departures
from orca_relay.conversations.history import History
from orca_relay.conversations.lease_monitor import LeaseMonitor
from orca_relay.conversations.logins import Logins
from orca_relay.conversations.reading import Reading
from orca_relay.conversations.resuming import Resumer
from orca_relay.jobs.table import Jobs
from orca_relay.link.links import Call
from orca_relay.reboots.recovery import Recovery
from orca_relay.store.requests import Requests
from orca_relay.tasks.queue import Queue

_Request = TypeVar("_Request")
_Answer = TypeVar("_Answer")


@dataclass
class ConversationsServicer(Servicer):
    requests: Requests
    jobs: Jobs
    monitor: LeaseMonitor
    logins: Logins
    history: History
    resumer: Resumer
    departures: Departures
    arrivals: Arrivals
    recovery: Recovery
    queue: Queue

    @over_link
    async def ReadTranscript(self, request: api.TranscriptRequest, call: Call) -> None:
        await self.monitor.ready()
        job = await self.jobs.started(request.job) if request.job else None
        await Reading(request, job, self.monitor, self.logins).send(call)

    @over_link
    async def Search(self, request: api.SearchRequest, call: Call) -> api.Findings:
        await self.monitor.ready()
        return await self.history.search(request)

    @over_link
    async def CountUsage(self, request: api.UsageRequest, call: Call) -> api.UsageReport:
        await self.monitor.ready()
        return await self.history.usage(request)

    @over_link
    async def ListAccounts(self, request: api.AccountRequest, call: Call) -> api.AccountListing:
        await self.monitor.ready()
        return await self.logins.listing(request)

    @over_link
    async def ChangeAccount(self, request: api.AccountRequest, call: Call) -> Receipt:
        async def change() -> Receipt:
            await self.logins.change(request)
            return self.jobs.receipt(None)

        await self.monitor.ready()
        return await self.requests.once(request.request_id, request, lambda _: change())

    @over_link
    async def Resume(self, request: api.ResumeRequest, call: Call) -> Receipt:
        async def resume(_: object) -> Receipt:
            if job := self.jobs.find(request.request_id):
                return await self.resumer.after_restart(job) if job.record.agent else self.jobs.receipt(job)
            return await self.recovery.resume(request)

        await self.monitor.ready()
        return await self.requests.once(request_ids.derive(request.request_id, "resume"), request, resume)

    @over_link
    async def ResumeAll(self, request: api.ResumeAllRequest, call: Call) -> api.Resumed:
        async def resume() -> api.Resumed:
            resumed = await self.recovery.resume_all()
            released = await self.queue.release()  # after the jobs, as a task may have been given to one
            notice = f"{count(released, 'task')} may go on" if released else ""
            resumed.receipt.CopyFrom(self.jobs.receipt(None, notice))
            return resumed

        await self.monitor.ready()
        return await self.shielded("resuming all", resume())

    @over_link
    async def Prepare(self, request: api.HandoffRequest, call: Call) -> api.MovingJob:
        return await self._move_step(self.departures.prepare, request)

    @over_link
    async def Advance(self, request: api.HandoffRequest, call: Call) -> Receipt:
        return await self._move_step(self.departures.advance, request)

    @over_link
    async def ReadParcel(self, request: api.HandoffRequest, call: Call) -> None:
        await self.monitor.ready()
        await self.departures.send_files(request, call)

    @over_link
    async def Complete(self, request: api.HandoffRequest, call: Call) -> Receipt:
        return await self._move_step(self.departures.complete, request)

    @over_link
    async def Undo(self, request: api.HandoffRequest, call: Call) -> Receipt:
        return await self._move_step(self.departures.undo, request)

    @over_link
    async def Admit(self, request: api.MovingJob, call: Call) -> Empty:
        await self._move_step(self.arrivals.admit, request)
        return Empty()

    @over_link
    async def WriteParcel(self, request: api.MoveChunk, call: Call) -> Empty:
        await self._move_step(self.arrivals.write, request)
        return Empty()

    @over_link
    async def WriteParcels(self, chunks: AsyncIterator[api.MoveChunk], call: Call) -> None:
        try:
            async for chunk in chunks:
                await self._move_step(self.arrivals.write, chunk)
        except (FleetError, OSError):
            async for _ in chunks:  # gRPC loses an error that comes while its caller writes
                pass
            raise

    @over_link
    async def Arrive(self, request: api.MovingJob, call: Call) -> Receipt:
        return await self._move_step(self.arrivals.arrive, request)

    @over_link
    async def Settle(self, request: api.HandoffRequest, call: Call) -> Receipt:
        return await self._move_step(self.arrivals.settle, request.handoff.id)

    async def _move_step(
        self, step: Callable[[_Request], Coroutine[Any, Any, _Answer]], request: _Request
    ) -> _Answer:
        """A step of a move is not left half done because its caller has gone."""
        await self.monitor.ready()
        return await self.shielded("a step of a move", step(request))
