"""What a new plan would leave waiting while the controller is off, and how to avoid that."""

from collections.abc import Sequence

from orca_controller.plans.model import Task
from orca_controller.plans.scheduler import Decisions
from orca_machine.git.run import some
from orca_proto.plurals import count
from orca_proto.task_states import COMPLETED


def for_closed_laptop(tasks: Sequence[Task], decisions: Decisions) -> list[str]:
    """One notice, or none. It names the first tasks that would wait, by cause."""

    def host_of(task: Task) -> str:
        return decisions.hand_over[task][0] if task in decisions.hand_over else task.host

    waiting = [task for task in tasks if not host_of(task)]
    first = [task for task in waiting if all(host_of(need) or need.state == COMPLETED for need in task.needs)]
    if not first:
        return []
    gated = [task.spec.id for task in first if task.gate_shut]
    others = [task for task in first if not task.gate_shut]
    split = [task.spec.id for task in others if any(map(host_of, task.needs))]
    unplaced = [task for task in others if not any(map(host_of, task.needs))]
    plan = tasks[0].plan.name
    lines = [
        f"while this machine is off, {count(len(waiting), 'task')} of {plan} would wait for the controller"
    ]
    if gated:
        lines.append(
            f"At a gate: {some(gated)}. `orca-fleet tasks approve {plan}` opens gates ahead of time."
        )
    if split:
        lines.append(
            f"For results from another host: {some(split)}. "
            "Give the tasks one `host`, or give a host more `--slots`."
        )
    if unplaced and (why := decisions.waiting.get(unplaced[0])):
        lines.append(f"For a host: {some([task.spec.id for task in unplaced])}, as {why.text}.")
    lines.append("Or keep the controller on a host that stays up: `orca-fleet controller use HOST`.")
    return ["\n  ".join(lines)]
