"""What makes a set of tasks a plan. The client checks it too, so that errors name the file."""

import graphlib
from collections.abc import Collection, Sequence

from orca_proto.errors import Code, FleetError, unknown
from orca_proto.names import NAME_LIMIT, check_name
from orca_proto.v1.plans_pb2 import TaskSpec

MOST_TASKS = 20_000
# A job's name is PLAN.ID, and then perhaps .NUMBER and .check.
_NAME_ROOM = NAME_LIMIT - len(".999.check")


def in_task(task_id: str, error: FleetError) -> FleetError:
    return FleetError(Code.BAD_INPUT, f"task {task_id}: {error.message}", error.hint)


def check_part(name: str, kind: str) -> str:
    if "." in check_name(name, kind):
        raise FleetError(Code.BAD_INPUT, f"{name!r} cannot name a {kind}: it contains '.'", "Use '-' or '_'.")
    return name


def check_count(count: int) -> None:
    if not 0 < count <= MOST_TASKS:
        fault = f"a plan has 1 to {MOST_TASKS} tasks, and not {count}"
        raise FleetError(Code.BAD_INPUT, fault, "Each is a [[task]] table.")


def ordered(plan: str, tasks: Sequence[TaskSpec], earlier: Collection[str] = ()) -> list[TaskSpec]:
    """Sorts each task after its needs. `earlier` are the ids that the plan has already."""
    check_part(plan, "plan")
    check_count(len(tasks) + len(earlier))
    by_id: dict[str, TaskSpec] = {}
    for task in tasks:
        if check_part(task.id, "task") in by_id or task.id in earlier:
            raise FleetError(Code.BAD_INPUT, f"two tasks have the id {task.id}", "Rename one.")
        if len(f"{plan}.{task.id}") > _NAME_ROOM:
            raise FleetError(
                Code.BAD_INPUT, f"{plan}.{task.id} is longer than {_NAME_ROOM} characters", "Shorten it."
            )
        by_id[task.id] = task
    sorter = graphlib.TopologicalSorter(dict.fromkeys(by_id, ()))
    for task in tasks:
        for need in task.needs:
            if need in by_id:
                sorter.add(task.id, need)
            elif need not in earlier:
                raise in_task(task.id, unknown("task", need, [*by_id, *earlier], "Mend its `needs`."))
    try:
        return [by_id[task_id] for task_id in sorter.static_order()]
    except graphlib.CycleError as error:
        cycle = " needs ".join(reversed(error.args[1][-30:]))
        raise FleetError(
            Code.BAD_INPUT, f"the tasks form a cycle: {cycle}", "Take one of those needs out."
        ) from None
