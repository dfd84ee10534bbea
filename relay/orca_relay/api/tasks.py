"""The RelayQueue service. It only translates."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

from orca_machine.daemon import service
from orca_proto import names, rpc
from orca_proto.errors import Code, FleetError
from orca_proto.rpc import Context, served
from orca_proto.v1 import plans_pb2 as api
from orca_proto.v1.model_pb2 import Empty
from orca_proto.v1.plans_pb2_grpc import add_RelayQueueServicer_to_server
from orca_relay.alerts.alerts import Alerts
from orca_relay.launch.launcher import Launcher
from orca_relay.launch.starting import Starter
from orca_relay.link.feed import Feed
from orca_relay.parts import Parts
from orca_relay.tasks.controller_socket import ControlSockets
from orca_relay.tasks.event_outbox import EventOutbox
from orca_relay.tasks.queue import Queue
from orca_relay.tasks.results import TaskResults
from orca_relay.tasks.running import Runner
from orca_relay.worktrees.upkeep import Upkeep


async def mount(
    server: rpc.Server, parts: Parts, feed: Feed, starter: Starter, launcher: Launcher, alerts: Alerts
) -> None:
    outbox = EventOutbox(parts.store, alerts)
    runner = Runner(parts, outbox, starter, launcher, Upkeep(parts.worktrees, parts.jobs), TaskResults(parts))
    queue = Queue(parts.store, outbox, parts.tasks, runner.run)
    feed.subscribe(queue.job_changed, archived=False)
    await queue.load()
    parts.tasks.start("the queue", queue.work())
    parts.tasks.retry("tidying the queue", queue.tidy)
    rpc.mount(
        add_RelayQueueServicer_to_server,
        _Servicer(parts, queue, outbox, runner, ControlSockets(parts)),
        server,
    )


@dataclass
class _Servicer:
    parts: Parts
    queue: Queue
    outbox: EventOutbox
    runner: Runner
    control_sockets: ControlSockets

    @served
    async def HandOver(self, request: api.HandOverRequest, context: Context) -> Empty:
        with self.parts.links.of(context):
            if not all(names.is_job_id(assignment.id) for assignment in request.assignments):
                raise FleetError(Code.BAD_INPUT, "an assignment has an id that no assignment can have")
            code = request.plan.code
            commits = {assignment.task.base or code.commit for assignment in request.assignments}
            commits |= {need.commit for assignment in request.assignments for need in assignment.needs}
            for commit in commits - {""}:
                await self.parts.worktrees.check_code(code.project, commit, code.submodules, code.settings)
            await asyncio.shield(self.parts.tasks.shared("taking assignments", self.queue.take(request)))
            return Empty()

    @served
    async def Revoke(self, request: api.RevokeRequest, context: Context) -> Empty:
        with self.parts.links.of(context):
            await asyncio.shield(self.parts.tasks.shared("revoking assignments", self.queue.revoke(request)))
            return Empty()

    @served
    async def Drain(self, acks: AsyncIterator[api.TaskEventAck], context: Context) -> None:
        with self.parts.links.of(context) as link:
            first = await rpc.first(acks)
            newest, acknowledged = first.sequence, asyncio.Event()

            async def send() -> None:
                async for events in self.outbox.follow(first.controller, first.sequence):
                    await link.credit.spend(events.ByteSize())
                    await context.write(events)

            async def listen() -> None:
                nonlocal newest
                async for ack in acks:
                    newest = ack.sequence
                    acknowledged.set()

            async def clear() -> None:
                """Up to the newest acknowledgement: one at a time, tidying falls behind the tasks."""
                while True:
                    acknowledged.clear()
                    clearing = self.outbox.acknowledge(first.controller, newest, self.runner.results.tidy)
                    await asyncio.shield(self.parts.tasks.shared("clearing event", clearing))
                    await acknowledged.wait()

            await service.race(send(), listen(), clear())

    @served
    async def PassReply(self, request: api.WorkerReply, context: Context) -> Empty:
        with self.parts.links.of(context):
            queued = self.queue.find(request.controller, request.assignment)
            if queued is None:
                raise FleetError(Code.NOT_ASKED, "that task has ended")
            await asyncio.shield(self.parts.tasks.shared("replying", self.runner.reply(queued, request)))
            return Empty()

    @served
    async def Carry(self, frames: AsyncIterator[api.ControlFrame], context: Context) -> None:
        with self.parts.links.of(context) as link:
            job = self.parts.jobs.get((await rpc.first(frames)).job)
            await self.control_sockets.proxy(job, frames, context.write, link.credit)
