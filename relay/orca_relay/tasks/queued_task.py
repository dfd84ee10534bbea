"""An assignment as the relay holds and stores it."""

import time
from dataclasses import dataclass, field

from orca_machine.daemon.service import Changes
from orca_proto import request_ids, task_states
from orca_proto.v1.plans_pb2 import Assignment, PlanSpec, TaskEvent
from orca_relay.store.store import Statement, Store, upsert


@dataclass(eq=False)
class QueuedTask:
    controller: str
    # Of its plan.
    key: str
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
        return self.name if self.assignment.number == 1 else f"{self.name}.{self.assignment.number}"

    @property
    def job_id(self) -> str:
        """Of the attempt under way, so that a restarted relay finds that job and starts no other."""
        return self.assignment.task.job or request_ids.derive(self.assignment.id, str(self.assignment.number))

    @property
    def serial_groups(self) -> set[object]:
        """Assignments that share one run one at a time."""
        assignment = self.assignment
        return {
            serial_group
            for serial_group in [
                assignment.serial_group and (self.key, assignment.serial_group),
                assignment.task.job,
            ]
            if serial_group
        }

    def move(self, state: task_states.State) -> None:
        self.assignment.state = task_states.move(self.assignment.state, state)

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
        return _upsert(self.controller, self.assignment, self.key)

    def ended_row(self) -> Statement:
        """Only what a later dependant, or a repeat of its hand-over, needs."""
        assignment = self.assignment
        kept = Assignment(id=assignment.id, state=assignment.state, summary=assignment.summary)
        kept.result.commit = assignment.result.commit
        return _upsert(self.controller, kept, None)


def tombstone(controller: str, assignment_id: str) -> Statement:
    return _upsert(controller, Assignment(id=assignment_id, state=task_states.CANCELLED), None)


def _upsert(controller: str, assignment: Assignment, key: str | None) -> Statement:
    stored = assignment.SerializeToString()
    return upsert("orders", id=assignment.id, controller=controller, plan=key, at=time.time(), record=stored)


async def unfinished(store: Store) -> int:
    """How many assignments are queued or running, for any controller."""
    ((count,),) = await store.read("SELECT count(*) FROM orders WHERE plan IS NOT NULL")
    return int(count)
