"""The RelayQueue service: the tasks of plans, and the sockets on which jobs reach the controller."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

from orca_machine.daemon import service
from orca_proto import names, rpc
from orca_proto.errors import Code, FleetError
from orca_proto.v1 import plans_pb2 as api
from orca_proto.v1.model_pb2 import Empty
from orca_relay.api.base import Servicer, over_link
from orca_relay.link.links import Call
from orca_relay.tasks.control_sockets import ControlSockets
from orca_relay.tasks.event_outbox import EventOutbox
from orca_relay.tasks.queue import Queue
from orca_relay.tasks.results import TaskResults
from orca_relay.tasks.runner import Runner


@dataclass
class QueueServicer(Servicer):
    queue: Queue
    outbox: EventOutbox
    runner: Runner
    results: TaskResults
    control_sockets: ControlSockets

    @over_link
    async def HandOver(self, request: api.HandOverRequest, call: Call) -> Empty:
        if not all(names.is_job_id(assignment.id) for assignment in request.assignments):
            raise FleetError(Code.BAD_INPUT, "an assignment has an invalid id")
        await self.results.check_code(request)
        await self.shielded("taking assignments", self.queue.take(request))
        return Empty()

    @over_link
    async def Revoke(self, request: api.RevokeRequest, call: Call) -> Empty:
        await self.shielded("revoking assignments", self.queue.revoke(request))
        return Empty()

    @over_link
    async def Drain(self, acks: AsyncIterator[api.TaskEventAck], call: Call) -> None:
        first = await rpc.first(acks)
        newest, acknowledged = first.sequence, asyncio.Event()

        async def send() -> None:
            async for events in self.outbox.follow(first.controller, first.sequence):
                await call.write_bulk(events)

        async def listen() -> None:
            nonlocal newest
            async for ack in acks:
                newest = ack.sequence
                acknowledged.set()

        async def clear() -> None:
            """Clears up to the newest acknowledgement. Taking them one by one would fall behind the tasks."""
            while True:
                acknowledged.clear()
                clearing = self.outbox.acknowledge(first.controller, newest, self.results.tidy)
                await self.shielded("clearing task events", clearing)
                await acknowledged.wait()

        await service.race(send(), listen(), clear())

    @over_link
    async def PassReply(self, request: api.WorkerReply, call: Call) -> Empty:
        queued = self.queue.find(request.controller, request.assignment)
        if queued is None:
            raise FleetError(Code.NOT_ASKED, "that task has ended")
        await self.shielded("replying", self.runner.reply(queued, request))
        return Empty()

    @over_link
    async def Carry(self, frames: AsyncIterator[api.ControlFrame], call: Call) -> None:
        await self.control_sockets.proxy((await rpc.first(frames)).job, frames, call)
