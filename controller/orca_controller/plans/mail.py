"""What a relay's mail does to a task. A host speaks only of the orders that it was given, and only the task's
present order moves it: the result of one that was given up is kept, and completes nothing."""

from collections.abc import Iterable

from orca_controller.plans.model import Task
from orca_controller.plans.plan_store import Book
from orca_proto import task_states
from orca_proto.names import printable
from orca_proto.task_states import BLOCKED, COMPLETED, DISPATCHED, FAILED, READY
from orca_proto.v1.code_pb2 import Result
from orca_proto.v1.plans_pb2 import RECALL_NONE, DispatchRecord, Mail, Placed

NOTES = ("question", "escalation", "idle", "waiting", "limit", "silent")
_ENDINGS = (Mail.COMPLETED, Mail.FAILED, Mail.CONFLICT, Mail.RETURNED)
# Far more than the attempts of a task and all its retries. It bounds what a faulty relay can make us hold.
_MOST_DISPATCHES = 999
_MOST_REMARKS = 20


def addressee(book: Book, host: str, mail: Mail) -> tuple[Task, Placed] | None:
    task = book.orders.get(mail.order)
    for placed in (task.record.placed, *task.record.given_up) if task else ():
        if task and (placed.order, placed.host) == (mail.order, host):
            return task, placed
    return None


def apply(book: Book, host: str, mail: Mail) -> None:
    """A result that it names is in the controller's repository already, and its time is on our clock."""
    with book.dated(mail.at):
        _apply(book, host, mail)


def _apply(book: Book, host: str, mail: Mail) -> None:
    if not (found := addressee(book, host, mail)):
        return
    task, placed = found
    text, record = printable(mail.text[: task_states.SUMMARY_LIMIT]), task.record
    present = placed.order == record.placed.order
    _note_dispatch(task, host, mail, text, present=present)
    if mail.kind in _ENDINGS:
        del book.orders[mail.order]
        if present:
            record.ClearField("placed")
        else:
            record.given_up.remove(placed)
    task.touch()
    if present:
        _move(book, task, mail, text)
    elif mail.kind == Mail.COMPLETED and mail.result.commit:
        side = f"{task.name}.{mail.number}"
        book.tell(
            "late",
            task,
            f"an attempt that was given up has a result; `orca-fleet pull {side}` brings it here",
        )


def hold(book: Book, host: str, endings: Iterable[Mail]) -> None:
    """Says, once for each task, that there is no room for its result."""
    text = f"its result waits on {host}, as the controller's disk is full"
    for task, _ in filter(None, (addressee(book, host, mail) for mail in endings)):
        if task.record.reason != text:
            task.record.reason = text
            task.touch()
            book.tell("no_space", task, text)


def _move(book: Book, task: Task, mail: Mail, text: str) -> None:
    record = task.record
    task.settle()  # the mail about its needs came first
    record.number = max(record.number, min(mail.number, _MOST_DISPATCHES))
    if mail.kind == Mail.STARTED and task.state == READY:
        record.placed.confirmed, record.placed.recall = True, RECALL_NONE
        task.move(DISPATCHED)
    if task.state != DISPATCHED:
        return
    match mail.kind:
        case Mail.NOTE if mail.type in NOTES:
            book.tell(mail.type, task, text, order=mail.order, key=mail.key[:100])
        case Mail.ATTEMPT_FAILED:
            record.failures, record.last_failure = mail.failures, text
            record.reason = f"attempt {mail.number} failed: {text}"
            for question in list(task.questions):
                book.acknowledge(question)
        case Mail.COMPLETED:
            record.summary, record.commit, record.failures = text, mail.result.commit, 0
            task.move(COMPLETED)
            if mail.has_leftovers:
                book.tell("leftover", task, "\n".join(_remarks(mail)))
        case Mail.FAILED:
            record.failures, record.last_failure = mail.failures, text
            task.move(
                FAILED,
                f"{mail.failures} attempts in a row failed; the last: {text}" if mail.failures > 1 else text,
            )
        case Mail.CONFLICT:
            record.conflicted = True
            task.move(BLOCKED, text)
        case Mail.RETURNED:
            task.move(READY)


def _note_dispatch(task: Task, host: str, mail: Mail, text: str, *, present: bool) -> None:
    same = (each for each in task.dispatches if (each.order, each.number) == (mail.order, mail.number))
    dispatch = next(same, None)
    if mail.kind == Mail.STARTED and dispatch is None and len(task.dispatches) < _MOST_DISPATCHES:
        job = printable(mail.job[:100])
        outcome = "running" if present else "abandoned"
        task.dispatches.append(
            DispatchRecord(
                order=mail.order,
                number=mail.number,
                host=host,
                job=job,
                job_id=printable(mail.job_id[:16]),
                outcome=outcome,
                started_at=mail.at,
            )
        )
    elif dispatch and mail.kind == Mail.CONFLICT:
        task.dispatches.remove(dispatch)  # nothing ran
    elif dispatch and mail.kind not in (Mail.NOTE, Mail.STARTED):
        if dispatch.outcome == "running":
            dispatch.outcome = {Mail.COMPLETED: "completed", Mail.RETURNED: "cancelled"}.get(
                mail.kind, "failed"
            )
        dispatch.reason, dispatch.ended_at = text, mail.at
        dispatch.commit = mail.result.commit if mail.kind == Mail.COMPLETED else ""
        if mail.kind == Mail.COMPLETED:
            dispatch.remarks[:] = _remarks(mail)
            dispatch.result.CopyFrom(_beside_commit(mail.result))


def _remarks(mail: Mail) -> list[str]:
    return [printable(remark[: task_states.SUMMARY_LIMIT]) for remark in mail.remarks[:_MOST_REMARKS]]


def _beside_commit(result: Result) -> Result:
    """What a later `pull` or `merge` cannot read from the commit."""
    return Result(
        path=result.path,
        side=result.side,
        filters=result.filters,
        staying=result.staying,
        submodules=map(_beside_commit, result.submodules),
    )
