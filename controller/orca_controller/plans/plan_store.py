"""All plans, their dispatches and the inbox: in memory, and stored with one commit for each step."""

import contextlib
import itertools
import os
import time
from collections.abc import Iterator

from orca_controller.plans.model import MessageType, Plan, Task
from orca_controller.plans.plan_alerts import PlanAlerts
from orca_controller.replicas.events import Events
from orca_controller.store import tables
from orca_controller.store.store import Statement, Store, upsert, upsert_many
from orca_machine.daemon.service import Changes
from orca_proto import task_states
from orca_proto.errors import Code, FleetError, unknown
from orca_proto.names import printable
from orca_proto.task_states import State
from orca_proto.v1.controller_pb2 import WatchedBranch
from orca_proto.v1.plans_pb2 import DispatchRecord, InboxMessage, PlanSpec, TaskRecord

_STATES_WITH_EVENTS = (task_states.GATED, task_states.DISPATCHED, task_states.COMPLETED, *task_states.STOPPED)


class PlanStore:
    def __init__(self, store: Store, events: Events, changes: Changes, alerts: PlanAlerts) -> None:
        self.plans: dict[str, Plan] = {}
        self.inbox: dict[int, InboxMessage] = {}
        # By assignment id, while a host may still report on it.
        self.assignments: dict[str, Task] = {}
        # By relay id: the last event that has been applied.
        self.cursors: dict[str, int] = {}
        self.changes = changes
        self.alerts = alerts
        self._followers: dict[int, dict[Task, None]] = {}
        self._store = store
        self._events = events
        self._dirty: dict[Task, None] = {}
        self._statements: list[Statement] = []
        self._unsaved_cursors: set[str] = set()
        self._message_ids = itertools.count(1)
        self._happened_at: float | None = None

    async def load(self) -> None:
        for row in await self._store.read(tables.plans.select().order_by(tables.plans.c.created_at)):
            plan = self.plans[row.name] = Plan(PlanSpec.FromString(row.spec), row.key, row.tip, self._changed)
            plan.add(plan.spec.tasks)
        for row in await self._store.read(tables.tasks.select()):
            task = self.plans[row.plan].tasks[row.id]
            task.record = TaskRecord.FromString(row.record)
            self.assignments |= {each.assignment: task for each in task.placements if each.assignment}
        for row in await self._store.read(tables.dispatches.select().order_by(tables.dispatches.c.position)):
            self.plans[row.plan].tasks[row.task].dispatches.append(DispatchRecord.FromString(row.record))
        for row in await self._store.read(tables.inbox.select().order_by(tables.inbox.c.id)):
            self.inbox[row.id] = message = InboxMessage.FromString(row.record)
            is_open = message.type == MessageType.QUESTION and (
                message.unanswered or not message.acknowledged
            )
            if is_open and (asker := self._asker(message)):
                asker.questions.append(message)
        self._message_ids = itertools.count(max(self.inbox, default=0) + 1)
        self.cursors = {
            row.relay: row.sequence for row in await self._store.read(tables.mail_cursors.select())
        }

    @property
    def is_dirty(self) -> bool:
        return bool(self._dirty or self._statements)

    def visible(self, owner: str) -> list[Plan]:
        return [plan for plan in self.plans.values() if owner in ("", plan.spec.owner)]

    def tasks_on(self, host: str) -> list[str]:
        return [task.name for task in dict.fromkeys(self.assignments.values()) if task.host == host]

    def watched_branches(self) -> list[WatchedBranch]:
        """The branches that a task which has not started could fall behind."""
        watched = []
        for plan in self.plans.values():
            if plan.tip and any(task.state != task_states.COMPLETED for task in plan.tasks.values()):
                project, branch = plan.spec.code.project.id, plan.spec.code.base_branch
                watched.append(WatchedBranch(plan=plan.name, project=project, branch=branch, tip=plan.tip))
        return watched

    @contextlib.contextmanager
    def following(self) -> Iterator[dict[Task, None]]:
        """An ordered set, to which each task that changes is added."""
        changed: dict[Task, None] = {}
        self._followers[id(changed)] = changed
        try:
            yield changed
        finally:
            del self._followers[id(changed)]

    def plan(self, name: str, owner: str = "") -> Plan:
        known = {plan.name: plan for plan in self.visible(owner)}
        if name not in known:
            raise unknown("plan", name, known, "`orca-fleet tasks list` lists the plans' tasks.")
        return known[name]

    def matching(self, text: str, owner: str = "") -> list[Task]:
        name, _, task_id = text.rpartition(".")
        return [
            plan.tasks[task_id]
            for plan in self.visible(owner)
            if task_id in plan.tasks and name in ("", plan.name)
        ]

    def task(self, text: str, owner: str = "") -> Task:
        """PLAN.ID, or an ID that is unique."""
        found = self.matching(text, owner)
        if len(found) > 1:
            which = ", ".join(task.name for task in found[:5])
            raise FleetError(Code.BAD_INPUT, f"{text} could mean several tasks: {which}", "Write PLAN.ID.")
        if not found:
            known = (
                task.name if "." in text else task.spec.id
                for plan in self.visible(owner)
                for task in plan.tasks.values()
            )
            raise unknown("task", text, known, "`orca-fleet tasks list` lists them.")
        return found[0]

    def draft(self, spec: PlanSpec) -> Plan:
        """A new plan with no tasks. Nothing of it is stored or announced before `put`."""
        return Plan(spec, os.urandom(8).hex(), "", self._changed)

    def put(self, plan: Plan) -> None:
        if plan.name not in self.plans:
            self._statements.append(
                tables.plans.insert().values(
                    name=plan.name, key=plan.key, created_at=time.time(), tip="", spec=b""
                )
            )
        self.plans[plan.name] = plan
        change = tables.plans.update().where(tables.plans.c.name == plan.name)
        self._statements.append(change.values(tip=plan.tip, spec=plan.spec.SerializeToString()))

    def remove(self, plan: Plan) -> None:
        del self.plans[plan.name]
        self._dirty = {task: None for task in self._dirty if task.plan is not plan}
        self.assignments = {
            assignment: task for assignment, task in self.assignments.items() if task.plan is not plan
        }
        self.inbox = {key: message for key, message in self.inbox.items() if message.plan != plan.name}
        self._store.erase_removed()
        self._statements += [
            tables.plans.delete().where(tables.plans.c.name == plan.name),
            *(
                table.delete().where(table.c.plan == plan.name)
                for table in (tables.tasks, tables.dispatches, tables.inbox)
            ),
        ]

    def note_cursor(self, relay: str, sequence: int) -> None:
        self.cursors[relay] = sequence
        self._unsaved_cursors.add(relay)

    @contextlib.contextmanager
    def backdated(self, at: float) -> Iterator[None]:
        """Messages and events that are made inside get this time."""
        self._happened_at = at
        try:
            yield
        finally:
            self._happened_at = None

    def post(self, kind: MessageType, task: Task, text: str, *, assignment: str = "", key: str = "") -> None:
        message = InboxMessage(
            id=next(self._message_ids),
            at=self._happened_at or time.time(),
            type=kind,
            plan=task.plan.name,
            task=task.spec.id,
            host=task.view().host,
            text=printable(text[: task_states.SUMMARY_LIMIT]),
            assignment=assignment,
            key=key,
        )
        self._save_message(message)
        if kind == MessageType.QUESTION:
            task.questions.append(message)
            task.touch()
        self._events.add(f"inbox.{kind}", message.host, f"{task.name}: {message.text[:300]}", at=message.at)

    def post_about_job(
        self,
        kind: MessageType,
        job: str,
        host: str,
        text: str,
        command: str,
        *,
        key: str = "",
        refused: str = "",
    ) -> None:
        """For a message about a sandbox, or the pull request of a job or a plan. `command` deals with it."""
        text = printable(text[: task_states.SUMMARY_LIMIT])
        message = InboxMessage(
            id=next(self._message_ids), at=time.time(), type=kind, job=job, host=host, text=text, next=command
        )
        message.key, message.refused = key, refused
        self._save_message(message)
        self._events.add(f"inbox.{kind}", host, f"{job}: {text[:300]}")

    def acknowledge_about_job(self, job: str, *kinds: MessageType) -> None:
        for message in list(self.inbox.values()):
            if message.job == job and message.type in kinds:
                self.acknowledge(message)

    def mark_read(self, message: InboxMessage) -> None:
        message.acknowledged, message.unanswered = True, message.type == MessageType.QUESTION
        self._save_message(message)

    def acknowledge(self, message: InboxMessage) -> None:
        """For a message that needs no further action."""
        if message.acknowledged and not message.unanswered:
            return
        message.acknowledged, message.unanswered = True, False
        self._save_message(message)
        if (task := self._asker(message)) and message in task.questions:
            task.questions.remove(message)
            task.touch()

    def acknowledge_all(self, task: Task, kind: MessageType) -> None:
        for message in list(self.inbox.values()):
            if (message.type, message.task, message.plan) == (kind, task.spec.id, task.plan.name):
                self.acknowledge(message)

    def _asker(self, message: InboxMessage) -> Task | None:
        plan = self.plans.get(message.plan)
        return plan.tasks.get(message.task) if plan else None

    async def commit(self, *more: Statement) -> None:
        """Returns once all that has changed so far is on disk. `more` shares the transaction."""
        self._statements += more
        while self._unsaved_cursors:
            relay = self._unsaved_cursors.pop()
            self._statements += upsert(tables.mail_cursors, relay=relay, sequence=self.cursors[relay])
        dirty, statements = list(self._dirty), self._statements
        self._dirty, self._statements = {}, []
        records: list[dict[str, object]] = [
            {"plan": task.plan.name, "id": task.spec.id, "record": task.record.SerializeToString()}
            for task in dirty
        ]
        dispatches: list[dict[str, object]] = [
            {
                "plan": task.plan.name,
                "task": task.spec.id,
                "position": position,
                "record": each.SerializeToString(),
            }
            for task in dirty
            for position, each in enumerate(task.dispatches)
        ]
        try:
            if dirty or statements:
                rows = [*upsert_many(tables.tasks, records), *upsert_many(tables.dispatches, dispatches)]
                await self._store.write(*statements, *rows)
            else:
                await self._store.flushed()
        except FleetError:
            self._dirty, self._statements = dict.fromkeys(dirty) | self._dirty, statements + self._statements
            raise

    def _save_message(self, message: InboxMessage) -> None:
        self.inbox[message.id] = message
        self._statements += upsert(
            tables.inbox, id=message.id, plan=message.plan, record=message.SerializeToString()
        )
        self.changes.announce()

    def _changed(self, task: Task, before: State) -> None:
        if self.plans.get(task.plan.name) is not task.plan:  # a draft, or one that has been removed
            return
        for changed in (self._dirty, *self._followers.values()):
            changed[task] = None
        self.changes.announce()
        if task.state == before:
            return
        if task.state == task_states.CANCELLED:  # whoever did that needs no alert
            task.plan.owes_alert = False
        if before in (task_states.GATED, task_states.DISPATCHED, task_states.FAILED, task_states.BLOCKED):
            for message in list(self.inbox.values()):
                is_about_task = message.task == task.spec.id and message.plan == task.plan.name
                if is_about_task and message.type != MessageType.ESCALATION:
                    self.acknowledge(message)
        if task.state in _STATES_WITH_EVENTS:
            view = task.view()
            self._events.add(
                f"task.{task_states.word(task.state)}",
                view.host,
                printable(f"{task.name} {view.reason[:300]}").strip(),
                at=self._happened_at,
            )
        if task.state == task_states.GATED:
            self.post(MessageType.GATE, task, task.spec.gate)
            self.alerts.gate(task)
        elif task.state == task_states.FAILED:
            self.post(MessageType.FAILED, task, task.record.reason)
        elif task.state == task_states.BLOCKED and task.record.conflicted:
            self.post(MessageType.BLOCKED, task, task.record.reason)
