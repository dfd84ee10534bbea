"""What a relay's event does to a task.

A host speaks only of the assignments that it was given, and only the task's present assignment moves it: the
result of one that was given up is kept, and completes nothing.
"""

from collections.abc import Iterable

from orca_controller.plans.model import Task
from orca_controller.plans.plan_store import Book
from orca_proto import task_states
from orca_proto.names import printable
from orca_proto.task_states import BLOCKED, COMPLETED, DISPATCHED, FAILED, READY
from orca_proto.v1.code_pb2 import Result
from orca_proto.v1.plans_pb2 import REVOCATION_NONE, DispatchRecord, Placed, TaskEvent

NOTES = ("question", "escalation", "idle", "waiting", "limit", "silent")
_ENDINGS = (TaskEvent.COMPLETED, TaskEvent.FAILED, TaskEvent.CONFLICT, TaskEvent.RETURNED)
# Far more than the attempts of a task and all its retries. It bounds what a faulty relay can make us hold.
_MOST_DISPATCHES = 999
_MOST_REMARKS = 20


def addressee(book: Book, host: str, event: TaskEvent) -> tuple[Task, Placed] | None:
    task = book.assignments.get(event.assignment)
    for placed in (task.record.placed, *task.record.given_up) if task else ():
        if task and (placed.assignment, placed.host) == (event.assignment, host):
            return task, placed
    return None


def apply(book: Book, host: str, event: TaskEvent) -> None:
    """A result that it names is in the controller's repository already, and its time is on our clock."""
    with book.dated(event.at):
        _apply(book, host, event)


def _apply(book: Book, host: str, event: TaskEvent) -> None:
    if not (found := addressee(book, host, event)):
        return
    task, placed = found
    text, record = printable(event.text[: task_states.SUMMARY_LIMIT]), task.record
    present = placed.assignment == record.placed.assignment
    _note_dispatch(task, host, event, text, present=present)
    if event.kind in _ENDINGS:
        del book.assignments[event.assignment]
        if present:
            record.ClearField("placed")
        else:
            record.given_up.remove(placed)
    task.touch()
    if present:
        _move(book, task, event, text)
    elif event.kind == TaskEvent.COMPLETED and event.result.commit:
        side = f"{task.name}.{event.number}"
        book.tell(
            "late",
            task,
            f"an attempt that was given up has a result; `orca-fleet pull {side}` brings it here",
        )


def hold(book: Book, host: str, endings: Iterable[TaskEvent]) -> None:
    """Says, once for each task, that there is no room for its result."""
    text = f"its result waits on {host}, as the controller's disk is full"
    for task, _ in filter(None, (addressee(book, host, event) for event in endings)):
        if task.record.reason != text:
            task.record.reason = text
            task.touch()
            book.tell("no_space", task, text)


def _move(book: Book, task: Task, event: TaskEvent, text: str) -> None:
    record = task.record
    task.settle()  # the events about its needs came first
    record.number = max(record.number, min(event.number, _MOST_DISPATCHES))
    if event.kind == TaskEvent.STARTED and task.state == READY:
        record.placed.confirmed, record.placed.revocation = True, REVOCATION_NONE
        task.move(DISPATCHED)
    if task.state != DISPATCHED:
        return
    match event.kind:
        case TaskEvent.NOTE if event.type in NOTES:
            book.tell(event.type, task, text, assignment=event.assignment, key=event.key[:100])
        case TaskEvent.ATTEMPT_FAILED:
            record.failures, record.last_failure = event.failures, text
            record.reason = f"attempt {event.number} failed: {text}"
            for question in list(task.questions):
                book.acknowledge(question)
        case TaskEvent.COMPLETED:
            record.summary, record.commit, record.failures = text, event.result.commit, 0
            task.move(COMPLETED)
            if event.has_leftovers:
                book.tell("leftover", task, "\n".join(_remarks(event)))
        case TaskEvent.FAILED:
            record.failures, record.last_failure = event.failures, text
            task.move(
                FAILED,
                f"{event.failures} attempts in a row failed; the last: {text}"
                if event.failures > 1
                else text,
            )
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
        outcome = "running" if present else "abandoned"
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
        if dispatch.outcome == "running":
            dispatch.outcome = {TaskEvent.COMPLETED: "completed", TaskEvent.RETURNED: "cancelled"}.get(
                event.kind, "failed"
            )
        dispatch.reason, dispatch.ended_at = text, event.at
        dispatch.commit = event.result.commit if event.kind == TaskEvent.COMPLETED else ""
        if event.kind == TaskEvent.COMPLETED:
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
