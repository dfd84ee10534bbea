"""Hosts as text."""

import itertools
from collections.abc import Sequence

from orca_fleet.client.models.hosts import Check, Host
from orca_fleet.render import layout
from orca_proto.names import printable

# An `exec:` target can be a whole line. `hosts show` has all of it.
_TARGET_SHOWN = 28


def size(count: float) -> str:
    for unit, scale in (("T", 1 << 40), ("G", 1 << 30), ("M", 1 << 20), ("K", 1 << 10)):
        if count >= scale:
            return f"{count / scale:.{1 if count < 10 * scale else 0}f}{unit}"
    return f"{count:.0f}B"


def _labels(shown: Host) -> str:
    return ",".join(f"{label}={value}" for label, value in shown.labels.items())


def _vitals(shown: Host) -> tuple[str | None, str | None, str | None]:
    if shown.memory_total is None or shown.memory_available is None:
        return None, None, None
    memory = f"{size(max(0, shown.memory_total - shown.memory_available))}/{size(shown.memory_total)}"
    return f"{shown.load:.1f}/{shown.cores}", memory, f"{shown.round_trip_ms:.0f}ms"


def _slots_used(shown: Host) -> str:
    """A question mark follows the last count of a host that is away."""
    return str(shown.slots_used) if shown.contact == "connected" else f"{shown.slots_used}?"


def table(listed: Sequence[Host]) -> str:
    rows = [
        (
            each.name,
            each.target if len(each.target) <= _TARGET_SHOWN else each.target[: _TARGET_SHOWN - 3] + "...",
            each.contact,
            f"{_slots_used(each)}/{each.slots}",
            *_vitals(each),
            layout.joined("; ", "drained" if each.drained else None, each.reason or _labels(each)),
        )
        for each in listed
    ]
    return layout.table(
        ("NAME", "TARGET", "CONTACT", "SLOTS", "LOAD", "MEMORY", "RTT", "DETAIL"), rows, coloured=2
    )


def checks(found: Sequence[Check]) -> str:
    """Not a table, which would cut the fixes short."""
    lines, width = [], max(len(check.name) for check in found)
    for host, group in itertools.groupby(found, lambda check: check.host):
        lines.append(host or "the controller")
        for check in group:
            lines.append(f"  {check.status:<7}  {check.name:<{width}}  {' '.join(check.detail.split())}")
            if check.fix and check.status != "ok":
                lines.append(f"  {'':<7}  {'':<{width}}  {check.fix}")
    return printable("\n".join(lines))


def full(shown: Host) -> str:
    relay = shown.relay
    load, memory, round_trip = _vitals(shown)
    return layout.fields(
        {
            "name": shown.name,
            "target": shown.target,
            "contact": shown.contact,
            "reason": shown.reason,
            "next step": shown.hint,
            "slots": f"{_slots_used(shown)} of {shown.slots} in use",
            "drained": "yes: no new job is placed on it" if shown.drained else None,
            "load": load,
            "memory": memory,
            "round trip": round_trip,
            "transport": shown.transport,
            "labels": _labels(shown),
            "relay": relay.pid and f"version {relay.version}, pid {relay.pid}, by {relay.route}",
            "ssh config": shown.ssh_config,
            "identity": shown.identity,
            "folder": shown.dir,
            "python": shown.python or shown.python_archive,
            "warnings": "; ".join(shown.warnings),
        }
    )
