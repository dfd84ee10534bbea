"""The traffic with one host's queue over one session: orders and recalls out, mail in.

An order is on our disk before it is sent, and mail is acknowledged only after its effect is. Both ends drop
repeats, so after any break the next session simply sends again what has not been confirmed.
"""

import asyncio
import logging
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from orca_controller.hosts.host import Host
from orca_controller.hosts.session import Session
from orca_controller.parts import Parts
from orca_controller.plans import mail as mails
from orca_controller.plans.collecting import Collector
from orca_controller.plans.model import Plan, Task
from orca_controller.plans.plan_store import Book
from orca_controller.repos import git_transfer
from orca_machine.daemon import service
from orca_machine.git import packs, repository_settings, submodule_pins
from orca_machine.git.run import Git
from orca_proto import rpc
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.names import LOCAL
from orca_proto.task_states import COMPLETED, FAILED, READY
from orca_proto.v1.plans_pb2 import Handover, Mail, MailAck, Mails, Need, Order, PlanSpec, Revocation
from orca_proto.v1.plans_pb2_grpc import RelayQueueStub
from orca_proto.v1.workspace_pb2 import NewWorktree, Project, Submodule

log = logging.getLogger(__name__)

# Of one hand-over. The first tasks start while the rest are on their way.
_BATCH_ORDERS, _BATCH_BYTES = 1000, 1 << 20
_MAILS_AT_ONCE = 100


def order_of(task: Task) -> Order:
    record = task.record
    order = Order(
        id=record.placed.order,
        task=task.spec,
        lane=record.placed.lane,
        number=record.number,
        failures=record.failures,
        last_failure=record.last_failure,
    )
    order.task.base = task.base
    intent = order.task.intent
    if task.host == LOCAL and intent.HasField("folder") and not intent.folder.startswith(b"~"):
        intent.folder = os.path.join(task.plan.spec.caller_folder, intent.folder)
    for need in task.needs:
        if need.state == COMPLETED:
            order.needs.append(
                Need(task=need.spec.id, commit=need.record.commit, summary=need.record.summary)
            )
        else:  # an id that the host lacks makes it return this order
            order.needs.append(Need(task=need.spec.id, order=need.record.placed.order or "none"))
    return order


async def _piled_up(arrived: asyncio.Queue[Mails]) -> Mails:
    """A fetch costs much the same for one result as for fifty, so the further behind, the more at once."""
    batch = await arrived.get()
    while not arrived.empty() and len(batch.mails) < _MAILS_AT_ONCE:
        batch.MergeFrom(arrived.get_nowait())
    return batch


class Exchange:
    def __init__(self, parts: Parts, book: Book, host: Host, session: Session) -> None:
        self.session = session
        # All the mail that was waiting has been read.
        self.caught_up = False
        self._parts = parts
        self._book = book
        self._host = host
        self._stub = RelayQueueStub(session.channel)
        self._collector = Collector(parts.repositories, session)
        self._controller = parts.store.controller_id
        self._slots = host.slots
        self._recalled: dict[str, int] = {}
        self._due = asyncio.Event()

    def wake(self, *, is_owed: bool) -> None:
        """Finding what is owed takes a look at every order, which the scheduler does once for all hosts."""
        if is_owed or self._slots != self._host.slots:
            self._due.set()

    async def run(self) -> None:
        await service.race(self._drain(), self._supply(), self.session.ended())

    async def _supply(self) -> None:
        first = True
        while True:
            self._due.clear()
            await self._recall()
            while batch := list(self._unsent()):
                await self._hand_over(batch)
                await self._recall()
            if first or self._slots != self._host.slots:
                first, self._slots = False, self._host.slots
                with self.session.calling():
                    handover = Handover(controller=self._controller, slots=self._slots)
                    await self._stub.HandOver(handover, metadata=self.session.metadata)
            await self._due.wait()

    def _unsent(self) -> Iterator[tuple[Task, Order]]:
        """Of one plan, in the order in which they were placed."""
        plan, count, size = None, 0, 0
        for order_id, task in self._book.orders.items():
            placed = task.record.placed
            if (
                placed.confirmed
                or placed.recall
                or (placed.order, placed.host) != (order_id, self._host.name)
            ):
                continue
            if task.plan is (plan := plan or task.plan):
                yield task, (order := order_of(task))
                count, size = count + 1, size + order.ByteSize()
            if count == _BATCH_ORDERS or size > _BATCH_BYTES:
                return

    async def _hand_over(self, batch: list[tuple[Task, Order]]) -> None:
        plan, spec = batch[0][0].plan, batch[0][0].plan.spec
        bare = PlanSpec(name=spec.name, code=spec.code, rows=spec.rows, env=spec.env, owner=spec.owner)
        orders = [order for _, order in batch]
        handover = Handover(
            controller=self._controller, slots=self._host.slots, plan=bare, key=plan.key, orders=orders
        )
        await self._book.commit()
        try:
            await self._send(
                handover, {need.record.commit for task, _ in batch for need in task.needs if self._ran(need)}
            )
        except FleetError as error:
            if error.code in NO_ANSWER:
                raise
            return self._refused(batch, error)
        for task, order in batch:
            if task.record.placed.order == order.id:
                task.record.placed.confirmed = True
                task.touch()
        return None

    def _refused(self, batch: list[tuple[Task, Order]], error: FleetError) -> None:
        """The host stored none of them."""
        for task, order in batch:
            if task.record.placed.order == order.id and not task.record.placed.confirmed:
                del self._book.orders[order.id]
                task.record.ClearField("placed")
                task.touch()
                if task.state == READY:
                    task.move(FAILED, f"it could not be handed over: {error.message}")

    def _ran(self, task: Task) -> bool:
        return bool(task.dispatches) and task.dispatches[-1].host == self._host.name

    async def _send(self, handover: Handover, made_there: set[str]) -> None:
        session, code = self.session, handover.plan.code
        commits = {order.task.base for order in handover.orders} - {""}
        results = {need.commit for order in handover.orders for need in order.needs} - {""}
        # A result from another host is nearly always new to this one, and a base nearly never.
        wanted = await self._with_submodules(code, results - made_there)
        # Such a base may pin a submodule elsewhere than the plan's does.
        wanted += await self._with_submodules(code, commits - {code.commit} if code.submodules else set())
        for last in (False, True):
            await git_transfer.send(self._parts.repositories, session, wanted, log.debug)
            await session.credit.spend(handover.ByteSize())
            try:
                with session.calling():
                    await self._stub.HandOver(handover, metadata=session.metadata)
                return
            except FleetError as error:
                if last or error.code != Code.CODE_MISSING:
                    raise
            wanted = git_transfer.parts_of(code) + await self._with_submodules(
                code, commits | made_there - {""}
            )
            await self._name_settings_sent(code)

    async def _with_submodules(self, code: NewWorktree, commits: set[str]) -> list[git_transfer.Part]:
        parts = []
        for commit in commits:
            pinned = await submodule_pins.at(code, commit, self._repository)
            parts += [git_transfer.Part(code.project, commit), *git_transfer.submodule_parts(pinned)]
        return parts

    async def _name_settings_sent(self, code: NewWorktree) -> None:
        """Those that the plan names may have given way to newer ones, which are sent in their place."""
        parts: list[NewWorktree | Submodule] = [code, *code.submodules]
        for each in (part for part in parts if part.settings):
            stored = repository_settings.load(await self._repository(each.project), each.settings)
            each.settings = repository_settings.name_of(stored)

    async def _repository(self, project: Project) -> Git:
        return packs.repository(self._parts.repositories, project)

    async def _recall(self) -> None:
        wanted = {
            placed.order: placed.recall
            for task in self._book.orders.values()
            for placed in (task.record.placed, *task.record.given_up)
            if placed.recall and placed.host == self._host.name
        }
        if fresh := {
            order: recall for order, recall in wanted.items() if self._recalled.get(order) != recall
        }:
            await self._book.commit()
            with self.session.calling():
                await self._stub.Revoke(
                    Revocation(controller=self._controller, orders=fresh), metadata=self.session.metadata
                )
        self._recalled = dict(wanted)

    async def _drain(self) -> None:
        book, relay = self._book, self.session.welcome.relay_id
        arrived: asyncio.Queue[Mails] = asyncio.Queue(_MAILS_AT_ONCE)

        async def receive() -> None:
            async for batch in call:
                await arrived.put(batch)

        async def apply() -> None:
            while True:
                batch = await _piled_up(arrived)
                await self._collect(batch.mails)
                for mail in batch.mails:
                    mail.at = self._host.clock.ours(mail.at, time.time()) or time.time()
                    mails.apply(book, self._host.name, mail)
                    book.note_cursor(relay, mail.sequence)
                if batch.last and not self.caught_up:
                    self.caught_up = True
                    book.changes.announce()
                if batch.mails:
                    await book.commit()
                    await rpc.write(call, MailAck(sequence=book.cursors.get(relay, 0)))

        await book.commit()
        with self.session.calling():
            call = self._stub.Drain(metadata=self.session.metadata)
            try:
                await rpc.write(
                    call, MailAck(controller=self._controller, sequence=book.cursors.get(relay, 0))
                )
                await service.race(receive(), apply())
            finally:
                call.cancel()

    async def _collect(self, batch: Sequence[Mail]) -> None:
        by_plan: defaultdict[Plan, dict[str, Mail]] = defaultdict(dict)
        for mail in batch:
            found = mails.addressee(self._book, self._host.name, mail)
            if found and mail.kind == Mail.COMPLETED and mail.result.commit:
                mail.result.base = found[0].base
                by_plan[found[0].plan].setdefault(mail.order, mail)  # only an order's first ending counts
        for plan, completed in by_plan.items():
            try:
                await self._collector.collect(plan, list(completed.values()))
            except FleetError as error:
                if error.code == Code.NO_SPACE:  # the mail comes again, until there is room
                    mails.hold(self._book, self._host.name, completed.values())
                    await self._book.commit()
                raise
