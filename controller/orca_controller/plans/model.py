"""Plans and tasks in memory. Every change of a task's state goes through `Task.move`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from orca_proto import task_states
from orca_proto.task_states import BLOCKED, PENDING, WAITING, State
from orca_proto.v1.plans_pb2 import DispatchRecord, InboxMessage, PlanSpec, TaskRecord, TaskSpec, TaskView


@dataclass(eq=False)
class Plan:
    spec: PlanSpec
    key: str
    # Where its branch was when a client last looked.
    tip: str
    # Each after its needs.
    tasks: dict[str, "Task"] = field(default_factory=dict)
    # By base commit, how many commits of the tip it lacks.
    behind: dict[str, int] = field(default_factory=dict)
    # Hears of each task that has changed, with its state before.
    changed: Callable[["Task", State], None] = lambda *_: None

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
    # The scheduler's word on why it has not started, and whether only a person can change that.
    why: str = ""
    stuck: bool = False
    # Its worker's questions that have no reply yet.
    questions: list[InboxMessage] = field(default_factory=list)
    # Of its own base and those of all before it, the least.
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
            if self.state == BLOCKED != state:
                self.move(PENDING)
            if self.state != state:
                stopped = (need for need in self.needs if need.state in task_states.STOPPED)
                causes = [f"{need.spec.id}, which is {task_states.word(need.state)}" for need in stopped]
                self.move(state, f"it needs {causes[0]}" if causes else "")

    def _asks(self) -> str:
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
            reason=self.why or self._asks() or self.record.reason,
            host=self.host or last,
            agent=self.spec.intent.agent.agent,
            gate=self.spec.gate,
            summary=self.record.summary,
            commit=self.record.commit,
            has_worktree=self.has_worktree,
            needs_controller=self.state in WAITING and not self.record.placed.confirmed,
            dispatches=self.dispatches,
        )
