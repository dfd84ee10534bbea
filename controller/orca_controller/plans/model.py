"""Plans and tasks in memory. Every change of a task's state goes through `Task.move`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from orca_proto import task_states
from orca_proto.task_states import BLOCKED, PENDING, WAITING, State
from orca_proto.v1.plans_pb2 import (
    REVOCATION_STOP,
    DispatchRecord,
    InboxMessage,
    Placed,
    PlanSpec,
    TaskRecord,
    TaskSpec,
    TaskView,
)


class MessageType(StrEnum):
    """Of a message in the inbox."""

    # Sent by a host, about a running task.
    QUESTION = "question"
    ESCALATION = "escalation"
    IDLE = "idle"
    WAITING = "waiting"
    LIMIT = "limit"
    SILENT = "silent"
    HELD = "held"
    # Made by the controller.
    GATE = "gate"
    FAILED = "failed"
    BLOCKED = "blocked"
    LATE = "late"
    LEFTOVER = "leftover"
    NO_SPACE = "no_space"
    # About a pull request.
    PULL_REQUEST = "pull_request"
    COMMENT = "comment"
    MERGED = "merged"
    # About a sandbox.
    REFUSED = "refused"


class Outcome(StrEnum):
    """Of one attempt at a task."""

    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    ABANDONED = "abandoned"


@dataclass(eq=False)
class Plan:
    spec: PlanSpec
    key: str
    # Where its branch was when a client last looked.
    tip: str
    # Is called with each task that has changed, and its state before.
    changed: Callable[["Task", State], None]
    # Each after its needs.
    tasks: dict[str, "Task"] = field(default_factory=dict)
    # By base commit, how many commits of the tip it lacks.
    behind: dict[str, int] = field(default_factory=dict)
    # The last task to end did so on a host, and that host has raised no alert for the plan's end.
    owes_alert: bool = False

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def refs(self) -> str:
        """The folder that keeps its bases and results in the controller's repository."""
        return f"refs/orca/plans/{self.key}"

    def settle(self) -> None:
        for task in self.tasks.values():
            if task.record.state != task_states.COMPLETED:
                task.settle()
            if self.behind:
                task.behind = min([self.behind.get(task.base, 0), *(need.behind for need in task.needs)])

    @property
    def is_open(self) -> bool:
        return any(task.state in WAITING or task.host for task in self.tasks.values())

    @property
    def can_go_on(self) -> bool:
        """A gate counts, as someone is expected to open it."""
        return any(
            task.state in (task_states.GATED, task_states.DISPATCHED)
            or (task.state == task_states.READY and not task.stuck)
            for task in self.tasks.values()
        )

    def add(self, specs: Iterable[TaskSpec]) -> list["Task"]:
        added = []
        for spec in specs:
            task = self.tasks[spec.id] = Task(
                self, spec, [self.tasks[need] for need in dict.fromkeys(spec.needs)]
            )
            added.append(task)
            for need in task.needs:
                need.dependants.append(task)
        return added


@dataclass(eq=False)
class Task:
    plan: Plan
    spec: TaskSpec
    needs: list["Task"]
    dependants: list["Task"] = field(default_factory=list, repr=False)
    record: TaskRecord = field(default_factory=TaskRecord)
    dispatches: list[DispatchRecord] = field(default_factory=list)
    # Why the scheduler has not started it, and whether only the user can change that.
    why: str = ""
    stuck: bool = False
    # Its worker's questions that have no reply yet.
    questions: list[InboxMessage] = field(default_factory=list)
    # The least that its own base, or that of any task before it, is behind the plan's branch.
    behind: int = 0

    @property
    def name(self) -> str:
        return f"{self.plan.name}.{self.spec.id}"

    @property
    def state(self) -> State:
        return self.record.state

    @property
    def host(self) -> str:
        """The one that has its assignment."""
        return self.record.placed.host

    @property
    def base(self) -> str:
        return self.record.base or self.spec.base or self.plan.spec.code.commit

    @property
    def has_worktree(self) -> bool:
        return not self.spec.intent.WhichOneof("workspace")

    @property
    def placements(self) -> list[Placed]:
        """Its present assignment, which may be empty, and those that have been given up."""
        return [self.record.placed, *self.record.given_up]

    @property
    def unconfirmed_stops(self) -> list[Placed]:
        """The assignments that have been given up, and that a host has yet to confirm that it has stopped."""
        return [each for each in self.record.given_up if each.revocation == REVOCATION_STOP]

    @property
    def gate_shut(self) -> bool:
        return bool(self.spec.gate) and not self.record.approved

    def touch(self) -> None:
        self.plan.changed(self, self.state)

    def move(self, state: State, reason: str = "") -> None:
        before = self.state
        self.record.state, self.record.reason = task_states.move(before, state), reason
        self.why, self.stuck = "", False
        self.plan.changed(self, before)

    def settle(self) -> None:
        """Follows its needs and its gate, while it has not started."""
        if self.state in WAITING or (self.state == BLOCKED and not self.record.conflicted):
            state = task_states.readiness((need.state for need in self.needs), gate_shut=self.gate_shut)
            if self.state == BLOCKED and state != BLOCKED:
                self.move(PENDING)
            if self.state != state:
                stopped = (need for need in self.needs if need.state in task_states.STOPPED)
                causes = [f"{need.spec.id}, which is {task_states.word(need.state)}" for need in stopped]
                self.move(state, f"it needs {causes[0]}" if causes else "")

    def _open_question(self) -> str:
        if not self.questions:
            return ""
        first = self.questions[0]
        return f"it waits for `orca-fleet reply {first.id}`: {first.text}"

    def view(self) -> TaskView:
        last = self.dispatches[-1].host if self.dispatches and self.state not in WAITING else ""
        return TaskView(
            plan=self.plan.name,
            id=self.spec.id,
            needs=self.spec.needs,
            state=self.state,
            reason=self.why or self._open_question() or self.record.reason,
            host=self.host or last,
            agent=self.spec.intent.agent.agent,
            gate=self.spec.gate,
            summary=self.record.summary,
            commit=self.record.commit,
            has_worktree=self.has_worktree,
            needs_controller=self.state in WAITING and not self.record.placed.confirmed,
            dispatches=self.dispatches,
            stuck=self.stuck,
        )
