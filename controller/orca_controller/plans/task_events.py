"""What a relay's event does to a task.

A host may report only on the assignments that it was given, and only the task's present assignment moves it:
the result of one that was given up is kept, and completes nothing.
"""

from collections.abc import Iterable

from orca_controller.plans.model import MessageType, Outcome, Task
from orca_controller.plans.plan_store import PlanStore
from orca_machine.git import packs
from orca_proto import task_states
from orca_proto.names import printable
from orca_proto.task_states import BLOCKED, COMPLETED, DISPATCHED, FAILED, READY
from orca_proto.v1.code_pb2 import Result
from orca_proto.v1.plans_pb2 import REVOCATION_NONE, DispatchRecord, Placed, TaskEvent

_NOTES = (
    MessageType.QUESTION,
    MessageType.ESCALATION,
    MessageType.IDLE,
    MessageType.WAITING,
    MessageType.LIMIT,
    MessageType.SILENT,
    MessageType.HELD,
)
_OUTCOMES = {TaskEvent.COMPLETED: Outcome.COMPLETED, TaskEvent.RETURNED: Outcome.CANCELLED}
_ENDINGS = (TaskEvent.COMPLETED, TaskEvent.FAILED, TaskEvent.CONFLICT, TaskEvent.RETURNED)
# Far more than the attempts of a task and all its retries. It bounds what a faulty relay can make us hold.
_MOST_DISPATCHES = 999
_MOST_REMARKS = 20


def find_assignment(plan_store: PlanStore, host: str, event: TaskEvent) -> tuple[Task, Placed] | None:
    if task := plan_store.assignments.get(event.assignment):
        for placed in task.placements:
            if placed.assignment == event.assignment and placed.host == host:
                return task, placed
    return None


def apply(plan_store: PlanStore, host: str, event: TaskEvent) -> None:
    """A result that it names is in the controller's repository already, and its time is on our clock."""
    with plan_store.backdated(event.at):
        _apply(plan_store, host, event)


def _apply(plan_store: PlanStore, host: str, event: TaskEvent) -> None:
    if not (found := find_assignment(plan_store, host, event)):
        return
    task, placed = found
    text, record = printable(event.text[: task_states.SUMMARY_LIMIT]), task.record
    present = placed.assignment == record.placed.assignment
    _note_dispatch(task, host, event, text, present=present)
    if event.kind in _ENDINGS:
        del plan_store.assignments[event.assignment]
        if present:
            record.ClearField("placed")
        else:
            record.given_up.remove(placed)
    task.touch()
    if present:
        _move(plan_store, task, event, text)
    elif event.kind == TaskEvent.COMPLETED and event.result.commit:
        pull = f"`orca-fleet pull {task.name}.{event.number}`"
        plan_store.post(
            MessageType.LATE, task, f"an attempt that was given up has a result; {pull} brings it here"
        )


def report_no_space(plan_store: PlanStore, host: str, endings: Iterable[TaskEvent]) -> None:
    """Says, once for each task, that there is no room for its result."""
    text = f"its result waits on {host}, as the controller's disk is full"
    for task, _ in filter(None, (find_assignment(plan_store, host, event) for event in endings)):
        if task.record.reason != text:
            task.record.reason = text
            task.touch()
            plan_store.post(MessageType.NO_SPACE, task, text)


def _move(plan_store: PlanStore, task: Task, event: TaskEvent, text: str) -> None:
    record = task.record
    task.settle()  # the events about its needs came first
    record.number = max(record.number, min(event.number, _MOST_DISPATCHES))
    if event.kind == TaskEvent.STARTED and task.state == READY:
        record.placed.confirmed, record.placed.revocation = True, REVOCATION_NONE
        task.move(DISPATCHED)
    if task.state != DISPATCHED:
        return
    if event.kind in _ENDINGS:
        task.plan.owes_alert = not event.ended_plan
    match event.kind:
        case TaskEvent.NOTE if event.type == task_states.PROGRESS:
            record.reason = text
            plan_store.acknowledge_all(task, MessageType.HELD)
        case TaskEvent.NOTE if event.type in _NOTES:
            if event.type == MessageType.HELD:
                record.reason = text
            plan_store.post(
                MessageType(event.type), task, text, assignment=event.assignment, key=event.key[:100]
            )
        case TaskEvent.ATTEMPT_FAILED:
            record.failures, record.last_failure = event.failures, text
            record.reason = f"attempt {event.number} failed: {text}"
            for question in list(task.questions):
                plan_store.acknowledge(question)
        case TaskEvent.COMPLETED:
            record.summary, record.commit, record.failures = text, event.result.commit, 0
            task.move(COMPLETED)
            if event.has_leftovers:
                plan_store.post(MessageType.LEFTOVER, task, "\n".join(_remarks(event)))
        case TaskEvent.FAILED:
            record.failures, record.last_failure = event.failures, text
            if event.failures > 1:
                text = f"{event.failures} attempts in a row failed; the last: {text}"
            task.move(FAILED, text)
        case TaskEvent.CONFLICT:
            record.conflicted = True
            task.move(BLOCKED, text)
        case TaskEvent.RETURNED:
            task.move(READY)


def _note_dispatch(task: Task, host: str, event: TaskEvent, text: str, *, present: bool) -> None:
    same = (
        each for each in task.dispatches if (each.assignment, each.number) == (event.assignment, event.number)
    )
    dispatch = next(same, None)
    if event.kind == TaskEvent.STARTED and dispatch is None and len(task.dispatches) < _MOST_DISPATCHES:
        job = printable(event.job[:100])
        outcome = Outcome.RUNNING if present else Outcome.ABANDONED
        task.dispatches.append(
            DispatchRecord(
                assignment=event.assignment,
                number=event.number,
                host=host,
                job=job,
                job_id=printable(event.job_id[:16]),
                outcome=outcome,
                started_at=event.at,
            )
        )
    elif dispatch and event.kind == TaskEvent.CONFLICT:
        task.dispatches.remove(dispatch)  # nothing ran
    elif dispatch and event.kind not in (TaskEvent.NOTE, TaskEvent.STARTED):
        if dispatch.outcome == Outcome.RUNNING:
            dispatch.outcome = _OUTCOMES.get(event.kind, Outcome.FAILED)
        dispatch.reason, dispatch.ended_at = text, event.at
        dispatch.commit = event.result.commit if event.kind == TaskEvent.COMPLETED else ""
        if event.kind == TaskEvent.COMPLETED:
            dispatch.start = event.start if packs.is_commit_id(event.start) else ""
            dispatch.remarks[:] = _remarks(event)
            dispatch.result.CopyFrom(_beside_commit(event.result))


def _remarks(event: TaskEvent) -> list[str]:
    return [printable(remark[: task_states.SUMMARY_LIMIT]) for remark in event.remarks[:_MOST_REMARKS]]


def _beside_commit(result: Result) -> Result:
    """What a later `pull` or `merge` cannot read from the commit."""
    return Result(
        path=result.path,
        side=result.side,
        filters=result.filters,
        staying=result.staying,
        submodules=map(_beside_commit, result.submodules),
    )
