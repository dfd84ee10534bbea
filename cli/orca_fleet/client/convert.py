"""From the wire's messages to the client's models."""

from datetime import UTC, datetime
from typing import Any, cast

from orca_fleet.client.models import Event, Host, Job, Relay, Screen, Worktree
from orca_proto.v1 import controller_pb2 as api
from orca_proto.v1 import model_pb2

# The end of the year 9999. A host's clock may say anything.
_LAST_TIME = 253402300799


def _optional(message: Any, name: str) -> Any:
    return getattr(message, name) if message.HasField(name) else None


def _time(seconds: float | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds and 0 < seconds < _LAST_TIME else None


def _word(enum_name: str) -> Any:
    return enum_name.partition("_")[2].lower()


def host(wire: api.Host) -> Host:
    settings = wire.settings
    return Host(
        name=wire.name,
        target=settings.target,
        contact=_word(api.Contact.Name(wire.contact)),
        reason=wire.reason or None,
        hint=wire.hint or None,
        labels=dict(sorted(settings.labels.items())),
        slots=settings.slots,
        slots_used=wire.slots_used,
        relay=Relay(
            pid=_optional(wire, "relay_pid"), version=wire.relay_version or None, route=wire.route or None
        ),
        ssh_config=settings.ssh_config or None,
        identity=settings.identity or None,
        dir=settings.dir or None,
        python=settings.python or None,
        warnings=list(wire.warnings),
    )


def job(wire: api.Job) -> Job:
    record, tree = wire.record, _optional(wire.record, "worktree")
    return Job(
        id=record.id,
        name=record.name,
        host=wire.host,
        mode="terminal" if record.tty else "pipes",
        command=list(record.command),
        cwd=record.cwd or None,
        shell=record.shell,
        pid=_optional(record, "pid"),
        started_at=_time(record.started_at),
        verdict=_word(api.Verdict.Name(wire.verdict)),
        evidence=wire.evidence,
        observed_at=_time(wire.observed_at),
        exited_at=_time(record.exited_at),
        exit_code=_optional(record, "exit_code"),
        signal=_optional(record, "signal"),
        stop_pending=wire.stop_pending,
        worktree=Worktree(path=tree.path, branch=tree.branch, base=tree.base) if tree else None,
    )


def event(wire: api.Event) -> Event:
    return Event(
        cursor=wire.cursor,
        at=cast(datetime, _time(wire.at)),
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
