"""The connected graphs of a plan: tasks that have to share a host to run with no controller."""

from collections import Counter
from dataclasses import dataclass, field

from orca_controller.plans.model import Plan, Task
from orca_proto.task_states import COMPLETED, DISPATCHED, PENDING, READY


@dataclass(eq=False)
class Graph:
    tasks: list[Task] = field(default_factory=list)
    # How many tasks each step has. Those of step 0 wait for no other.
    steps: Counter[int] = field(default_factory=Counter)

    @property
    def width(self) -> int:
        """About how many slots it can use at once."""
        widest = max(self.steps.values())
        return min(widest, self.tasks[0].plan.spec.max_parallel or widest)


def connected(plan: Plan) -> dict[Task, Graph]:
    """It leaves out what is at or behind a gate, as that waits for the controller in any case."""
    steps: dict[Task, int] = {}
    for task in plan.tasks.values():
        if task.state in (PENDING, READY, DISPATCHED) and not task.gate_shut:
            needs = [need for need in task.needs if need.state != COMPLETED]
            if all(need in steps for need in needs):
                steps[task] = max((steps[need] + 1 for need in needs), default=0)
    graphs: dict[Task, Graph] = {}
    for first in steps:
        if first not in graphs:
            graph = graphs[first] = Graph([first])
            for task in graph.tasks:  # the list grows as neighbours are found
                graph.steps[steps[task]] += 1
                for other in (*task.needs, *task.dependants):
                    if other in steps and other not in graphs:
                        graphs[other] = graph
                        graph.tasks.append(other)
    return graphs
