"""Results as text for people. Whatever came from a host loses its escapes here."""

import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from orca_fleet.client.models import Event, Host, Job
from orca_machine.processes import Finding
from orca_proto.names import printable

_COLOURS = {
    "live": 32,
    "connected": 32,
    "unverifiable": 33,
    "unreachable": 33,
    "connecting": 33,
    "refused": 31,
}
# The last column gets at least this much, even if the line then wraps.
_LEAST_DETAIL = 24


def has_colour(descriptor: int) -> bool:
    return os.isatty(descriptor) and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _cell(value: object) -> str:
    return "-" if value is None or value == "" else " ".join(printable(str(value)).split())


def table(header: Sequence[str], rows: Sequence[Sequence[object]], coloured: int) -> str:
    """On a terminal the last column is cut to fit."""
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) + 2 for column in range(len(header) - 1)]
    room = (
        max(_LEAST_DETAIL, shutil.get_terminal_size().columns - sum(widths))
        if sys.stdout.isatty()
        else sys.maxsize
    )
    lines = []
    for *first, last in cells:
        padded = [cell.ljust(width) for cell, width in zip(first, widths, strict=True)]
        if first[coloured] in _COLOURS and has_colour(1):
            padded[coloured] = f"\x1b[{_COLOURS[first[coloured]]}m{padded[coloured]}\x1b[0m"
        lines.append("".join(padded) + (last if len(last) <= room else last[: room - 3] + "..."))
    return "\n".join(lines)


def fields(values: Mapping[str, object]) -> str:
    present = {name: value for name, value in values.items() if value not in (None, "")}
    width = max(map(len, present)) + 2
    return "\n".join(f"{name:<{width}}{printable(str(value))}" for name, value in present.items())


def age(then: datetime) -> str:
    seconds = max(0, int((datetime.now(UTC) - then).total_seconds()))
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"


def _when(time: datetime | None) -> str | None:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S") if time else None


def _detail(job: Job) -> str:
    pending = "stop pending; " * job.stop_pending
    if job.verdict == "unverifiable":
        return pending + (f"last seen {age(job.observed_at)} ago; " if job.observed_at else "") + job.evidence
    if job.verdict == "live":
        return pending + (shlex.join(job.command) if job.evidence == Finding.RUNNING.value else job.evidence)
    outcome = f"code {job.exit_code}" if job.exit_code is not None else job.evidence.removeprefix("it was ")
    return f"{outcome}: {shlex.join(job.command)}"


def jobs(listed: Sequence[Job]) -> str:
    rows = [(job.name, job.host, job.verdict, job.pid, _detail(job)) for job in listed]
    return table(("NAME", "HOST", "VERDICT", "PID", "DETAIL"), rows, coloured=2)


def job(shown: Job) -> str:
    tree = shown.worktree
    return fields(
        {
            "name": shown.name,
            "id": shown.id,
            "host": shown.host,
            "command": shlex.join(shown.command),
            "verdict": shown.verdict + ", with a stop pending" * shown.stop_pending,
            "evidence": shown.evidence,
            "observed": f"{age(shown.observed_at)} ago" if shown.observed_at else None,
            "pid": shown.pid,
            "mode": shown.mode,
            "started": _when(shown.started_at),
            "exited": _when(shown.exited_at),
            "folder": shown.cwd,
            "worktree": tree and f"{tree.path}, on {tree.branch}, from {tree.base[:12]}",
        }
    )


def outcome(ended: Job) -> str:
    return f"{ended.name}: {_cell(ended.evidence)}"


def _labels(shown: Host) -> str:
    return ",".join(f"{label}={value}" for label, value in shown.labels.items())


def hosts(listed: Sequence[Host]) -> str:
    rows = [
        (
            each.name,
            each.target,
            each.contact,
            f"{each.slots_used}/{each.slots}",
            each.reason or _labels(each),
        )
        for each in listed
    ]
    return table(("NAME", "TARGET", "CONTACT", "SLOTS", "DETAIL"), rows, coloured=2)


def host(shown: Host) -> str:
    relay = shown.relay
    return fields(
        {
            "name": shown.name,
            "target": shown.target,
            "contact": shown.contact,
            "reason": shown.reason,
            "next step": shown.hint,
            "slots": f"{shown.slots_used} of {shown.slots} in use",
            "labels": _labels(shown),
            "relay": relay.pid and f"version {relay.version}, pid {relay.pid}, by {relay.route}",
            "ssh config": shown.ssh_config,
            "identity": shown.identity,
            "folder": shown.dir,
            "python": shown.python,
            "warnings": "; ".join(shown.warnings),
        }
    )


def event(shown: Event) -> str:
    subject = f"{shown.job} on {shown.host}" if shown.job else shown.host or ""
    return f"{shown.cursor:>5}  {_when(shown.at)}  {shown.type:<17} {subject}" + (
        f": {_cell(shown.detail)}" if shown.detail else ""
    )
