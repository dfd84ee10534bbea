"""Which alerts a change of a job or a task makes. There is no IO here."""

import signal
from datetime import UTC, datetime

import msgspec

from orca_proto import request_ids
from orca_proto.names import printable
from orca_proto.v1 import model_pb2 as model
from orca_proto.v1.agents_pb2 import STATE_BLOCKED, STATE_DONE, STATE_WAITING, StateChange
from orca_proto.v1.model_pb2 import PHASE_EXITED, PHASE_STARTING, JobRecord
from orca_proto.v1.plans_pb2 import TaskEvent

# Within what Slack shows in one block, and ntfy takes as a message, at four bytes a character.
TEXT_LIMIT = 900
_EVENTS = {
    STATE_WAITING: ("waiting", "is waiting for you"),
    STATE_BLOCKED: ("blocked", "is blocked"),
    STATE_DONE: ("done", "is done"),
}
# For these, the code or the signal would mislead.
_ENDINGS = {
    model.ENDED_BY_STOP: "was stopped",
    model.ENDED_BY_TASK: "was stopped, as its attempt at the task was over",
    model.ENDED_BY_HIBERNATION: "was stopped to hibernate",
    model.ENDED_BY_REBOOT: "was ended by a reboot",
    model.ENDED_BY_MEMORY: "was killed for lack of memory",
}
_TASK_ENDINGS = {TaskEvent.FAILED: "has failed", TaskEvent.CONFLICT: "cannot start: its needs conflict"}
_TASK_NOTES = {"question": "has a question", "escalation": "needs your attention"}


class Question(msgspec.Struct):
    id: str
    kind: str
    text: str
    options: list[str]


class Alert(msgspec.Struct, kw_only=True):
    """What a command or a webhook gets. Each rule fills in `host`."""

    id: str
    event: str
    at: datetime
    host: str = ""
    title: str
    text: str
    job: str | None = None
    job_id: str | None = None
    agent: str | None = None
    task: str | None = None
    question: Question | None = None
    exit_code: int | None = None
    signal: int | None = None
    ended_by: str | None = None


class Cursor(msgspec.Struct, frozen=True):
    """How much of a job has been reported."""

    state: int = 0
    at: float = 0.0
    question: str = ""
    exited: bool = False


def cursor_of(job: JobRecord) -> Cursor:
    last = job.status.history[-1] if job.status.history else StateChange()
    return Cursor(last.state, last.at, job.status.question.id, _has_ended(job))


def _has_ended(job: JobRecord) -> bool:
    """An alert cannot be taken back, so it waits until the cause is certain."""
    return job.phase == PHASE_EXITED and not job.ending_provisional


def plain(text: str) -> str:
    text = printable(text).strip()
    return text if len(text) <= TEXT_LIMIT else f"{text[: TEXT_LIMIT - 3]}..."


def has_begun(job: JobRecord) -> bool:
    return job.phase != PHASE_STARTING


def since(cursor: Cursor, job: JobRecord, now: float) -> list[Alert]:
    """Reads the history, so states that came and went while no relay ran are reported too."""
    status, history = job.status, list(job.status.history)
    places = [at for at, each in enumerate(history) if (each.state, each.at) == (cursor.state, cursor.at)]
    fresh = history[places[-1] + 1 :] if places else [each for each in history if each.at > cursor.at]
    alerts = [
        _of_state(job, change, change.at, is_current=change is history[-1])
        for change in fresh
        if change.state in _EVENTS and not change.only_ready
    ]
    if not fresh and status.state == STATE_WAITING and status.question.id not in ("", cursor.question):
        alerts.append(_of_state(job, history[-1], now, is_current=True))
    # A person's own shell needs no alert, and nor does a job that has only hibernated.
    unremarkable = job.hibernated or (job.shell and not job.agent)
    if _has_ended(job) and not cursor.exited and not unremarkable:
        alerts.append(_of_exit(job, job.exited_at or job.exited_before or now))
    return alerts


def of_task(task: str, task_event: TaskEvent) -> list[Alert]:
    """A failed attempt raises no alert if another follows."""
    if task_event.kind in _TASK_ENDINGS:
        event, headline = "task-failed", _TASK_ENDINGS[task_event.kind]
    elif task_event.kind == TaskEvent.NOTE and task_event.type in _TASK_NOTES:
        event, headline = "question", _TASK_NOTES[task_event.type]
    else:
        return []
    job = JobRecord(id=task_event.job_id, name=task_event.job, task=task)
    alert = _about(
        job, event, f"{task_event.assignment} {task_event.key}", task_event.at, headline, task_event.text
    )
    alert.title = f"{task} {headline}"
    if task_event.kind == TaskEvent.CONFLICT:
        alert.job = alert.job_id = None
    return [alert]


def _about(job: JobRecord, event: str, key: str, at: float, headline: str, text: str) -> Alert:
    return Alert(
        id=request_ids.derive(job.id, event, key),
        event=event,
        at=datetime.fromtimestamp(at, UTC),
        title=f"{job.name} {headline}",
        text=plain(text),
        job=job.name,
        job_id=job.id,
        agent=job.agent or None,
        task=job.task or None,
    )


def _of_state(job: JobRecord, change: StateChange, at: float, *, is_current: bool) -> Alert:
    status, (event, headline) = job.status, _EVENTS[change.state]
    asked = status.question if is_current and status.question.id else None
    said = status.last_message if is_current and change.state == STATE_DONE else ""
    text = (asked and asked.text) or said or change.reason
    alert = _about(job, event, f"{change.at} {asked.id if asked else ''}", at, headline, text)
    if asked:
        alert.question = Question(asked.id, asked.kind, plain(asked.text), list(map(plain, asked.options)))
    return alert


def _of_exit(job: JobRecord, at: float) -> Alert:
    code = job.exit_code if job.HasField("exit_code") else None
    number = job.signal if job.HasField("signal") else None
    if job.ended_by in _ENDINGS:
        headline = _ENDINGS[job.ended_by]
    elif number is not None:
        headline = f"was ended by signal {number} ({signal.strsignal(number)})"
    else:
        headline = "exited" if code is None else f"exited with code {code}"
    # Not its command line, which may hold a secret.
    alert = _about(job, "exited", "", at, headline, job.status.last_message or job.evidence)
    alert.exit_code, alert.signal = code, number
    if job.ended_by:
        alert.ended_by = model.EndedBy.Name(job.ended_by).removeprefix("ENDED_BY_").lower()
    return alert
