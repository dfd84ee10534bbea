"""The traffic with one host's queue over one session: assignments and revocations out, events in.

An assignment is on our disk before it is sent, and an event is acknowledged only after its effect is.
Both ends drop repeats, so after any break the next session simply sends again what has not been confirmed.
"""

import asyncio
import logging
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orca_controller.hosts.host import Host
from orca_controller.hosts.session import Session
from orca_controller.plans import resolvers, task_events
from orca_controller.plans.collecting import Collector
from orca_controller.plans.model import Plan, Task
from orca_controller.plans.plan_store import PlanStore
from orca_controller.repos.repositories import (
    Commit,
    Repositories,
    commits_in,
    retry_with_code,
    submodule_commits,
)
from orca_machine.daemon import service
from orca_machine.git import repository_settings
from orca_proto import rpc
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.names import LOCAL
from orca_proto.task_states import COMPLETED, FAILED, READY
from orca_proto.v1.plans_pb2 import (
    Assignment,
    HandOverRequest,
    PlanSpec,
    Revocation,
    RevokeRequest,
    TaskEvent,
    TaskEventAck,
    TaskEvents,
)
from orca_proto.v1.workspace_pb2 import NewWorktree, Submodule

log = logging.getLogger(__name__)

# Of one hand-over. The first tasks start while the rest are on their way.
_BATCH_ASSIGNMENTS, _BATCH_BYTES = 1000, 1 << 20
_EVENTS_AT_ONCE = 100


def assignment_of(task: Task) -> Assignment:
    record = task.record
    assignment = Assignment(
        id=record.placed.assignment,
        task=task.spec,
        serial_group=record.placed.serial_group,
        number=record.number,
        failures=record.failures,
        last_failure=record.last_failure,
    )
    assignment.task.base = task.base
    if record.keeps_work:  # an attempt's worktree has the id of its job
        assignment.task.keep_work = True
        assignment.earlier_worktrees.extend(each.job_id for each in reversed(task.dispatches))
    if record.resolves and (resolver := resolvers.choose(task.spec, (need.spec for need in task.needs))):
        assignment.task.resolve = True
        assignment.task.resolver.CopyFrom(resolver)
    intent = assignment.task.intent
    if task.host == LOCAL and intent.HasField("folder") and not intent.folder.startswith(b"~"):
        intent.folder = os.path.join(task.plan.spec.caller_folder, intent.folder)
    for need in task.needs:
        if need.state == COMPLETED:
            assignment.needs.add(task=need.spec.id, commit=need.record.commit, summary=need.record.summary)
        else:  # an id that the host lacks makes it return this assignment
            assignment.needs.add(task=need.spec.id, assignment=need.record.placed.assignment or "none")
    return assignment


async def _next_batch(arrived: asyncio.Queue[TaskEvents]) -> TaskEvents:
    """A fetch costs much the same for one result as for fifty, so the further behind, the more at once."""
    batch = await arrived.get()
    while not arrived.empty() and len(batch.events) < _EVENTS_AT_ONCE:
        batch.MergeFrom(arrived.get_nowait())
    return batch


@dataclass
class QueueSync:
    plan_store: PlanStore
    repositories: Repositories
    controller: str
    host: Host
    session: Session

    def __post_init__(self) -> None:
        # All events that were waiting have been read.
        self.caught_up = False
        self._collector = Collector(self.repositories, self.session)
        self._slots = self.host.slots
        self._sizes: dict[str, int] = {}
        self._has_plan_grown = False
        self._revoked: dict[str, Revocation.ValueType] = {}
        self._due = asyncio.Event()

    def wake(self, sizes: dict[str, int], *, has_unsent: bool) -> None:
        """Finding what is unsent means reading every assignment, so the scheduler does it for all hosts.

        `sizes` has the number of tasks of each open plan, by its key.
        """
        self._has_plan_grown |= any(size > self._sizes.get(key, size) for key, size in sizes.items())
        self._sizes = sizes
        if has_unsent or self._has_plan_grown or self._slots != self.host.slots:
            self._due.set()

    async def run(self) -> None:
        await service.race(self._receive_events(), self._send_assignments(), self.session.ended())

    async def _send_assignments(self) -> None:
        first = True
        while True:
            self._due.clear()
            await self._revoke()
            while batch := list(self._unsent()):
                await self._hand_over(batch)
                await self._revoke()
            if first or self._has_plan_grown or self._slots != self.host.slots:
                first, self._has_plan_grown, self._slots = False, False, self.host.slots
                await self.session.queue.HandOver(
                    HandOverRequest(controller=self.controller, slots=self._slots, sizes=self._sizes)
                )
            await self._due.wait()

    def _unsent(self) -> Iterator[tuple[Task, Assignment]]:
        """Of one plan, in the order in which they were placed."""
        plan, count, size = None, 0, 0
        for assignment_id, task in self.plan_store.assignments.items():
            placed = task.record.placed
            is_for_host = placed.assignment == assignment_id and placed.host == self.host.name
            if not is_for_host or placed.confirmed or placed.revocation:
                continue
            plan = plan or task.plan
            if task.plan is plan:
                assignment = assignment_of(task)
                yield task, assignment
                count, size = count + 1, size + assignment.ByteSize()
            if count == _BATCH_ASSIGNMENTS or size > _BATCH_BYTES:
                return

    async def _hand_over(self, batch: list[tuple[Task, Assignment]]) -> None:
        plan, spec = batch[0][0].plan, batch[0][0].plan.spec
        without_tasks = PlanSpec(
            name=spec.name, code=spec.code, rows=spec.rows, env=spec.env, owner=spec.owner
        )
        assignments = [assignment for _, assignment in batch]
        request = HandOverRequest(
            controller=self.controller,
            slots=self.host.slots,
            plan=without_tasks,
            key=plan.key,
            assignments=assignments,
            completed=sum(task.state == COMPLETED for task in plan.tasks.values()),
            sizes={plan.key: len(plan.tasks)},
        )
        await self.plan_store.commit()
        made_there = {need.record.commit for task, _ in batch for need in task.needs if self._ran_here(need)}
        try:
            await self._send(request, made_there)
        except FleetError as error:
            if error.code in NO_ANSWER:
                raise
            self._refused(batch, error)
            return
        for task, assignment in batch:
            if task.record.placed.assignment == assignment.id:
                task.record.placed.confirmed = True
                task.touch()

    def _refused(self, batch: list[tuple[Task, Assignment]], error: FleetError) -> None:
        """The host stored none of them."""
        for task, assignment in batch:
            if task.record.placed.assignment == assignment.id and not task.record.placed.confirmed:
                del self.plan_store.assignments[assignment.id]
                task.record.ClearField("placed")
                task.touch()
                if task.state == READY:
                    task.move(FAILED, f"it could not be handed over: {error.message}")
                    self.plan_store.alerts.failure(task, task.record.reason)

    def _ran_here(self, task: Task) -> bool:
        return bool(task.dispatches) and task.dispatches[-1].host == self.host.name

    async def _send(self, request: HandOverRequest, made_there: set[str]) -> None:
        """`made_there` are the results that this host produced itself."""
        session, code = self.session, request.plan.code
        session.require_for(
            *(intent for each in request.assignments for intent in (each.task.intent, each.task.resolver))
        )
        bases = {assignment.task.base for assignment in request.assignments} - {""}
        results = {need.commit for assignment in request.assignments for need in assignment.needs} - {""}

        async def hand_over() -> None:
            await session.credit.spend(request.ByteSize())
            await session.queue.HandOver(request)

        async def send_the_rest() -> None:
            rest = commits_in(code) + await self._with_submodules(code, (bases | made_there) - {""})
            self._name_settings_sent(code)
            await self.repositories.send(session, rest, log.debug)

        # A result from another host is nearly always new to this one, and a base nearly never.
        likely_new = await self._with_submodules(code, results - made_there)
        if code.submodules:  # a task's own base may pin a submodule elsewhere than the plan's base does
            likely_new += await self._with_submodules(code, bases - {code.commit})
        await self.repositories.send(session, likely_new, log.debug)
        await retry_with_code(hand_over, send_the_rest)

    async def _with_submodules(self, code: NewWorktree, commits: set[str]) -> list[Commit]:
        found = []
        for commit in commits:
            pinned = await self.repositories.submodules_at(code, commit)
            found += [Commit(code.project, commit), *submodule_commits(pinned)]
        return found

    def _name_settings_sent(self, code: NewWorktree) -> None:
        """The repository settings that the plan names may have been replaced by newer ones."""
        parts: list[NewWorktree | Submodule] = [code, *code.submodules]
        for each in (part for part in parts if part.settings):
            stored = repository_settings.load(self.repositories.bare(each.project), each.settings)
            each.settings = repository_settings.name_of(stored)

    async def _revoke(self) -> None:
        wanted = {
            placed.assignment: placed.revocation
            for task in self.plan_store.assignments.values()
            for placed in task.placements
            if placed.revocation and placed.host == self.host.name
        }
        if fresh := {key: kind for key, kind in wanted.items() if self._revoked.get(key) != kind}:
            await self.plan_store.commit()
            await self.session.queue.Revoke(RevokeRequest(controller=self.controller, assignments=fresh))
        self._revoked = wanted

    async def _receive_events(self) -> None:
        plan_store, relay = self.plan_store, self.session.welcome.relay_id
        arrived: asyncio.Queue[TaskEvents] = asyncio.Queue(_EVENTS_AT_ONCE)

        async def receive() -> None:
            async for batch in call:
                await arrived.put(batch)

        async def apply() -> None:
            while True:
                batch = await _next_batch(arrived)
                await self._collect(batch.events)
                for event in batch.events:
                    event.at = self.host.clock.ours(event.at, time.time()) or time.time()
                    task_events.apply(plan_store, self.host.name, event)
                    plan_store.note_cursor(relay, event.sequence)
                if batch.last and not self.caught_up:
                    self.caught_up = True
                    plan_store.changes.announce()
                if batch.events:
                    await plan_store.commit()
                    await rpc.write(call, TaskEventAck(sequence=plan_store.cursors.get(relay, 0)))

        await plan_store.commit()
        with self.session.stream(self.session.queue.Drain()) as call:
            cursor = plan_store.cursors.get(relay, 0)
            await rpc.write(call, TaskEventAck(controller=self.controller, sequence=cursor))
            await service.race(receive(), apply())

    async def _collect(self, batch: Sequence[TaskEvent]) -> None:
        by_plan: defaultdict[Plan, dict[str, TaskEvent]] = defaultdict(dict)
        for event in batch:
            found = task_events.find_assignment(self.plan_store, self.host.name, event)
            if found and event.kind == TaskEvent.COMPLETED and event.result.commit:
                event.result.base = found[0].base
                # only an assignment's first ending counts
                by_plan[found[0].plan].setdefault(event.assignment, event)
        for plan, completed in by_plan.items():
            try:
                await self._collector.collect(plan, list(completed.values()))
            except FleetError as error:
                if error.code == Code.NO_SPACE:  # the event comes again, until there is room
                    task_events.report_no_space(self.plan_store, self.host.name, completed.values())
                    await self.plan_store.commit()
                raise
            for event in completed.values():
                if event.kind == TaskEvent.FAILED and (
                    task := self.plan_store.assignments.get(event.assignment)
                ):
                    self.plan_store.alerts.failure(task, event.text)  # its host takes it for completed
