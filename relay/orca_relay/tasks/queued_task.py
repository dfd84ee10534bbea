"""An assignment in the relay's queue, and its row in the table `orders`."""

import time
from dataclasses import dataclass, field

from orca_machine.daemon.service import Changes
from orca_proto import names, request_ids, task_states
from orca_proto.v1.plans_pb2 import REVOCATION_STOP, Assignment, PlanSpec, TaskEvent
from orca_relay.store.store import Statement, Store, upsert


@dataclass(eq=False)
class QueuedTask:
    controller: str
    plan_key: str
    plan: PlanSpec
    assignment: Assignment
    # Queued assignments that need this one.
    dependants: list["QueuedTask"] = field(default_factory=list)
    # The job of an attempt that an earlier relay began.
    adopted: str = ""
    changes: Changes = field(default_factory=Changes)

    @property
    def name(self) -> str:
        return f"{self.plan.name}.{self.assignment.task.id}"

    @property
    def job_name(self) -> str:
        name = self.name if self.assignment.number == 1 else f"{self.name}.{self.assignment.number}"
        return names.with_suffix(name, ".merge") if self.is_resolving else name

    @property
    def job_id(self) -> str:
        """The current attempt's job. The id is derived, so a restarted relay finds it and starts no other."""
        if self.is_resolving:
            return request_ids.derive(self.assignment.id, str(self.assignment.number), "merge")
        return self.assignment.task.job or request_ids.derive(self.assignment.id, str(self.assignment.number))

    @property
    def is_resolving(self) -> bool:
        """The attempt's job is an agent that resolves the conflict of its needs. The task's own follows."""
        return self.assignment.HasField("conflict")

    @property
    def has_fixes_left(self) -> bool:
        return self.assignment.fixes_used < self.assignment.task.fixes

    @property
    def uses_existing_job(self) -> bool:
        """It goes as a prompt to an agent that already runs, whose job and worktree are not the task's."""
        return bool(self.assignment.task.job) and not self.is_resolving

    @property
    def must_stop(self) -> bool:
        return self.assignment.revocation == REVOCATION_STOP

    @property
    def base(self) -> str:
        return self.assignment.task.base or self.plan.code.commit

    @property
    def serial_groups(self) -> set[object]:
        """Tasks that share one of these run one at a time."""
        groups: set[object] = set()
        if self.assignment.serial_group:
            groups.add((self.plan_key, self.assignment.serial_group))
        if self.assignment.task.job:
            groups.add(self.assignment.task.job)
        return groups

    def move(self, state: task_states.State) -> None:
        self.assignment.state = task_states.move(self.assignment.state, state)

    def begin_next_attempt(self) -> None:
        assignment = self.assignment
        if self.is_resolving:
            self._clear("conflict", "start")
        elif assignment.task.keep_work and not self.uses_existing_job:
            assignment.earlier_worktrees.insert(0, self.job_id)
            self._clear("earlier_commit", "start")
        assignment.number += 1
        self.forget_job()

    def forget_job(self) -> None:
        self.forget_report()
        self._clear("job", "notified", "summary", "remarks", "fixes_used", "fix_prompt")

    def forget_report(self) -> None:
        self._clear("reported", "result", "result_remarks", "has_leftovers", "all_in_result")

    def _clear(self, *fields: str) -> None:
        for name in fields:
            self.assignment.ClearField(name)  # type: ignore[arg-type]

    def note(self, kind: str, text: str, key: str = "") -> TaskEvent:
        event = self.event(TaskEvent.NOTE, text)
        event.type, event.key = kind, key
        return event

    def event(self, kind: TaskEvent.Kind.ValueType, text: str = "") -> TaskEvent:
        assignment = self.assignment
        return TaskEvent(
            assignment=assignment.id,
            kind=kind,
            at=time.time(),
            number=assignment.number,
            failures=assignment.failures,
            job=assignment.task.job or self.job_name,
            job_id=self.job_id,
            text=text[: task_states.SUMMARY_LIMIT],
        )

    def row(self) -> Statement:
        return _upsert(self.controller, self.assignment, self.plan_key)

    def ended_row(self) -> Statement:
        """Keeps only what a later dependant, or a repeat of the hand-over, needs."""
        assignment = self.assignment
        kept = Assignment(id=assignment.id, state=assignment.state, summary=assignment.summary)
        kept.result.commit = assignment.result.commit
        return _upsert(self.controller, kept, None)


def tombstone(controller: str, assignment_id: str) -> Statement:
    return _upsert(controller, Assignment(id=assignment_id, state=task_states.CANCELLED), None)


def _upsert(controller: str, assignment: Assignment, key: str | None) -> Statement:
    """An assignment that has ended has no plan's key."""
    stored = assignment.SerializeToString()
    return upsert("orders", id=assignment.id, controller=controller, plan=key, at=time.time(), record=stored)


async def unfinished(store: Store) -> int:
    """How many assignments are queued or running, for any controller."""
    ((count,),) = await store.read("SELECT count(*) FROM orders WHERE plan IS NOT NULL")
    return int(count)
