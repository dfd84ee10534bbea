"""The durable queue: it starts an assignment once a slot is free and its needs have completed here.

- Starting an assignment and taking it back are one compare-and-swap: each runs under one lock, from the state
  in memory to its row on disk, and only one of them can find it queued.
- An id that has ended or was revoked is remembered, so a late or repeated hand-over runs nothing.
- An assignment whose need will not complete here is returned, along with all of its dependants.
"""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Sequence

from orca_machine.daemon.service import Changes, Tasks
from orca_proto import task_states
from orca_proto.request_ids import REMEMBERED_SECONDS
from orca_proto.slots import holds_slot
from orca_proto.task_states import CANCELLED, COMPLETED, DISPATCHED, PENDING, READY
from orca_proto.v1 import plans_pb2 as api
from orca_proto.v1.model_pb2 import JobRecord
from orca_proto.v1.plans_pb2 import Assignment, PlanSpec, TaskEvent
from orca_relay.alerts import triggers
from orca_relay.alerts.triggers import Raised
from orca_relay.store.store import Statement, Store, upsert
from orca_relay.tasks.event_outbox import EventOutbox
from orca_relay.tasks.plan_tallies import PlanTallies
from orca_relay.tasks.queued_task import QueuedTask, tombstone

_TIDY_SECONDS = 3600.0
_FINAL_STATES = {
    TaskEvent.COMPLETED: COMPLETED,
    TaskEvent.FAILED: task_states.FAILED,
    TaskEvent.CONFLICT: task_states.BLOCKED,
    TaskEvent.RETURNED: CANCELLED,
}

Run = Callable[[QueuedTask], Awaitable[TaskEvent]]


class Queue:
    def __init__(
        self, store: Store, outbox: EventOutbox, tallies: PlanTallies, tasks: Tasks, run: Run
    ) -> None:
        self._store = store
        self._outbox = outbox
        self._tallies = tallies
        self._tasks = tasks
        self._run = run
        self._queued: dict[str, QueuedTask] = {}
        self._ready: dict[str, QueuedTask] = {}
        self._running: set[QueuedTask] = set()
        self._slots: dict[str, int] = {}
        # The jobs that hold a slot without belonging to a task.
        self._other_jobs: set[str] = set()
        self._lock = asyncio.Lock()
        self._changes = Changes()

    def find(self, controller: str, assignment_id: str) -> QueuedTask | None:
        queued = self._queued.get(assignment_id)
        return queued if queued and queued.controller == controller else None

    def running(self) -> set[str]:
        """The tasks' names."""
        return {queued.name for queued in self._running}

    async def load(self, held: str) -> None:
        """`held` is why all that was left in the queue has to wait for a person, if it has to."""
        self._slots = dict(await self._store.read("SELECT controller, slots FROM queues"))
        await self._tallies.load()
        rows = await self._store.read("SELECT key, spec FROM plans")
        plans = {key: PlanSpec.FromString(spec) for key, spec in rows}
        query = "SELECT controller, plan, record FROM orders WHERE plan IS NOT NULL ORDER BY rowid"
        for controller, key, stored in await self._store.read(query):
            self._add(QueuedTask(controller, key, plans[key], Assignment.FromString(stored)))
        if held:
            await self._hold(list(self._queued.values()), held)
        for queued in self._queued.values():
            if queued.assignment.state == DISPATCHED:
                queued.adopted = queued.job_id
                self._launch(queued)

    async def release(self) -> int:
        """Lets the tasks that are held go on. Returns how many they are."""
        async with self._lock:
            held = [queued for queued in self._queued.values() if queued.assignment.held]
            await self._hold(held, "")
        return len(held)

    async def _hold(self, tasks: list[QueuedTask], reason: str) -> None:
        for queued in tasks:
            queued.assignment.held = reason
        await self._store.write(*(queued.row() for queued in tasks))
        for queued in tasks:
            queued.changes.announce()

    def job_changed(self, job_id: str, record: JobRecord | None) -> None:
        if record and holds_slot(record) and not record.task:
            self._other_jobs.add(job_id)
        elif job_id in self._other_jobs:
            self._other_jobs.remove(job_id)
            self._changes.announce()

    async def take(self, request: api.HandOverRequest) -> None:
        controller = request.controller
        async with self._lock:
            ids = [assignment.id for assignment in request.assignments]
            ids += [need for assignment in request.assignments for need in _open_needs(assignment)]
            ended = await self._ended(ids)
            statements = [upsert("queues", controller=controller, slots=request.slots)]
            taken: dict[str, QueuedTask] = {}
            returned = []
            for assignment in request.assignments:
                if assignment.id in self._queued or assignment.id in ended:
                    continue
                queued = QueuedTask(controller, request.key, request.plan, assignment)
                for need in _open_needs(assignment):
                    if need in ended and ended[need].state == COMPLETED:
                        _fulfil(assignment, ended[need])
                if all(need in self._queued or need in taken for need in _open_needs(assignment)):
                    assignment.state = _readiness(assignment)
                    taken[assignment.id] = queued
                    statements.append(queued.row())
                else:
                    returned.append(queued.event(TaskEvent.RETURNED))
                    statements.append(tombstone(controller, assignment.id))
            if taken:
                statements.append(upsert("plans", key=request.key, spec=request.plan.SerializeToString()))
            statements += self._tallies.take(request, has_tasks=bool(taken))
            await self._outbox.post(controller, returned, *statements)
            self._slots[controller] = request.slots
            for queued in taken.values():
                self._add(queued)
        self._changes.announce()

    async def revoke(self, request: api.RevokeRequest) -> None:
        controller = request.controller
        async with self._lock:
            for assignment_id, revocation in request.assignments.items():
                queued = self.find(controller, assignment_id)
                if queued and queued.assignment.state != DISPATCHED:
                    await self._end(queued, queued.event(TaskEvent.RETURNED))
                elif queued and revocation > max(api.REVOCATION_QUEUED, queued.assignment.revocation):
                    queued.assignment.revocation = revocation
                    await self._store.write(queued.row())
                    queued.changes.announce()
                elif assignment_id not in self._queued and not await self._ended([assignment_id]):
                    returned = TaskEvent(assignment=assignment_id, kind=TaskEvent.RETURNED)
                    await self._outbox.post(controller, [returned], tombstone(controller, assignment_id))

    async def work(self) -> None:
        while True:
            await self._changes.until(self._next)
            async with self._lock:
                if queued := self._next():
                    queued.move(DISPATCHED)
                    queued.assignment.number += 1
                    del self._ready[queued.assignment.id]
                    await self._post(queued.controller, [queued.event(TaskEvent.STARTED)], [queued.row()])
                    self._launch(queued)

    async def tidy(self) -> None:
        unused = "DELETE FROM plans WHERE key NOT IN (SELECT plan FROM orders WHERE plan IS NOT NULL)"
        while True:
            long_ago = time.time() - 2 * REMEMBERED_SECONDS
            await self._store.write(
                ("DELETE FROM orders WHERE plan IS NULL AND at < ?", [long_ago]), (unused, [])
            )
            await asyncio.sleep(_TIDY_SECONDS)

    def _next(self) -> QueuedTask | None:
        used = len(self._running) + len(self._other_jobs)
        if used >= max(self._slots.values(), default=0):
            return None
        busy = set().union(*(queued.serial_groups for queued in self._running))
        fitting = (queued for queued in self._ready.values() if used < self._slots[queued.controller])
        return next((queued for queued in fitting if not queued.serial_groups & busy), None)

    def _add(self, queued: QueuedTask) -> None:
        self._queued[queued.assignment.id] = queued
        self._tallies.add(queued)
        for need in _open_needs(queued.assignment):
            self._queued[need].dependants.append(queued)
        if queued.assignment.state == READY:
            self._ready[queued.assignment.id] = queued

    def _launch(self, queued: QueuedTask) -> None:
        async def run() -> None:
            event = await self._tasks.keep_trying(f"the task {queued.name}", lambda: self._run(queued))
            async with self._lock:
                await self._end(queued, event)

        self._running.add(queued)
        self._tasks.start(f"the task {queued.name}", run())

    async def _end(self, queued: QueuedTask, event: TaskEvent) -> None:
        queued.move(_FINAL_STATES[event.kind])
        events, statements, gone = [event], [queued.ended_row()], [queued]
        for each in gone:  # the list grows as dependants are cancelled
            del self._queued[each.assignment.id]
            self._ready.pop(each.assignment.id, None)
            for dependant in (other for other in each.dependants if other.assignment.state == PENDING):
                if each.assignment.state == COMPLETED:
                    _fulfil(dependant.assignment, each.assignment)
                    if _readiness(dependant.assignment) == READY:
                        dependant.move(READY)
                        self._ready[dependant.assignment.id] = dependant
                    statements.append(dependant.row())
                else:
                    dependant.move(CANCELLED)
                    gone.append(dependant)
                    events.append(dependant.event(TaskEvent.RETURNED))
                    statements.append(dependant.ended_row())
        tally_row, alerts = self._tallies.end(gone, event)
        alerts = triggers.of_task(queued.name, event) + alerts
        await self._post(queued.controller, events, [*statements, tally_row], alerts)
        self._running.discard(queued)
        self._changes.announce()

    async def _post(
        self,
        controller: str,
        events: list[TaskEvent],
        statements: list[Statement],
        alerts: Sequence[Raised] = (),
    ) -> None:
        """Stores a step that has already been taken in memory, so a full disk is waited out."""
        await self._tasks.keep_trying(
            "storing the queue", lambda: self._outbox.post(controller, events, *statements, alerts=alerts)
        )

    async def _ended(self, ids: list[str]) -> dict[str, Assignment]:
        query = "SELECT id, record FROM orders WHERE plan IS NULL AND id IN (SELECT value FROM json_each(?))"
        rows = await self._store.read(query, json.dumps(ids))
        return {key: Assignment.FromString(stored) for key, stored in rows}


def _open_needs(assignment: Assignment) -> list[str]:
    """The ids of the assignments that it still waits for."""
    return [need.assignment for need in assignment.needs if need.assignment]


def _fulfil(assignment: Assignment, completed: Assignment) -> None:
    for need in assignment.needs:
        if need.assignment == completed.id:
            need.assignment, need.commit, need.summary = "", completed.result.commit, completed.summary


def _readiness(assignment: Assignment) -> task_states.State:
    return PENDING if _open_needs(assignment) else READY
