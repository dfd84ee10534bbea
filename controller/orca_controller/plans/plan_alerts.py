"""The alerts about plans that no host can raise by itself."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass

from orca_controller.plans.model import Plan, Task
from orca_proto import plan_endings, task_states
from orca_proto.v1.alerts_pb2 import FleetAlert
from orca_proto.v1.plans_pb2 import PlanTally


def _hosts_of(plan: Plan) -> set[str]:
    return {task.view().host for task in plan.tasks.values()} - {""}


@dataclass
class PlanAlerts:
    # Takes an alert, and the hosts that it concerns.
    add: Callable[[FleetAlert, Collection[str]], None]

    def gate(self, task: Task) -> None:
        text = f"{task.spec.gate}\n`orca-fleet tasks approve {task.name}` lets it start."
        self._about(task, "gate", "waits at its gate", text)

    def failure(self, task: Task, reason: str) -> None:
        self._about(task, "task-failed", "has failed", reason)

    def end(self, plan: Plan) -> None:
        states = Counter(task.state for task in plan.tasks.values())
        conflicts = sum(task.record.conflicted for task in plan.tasks.values())
        tally = PlanTally(
            size=len(plan.tasks),
            completed=states[task_states.COMPLETED],
            failed=states[task_states.FAILED] + conflicts,
        )
        tally.blocked = plan_endings.left(tally)
        title, text = plan_endings.describe(plan.name, tally)
        self.add(FleetAlert(event="plan-done", title=title, text=text, plan=plan.name), _hosts_of(plan))

    def _about(self, task: Task, event: str, headline: str, text: str) -> None:
        hosts = {each.view().host for each in (task, *task.needs)} - {""}
        self.add(FleetAlert(event=event, title=f"{task.name} {headline}", text=text, task=task.name), hosts)
