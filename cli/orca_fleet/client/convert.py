"""From the wire's messages to the client's models."""

from datetime import UTC, datetime
from typing import Any, cast

from orca_fleet.client.models.jobs import (
    Event,
    Job,
    Lease,
    Prompt,
    Question,
    Screen,
    StateChange,
    Subagent,
    Worktree,
)
from orca_proto.v1 import agents_pb2 as agents
from orca_proto.v1 import controller_pb2 as api
from orca_proto.v1 import model_pb2
from orca_proto.v1.agent_calls_pb2 import KeptPrompt

# The end of the year 9999. A host's clock may say anything.
_LAST_TIME = 253402300799


def optional(message: Any, name: str) -> Any:
    return getattr(message, name) if message.HasField(name) else None


def time(seconds: float | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds and 0 < seconds < _LAST_TIME else None


def word(enum_name: str) -> Any:
    return enum_name.partition("_")[2].lower()


def _named(enum: Any, number: int) -> Any:
    """None for the enum's zero, and for a value that only a later version knows."""
    return word(enum.Name(number)) if number and number in enum.values() else None


def _ended_by(number: int) -> Any:
    named = _named(model_pb2.EndedBy, number)
    return named and named.removeprefix("by_")


def _state_change(wire: agents.StateChange) -> StateChange:
    return StateChange(
        state=_named(agents.State, wire.state),
        at=time(wire.at),
        source=_named(agents.Source, wire.source),
        reason=wire.reason,
    )


def _question(wire: agents.Question) -> Question:
    return Question(id=wire.id, kind=wire.kind, text=wire.text, options=list(wire.options))


def _subagent(wire: agents.Subagent) -> Subagent:
    return Subagent(
        id=wire.id,
        kind=wire.kind or None,
        description=wire.description or None,
        state=_named(agents.State, wire.state),
    )


def _lease(wire: agents.LeaseView) -> Lease:
    return Lease(
        state=_named(agents.LeaseState, wire.state) or "released",
        fence=wire.fence,
        evidence=wire.evidence or None,
        handoff=_named(agents.HandoffStage, wire.handoff.stage),
        target=wire.handoff.target or None,
        chain=[{"conversation": each.conversation, "job": each.job, "how": each.how} for each in wire.chain],
    )


def job(wire: api.Job) -> Job:
    record, tree = wire.record, optional(wire.record, "worktree")
    status = record.status
    return Job(
        id=record.id,
        name=record.name,
        host=wire.host,
        mode="structured" if record.structured else "terminal" if record.tty else "pipes",
        command=list(record.command),
        cwd=record.cwd or None,
        shell=record.shell,
        pid=optional(record, "pid"),
        started_at=time(record.started_at),
        verdict=word(api.Verdict.Name(wire.verdict)),
        evidence=wire.evidence,
        observed_at=time(wire.observed_at),
        exited_at=time(record.exited_at),
        exit_code=optional(record, "exit_code"),
        signal=optional(record, "signal"),
        ended_by=_ended_by(record.ended_by),
        exited_before=time(record.exited_before),
        stop_pending=wire.stop_pending,
        prompt_pending=wire.prompt_pending,
        worktree=Worktree(path=tree.path, branch=tree.branch, base=tree.base) if tree else None,
        group=record.group or None,
        task=record.task or None,
        parent=record.parent or None,
        agent=record.agent or None,
        downgrades=[
            {"from": each.wanted, "to": each.given, "reason": each.reason} for each in record.downgrades
        ],
        state=_named(agents.State, status.state),
        state_since=time(status.since),
        state_source=_named(agents.Source, status.source),
        state_reason=status.reason or None,
        state_current=wire.state_current and bool(status.state),
        state_confirmed=not status.unconfirmed,
        state_history=list(map(_state_change, status.history)),
        interrupted=status.interrupted,
        prompt=status.prompt or None,
        model=status.model or None,
        tool=status.tool or None,
        last_message=status.last_message or None,
        conversation=status.conversation or None,
        question=_question(status.question) if status.HasField("question") else None,
        subagents=list(map(_subagent, status.subagents)),
        background=list(status.background),
        delivery=_named(agents.Stage, status.delivery.stage),
        delivery_reason=status.delivery.reason or None,
        delivery_id=status.delivery.id or None,
        delivery_text=status.delivery.text or None,
        limited=status.limited,
        resets_at=time(status.resets_at),
        account=record.account or None,
        hibernated=record.hibernated,
        successor=record.successor or None,
        lease=_lease(record.lease) if record.HasField("lease") else None,
    )


def prompt(wire: KeptPrompt) -> Prompt:
    return Prompt(
        id=wire.id,
        text=wire.text,
        delivery=_named(agents.Stage, wire.stage) or "failed",
        reason=wire.reason or None,
        on_resume=wire.owed,
    )


def event(wire: api.Event) -> Event:
    return Event(
        cursor=wire.cursor,
        at=cast(datetime, time(wire.at)),
        type=wire.type,
        host=wire.host or None,
        job=wire.job or None,
        job_id=wire.job_id or None,
        detail=wire.detail,
    )


def screen(wire: model_pb2.Screen) -> Screen:
    return Screen(
        columns=wire.size.columns,
        rows=wire.size.rows,
        lines=list(wire.lines),
        cursor_column=wire.cursor_column,
        cursor_row=wire.cursor_row,
        alternate=wire.alternate,
        title=wire.title,
    )
