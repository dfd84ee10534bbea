"""The durable queue: it starts an order once a slot is free and its needs have completed here.

- Starting an order and taking it back are one compare-and-swap: each runs under one lock, from the state in
  memory to its row on disk, and only one of them can find it queued.
- An id that has ended or was revoked is remembered, so a late or repeated hand-over runs nothing.
- An order whose need will not complete here is returned, with all that needs it in turn.
"""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable

from orca_machine.daemon.service import Changes, Tasks
from orca_proto import task_states
from orca_proto.request_ids import REMEMBERED_SECONDS
from orca_proto.slots import holds_slot
from orca_proto.task_states import CANCELLED, COMPLETED, DISPATCHED, PENDING, READY
from orca_proto.v1.plans_pb2 import RECALL_QUEUED, Handover, Mail, Order, PlanSpec, Revocation
from orca_proto.v1.relay_pb2 import FromRelay
from orca_relay.store.store import Statement, Store, upsert
from orca_relay.tasks.mailbox import Mailbox
from orca_relay.tasks.orders import Held, tombstone

_TIDY_SECONDS = 3600.0

Run = Callable[[Held], Awaitable[Mail]]


class Queue:
    def __init__(self, store: Store, mailbox: Mailbox, tasks: Tasks, run: Run) -> None:
        self._store = store
        self._mailbox = mailbox
        self._tasks = tasks
        self._run = run
        self._held: dict[str, Held] = {}
        self._ready: dict[str, Held] = {}
        self._running: set[Held] = set()
        self._slots: dict[str, int] = {}
        # Jobs that hold a slot and are no task's.
        self._others: set[str] = set()
        self._lock = asyncio.Lock()
        self._changes = Changes()

    def find(self, controller: str, order_id: str) -> Held | None:
        held = self._held.get(order_id)
        return held if held and held.controller == controller else None

    async def load(self) -> None:
        self._slots = dict(await self._store.read("SELECT controller, slots FROM queues"))
        plans = {
            key: PlanSpec.FromString(spec)
            for key, spec in await self._store.read("SELECT key, spec FROM plans")
        }
        query = "SELECT controller, plan, record FROM orders WHERE plan IS NOT NULL ORDER BY rowid"
        for controller, key, stored in await self._store.read(query):
            self._hold(Held(controller, key, plans[key], Order.FromString(stored)))
        for held in self._held.values():
            if held.order.state == DISPATCHED:
                held.adopted = held.job_id
                self._launch(held)

    def job_changed(self, message: FromRelay) -> None:
        mutation = message.mutation
        for record in [*message.snapshot.jobs, mutation.job_changed]:
            if record.id and holds_slot(record) and not record.task:
                self._others.add(record.id)
            elif (gone := record.id or mutation.job_removed) in self._others:
                self._others.remove(gone)
                self._changes.announce()

    async def take(self, handover: Handover) -> None:
        controller = handover.controller
        async with self._lock:
            ids = [order.id for order in handover.orders]
            needed = [need.order for order in handover.orders for need in order.needs if need.order]
            ended = await self._ended([*ids, *needed])
            statements = [upsert("queues", controller=controller, slots=handover.slots)]
            taken: dict[str, Held] = {}
            returned = []
            for order in handover.orders:
                if order.id in self._held or order.id in ended:
                    continue
                held = Held(controller, handover.key, handover.plan, order)
                for need in order.needs:
                    if need.order in ended and ended[need.order].state == COMPLETED:
                        _fulfil(order, need.order, ended[need.order])
                if all(
                    not need.order or need.order in self._held or need.order in taken for need in order.needs
                ):
                    order.state = _readiness(order)
                    taken[order.id] = held
                    statements.append(held.saved())
                else:
                    returned.append(held.mail(Mail.RETURNED))
                    statements.append(tombstone(controller, order.id))
            if taken:
                statements.append(upsert("plans", key=handover.key, spec=handover.plan.SerializeToString()))
            await self._mailbox.post(controller, returned, *statements)
            self._slots[controller] = handover.slots
            for held in taken.values():
                self._hold(held)
        self._changes.announce()

    async def revoke(self, revocation: Revocation) -> None:
        controller = revocation.controller
        async with self._lock:
            for order_id, recall in revocation.orders.items():
                held = self.find(controller, order_id)
                if held and held.order.state != DISPATCHED:
                    await self._end(held, held.mail(Mail.RETURNED))
                elif held and recall > max(RECALL_QUEUED, held.order.recall):
                    held.order.recall = recall
                    await self._store.write(held.saved())
                    held.changes.announce()
                elif order_id not in self._held and order_id not in await self._ended([order_id]):
                    returned = Mail(order=order_id, kind=Mail.RETURNED)
                    await self._mailbox.post(controller, [returned], tombstone(controller, order_id))

    async def work(self) -> None:
        while True:
            await self._changes.until(self._next)
            async with self._lock:
                if held := self._next():
                    held.move(DISPATCHED)
                    held.order.number += 1
                    del self._ready[held.order.id]
                    await self._insist(held.controller, [held.mail(Mail.STARTED)], [held.saved()])
                    self._launch(held)

    async def tidy(self) -> None:
        unused = "DELETE FROM plans WHERE key NOT IN (SELECT plan FROM orders WHERE plan IS NOT NULL)"
        while True:
            long_ago = time.time() - 2 * REMEMBERED_SECONDS
            await self._store.write(
                ("DELETE FROM orders WHERE plan IS NULL AND at < ?", [long_ago]), (unused, [])
            )
            await asyncio.sleep(_TIDY_SECONDS)

    def _next(self) -> Held | None:
        used = len(self._running) + len(self._others)
        if used >= max(self._slots.values(), default=0):
            return None
        busy = set().union(*(held.lanes for held in self._running))
        fitting = (held for held in self._ready.values() if used < self._slots[held.controller])
        return next((held for held in fitting if not held.lanes & busy), None)

    def _hold(self, held: Held) -> None:
        self._held[held.order.id] = held
        for need in held.order.needs:
            if need.order:
                self._held[need.order].dependants.append(held)
        if held.order.state == READY:
            self._ready[held.order.id] = held

    def _launch(self, held: Held) -> None:
        async def run() -> None:
            mail = await self._tasks.keep_trying(f"the task {held.name}", lambda: self._run(held))
            async with self._lock:
                await self._end(held, mail)

        self._running.add(held)
        self._tasks.start(f"the task {held.name}", run())

    async def _end(self, held: Held, mail: Mail) -> None:
        outcomes = {
            Mail.COMPLETED: COMPLETED,
            Mail.FAILED: task_states.FAILED,
            Mail.CONFLICT: task_states.BLOCKED,
        }
        held.move(outcomes.get(mail.kind, CANCELLED))
        mails, statements, gone = [mail], [held.ended()], [held]
        for each in gone:
            del self._held[each.order.id]
            self._ready.pop(each.order.id, None)
            for dependant in (other for other in each.dependants if other.order.state == PENDING):
                if each.order.state == COMPLETED:
                    _fulfil(dependant.order, each.order.id, each.order)
                    if _readiness(dependant.order) == READY:
                        dependant.move(READY)
                        self._ready[dependant.order.id] = dependant
                    statements.append(dependant.saved())
                else:
                    dependant.move(CANCELLED)
                    gone.append(dependant)
                    mails.append(dependant.mail(Mail.RETURNED))
                    statements.append(dependant.ended())
        await self._insist(held.controller, mails, statements, held.name)
        self._running.discard(held)
        self._changes.announce()

    async def _insist(
        self, controller: str, mails: list[Mail], statements: list[Statement], task: str = ""
    ) -> None:
        """For a step that has been taken in memory, and so must not be lost to a full disk."""
        await self._tasks.keep_trying(
            "storing the queue", lambda: self._mailbox.post(controller, mails, *statements, task=task)
        )

    async def _ended(self, ids: list[str]) -> dict[str, Order]:
        query = "SELECT id, record FROM orders WHERE plan IS NULL AND id IN (SELECT value FROM json_each(?))"
        return {
            key: Order.FromString(stored) for key, stored in await self._store.read(query, json.dumps(ids))
        }


def _fulfil(order: Order, need_id: str, completed: Order) -> None:
    for need in order.needs:
        if need.order == need_id:
            need.order, need.commit, need.summary = "", completed.result.commit, completed.summary


def _readiness(order: Order) -> task_states.State:
    return task_states.readiness(
        (PENDING if need.order else COMPLETED for need in order.needs), gate_shut=False
    )
