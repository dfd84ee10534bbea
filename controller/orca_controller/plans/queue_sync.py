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

from orca_controller.hosts.host import Host
from orca_controller.hosts.session import Session
from orca_controller.parts import Parts
from orca_controller.plans import task_events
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
from orca_proto.v1.plans_pb2 import (
    Assignment,
    HandOverRequest,
    Need,
    PlanSpec,
    RevokeRequest,
    TaskEvent,
    TaskEventAck,
    TaskEvents,
)
from orca_proto.v1.plans_pb2_grpc import RelayQueueStub
from orca_proto.v1.workspace_pb2 import NewWorktree, Project, Submodule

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
    intent = assignment.task.intent
    if task.host == LOCAL and intent.HasField("folder") and not intent.folder.startswith(b"~"):
        intent.folder = os.path.join(task.plan.spec.caller_folder, intent.folder)
    for need in task.needs:
        if need.state == COMPLETED:
            assignment.needs.append(
                Need(task=need.spec.id, commit=need.record.commit, summary=need.record.summary)
            )
        else:  # an id that the host lacks makes it return this assignment
            assignment.needs.append(
                Need(task=need.spec.id, assignment=need.record.placed.assignment or "none")
            )
    return assignment


async def _piled_up(arrived: asyncio.Queue[TaskEvents]) -> TaskEvents:
    """A fetch costs much the same for one result as for fifty, so the further behind, the more at once."""
    batch = await arrived.get()
    while not arrived.empty() and len(batch.events) < _EVENTS_AT_ONCE:
        batch.MergeFrom(arrived.get_nowait())
    return batch


class Exchange:
    def __init__(self, parts: Parts, book: Book, host: Host, session: Session) -> None:
        self.session = session
        # All events that were waiting have been read.
        self.caught_up = False
        self._parts = parts
        self._book = book
        self._host = host
        self._stub = RelayQueueStub(session.channel)
        self._collector = Collector(parts.repositories, session)
        self._controller = parts.store.controller_id
        self._slots = host.slots
        self._revoked: dict[str, int] = {}
        self._due = asyncio.Event()

    def wake(self, *, is_owed: bool) -> None:
        """Finding what is owed means reading every assignment, so the scheduler does it for all hosts."""
        if is_owed or self._slots != self._host.slots:
            self._due.set()

    async def run(self) -> None:
        await service.race(self._drain(), self._supply(), self.session.ended())

    async def _supply(self) -> None:
        first = True
        while True:
            self._due.clear()
            await self._revoke()
            while batch := list(self._unsent()):
                await self._hand_over(batch)
                await self._revoke()
            if first or self._slots != self._host.slots:
                first, self._slots = False, self._host.slots
                with self.session.calling():
                    request = HandOverRequest(controller=self._controller, slots=self._slots)
                    await self._stub.HandOver(request, metadata=self.session.metadata)
            await self._due.wait()

    def _unsent(self) -> Iterator[tuple[Task, Assignment]]:
        """Of one plan, in the order in which they were placed."""
        plan, count, size = None, 0, 0
        for assignment_id, task in self._book.assignments.items():
            placed = task.record.placed
            if (
                placed.confirmed
                or placed.revocation
                or (placed.assignment, placed.host) != (assignment_id, self._host.name)
            ):
                continue
            if task.plan is (plan := plan or task.plan):
                yield task, (assignment := assignment_of(task))
                count, size = count + 1, size + assignment.ByteSize()
            if count == _BATCH_ASSIGNMENTS or size > _BATCH_BYTES:
                return

    async def _hand_over(self, batch: list[tuple[Task, Assignment]]) -> None:
        plan, spec = batch[0][0].plan, batch[0][0].plan.spec
        bare = PlanSpec(name=spec.name, code=spec.code, rows=spec.rows, env=spec.env, owner=spec.owner)
        assignments = [assignment for _, assignment in batch]
        request = HandOverRequest(
            controller=self._controller,
            slots=self._host.slots,
            plan=bare,
            key=plan.key,
            assignments=assignments,
        )
        await self._book.commit()
        try:
            await self._send(
                request, {need.record.commit for task, _ in batch for need in task.needs if self._ran(need)}
            )
        except FleetError as error:
            if error.code in NO_ANSWER:
                raise
            return self._refused(batch, error)
        for task, assignment in batch:
            if task.record.placed.assignment == assignment.id:
                task.record.placed.confirmed = True
                task.touch()
        return None

    def _refused(self, batch: list[tuple[Task, Assignment]], error: FleetError) -> None:
        """The host stored none of them."""
        for task, assignment in batch:
            if task.record.placed.assignment == assignment.id and not task.record.placed.confirmed:
                del self._book.assignments[assignment.id]
                task.record.ClearField("placed")
                task.touch()
                if task.state == READY:
                    task.move(FAILED, f"it could not be handed over: {error.message}")

    def _ran(self, task: Task) -> bool:
        return bool(task.dispatches) and task.dispatches[-1].host == self._host.name

    async def _send(self, request: HandOverRequest, made_there: set[str]) -> None:
        session, code = self.session, request.plan.code
        commits = {assignment.task.base for assignment in request.assignments} - {""}
        results = {need.commit for assignment in request.assignments for need in assignment.needs} - {""}
        # A result from another host is nearly always new to this one, and a base nearly never.
        wanted = await self._with_submodules(code, results - made_there)
        # Such a base may pin a submodule elsewhere than the plan's does.
        wanted += await self._with_submodules(code, commits - {code.commit} if code.submodules else set())
        for last in (False, True):
            await git_transfer.send(self._parts.repositories, session, wanted, log.debug)
            await session.credit.spend(request.ByteSize())
            try:
                with session.calling():
                    await self._stub.HandOver(request, metadata=session.metadata)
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

    async def _revoke(self) -> None:
        wanted = {
            placed.assignment: placed.revocation
            for task in self._book.assignments.values()
            for placed in (task.record.placed, *task.record.given_up)
            if placed.revocation and placed.host == self._host.name
        }
        if fresh := {
            assignment: revocation
            for assignment, revocation in wanted.items()
            if self._revoked.get(assignment) != revocation
        }:
            await self._book.commit()
            with self.session.calling():
                await self._stub.Revoke(
                    RevokeRequest(controller=self._controller, assignments=fresh),
                    metadata=self.session.metadata,
                )
        self._revoked = dict(wanted)

    async def _drain(self) -> None:
        book, relay = self._book, self.session.welcome.relay_id
        arrived: asyncio.Queue[TaskEvents] = asyncio.Queue(_EVENTS_AT_ONCE)

        async def receive() -> None:
            async for batch in call:
                await arrived.put(batch)

        async def apply() -> None:
            while True:
                batch = await _piled_up(arrived)
                await self._collect(batch.events)
                for event in batch.events:
                    event.at = self._host.clock.ours(event.at, time.time()) or time.time()
                    task_events.apply(book, self._host.name, event)
                    book.note_cursor(relay, event.sequence)
                if batch.last and not self.caught_up:
                    self.caught_up = True
                    book.changes.announce()
                if batch.events:
                    await book.commit()
                    await rpc.write(call, TaskEventAck(sequence=book.cursors.get(relay, 0)))

        await book.commit()
        with self.session.calling():
            call = self._stub.Drain(metadata=self.session.metadata)
            try:
                await rpc.write(
                    call, TaskEventAck(controller=self._controller, sequence=book.cursors.get(relay, 0))
                )
                await service.race(receive(), apply())
            finally:
                call.cancel()

    async def _collect(self, batch: Sequence[TaskEvent]) -> None:
        by_plan: defaultdict[Plan, dict[str, TaskEvent]] = defaultdict(dict)
        for event in batch:
            found = task_events.addressee(self._book, self._host.name, event)
            if found and event.kind == TaskEvent.COMPLETED and event.result.commit:
                event.result.base = found[0].base
                # only an assignment's first ending counts
                by_plan[found[0].plan].setdefault(event.assignment, event)
        for plan, completed in by_plan.items():
            try:
                await self._collector.collect(plan, list(completed.values()))
            except FleetError as error:
                if error.code == Code.NO_SPACE:  # the event comes again, until there is room
                    task_events.hold(self._book, self._host.name, completed.values())
                    await self._book.commit()
                raise
