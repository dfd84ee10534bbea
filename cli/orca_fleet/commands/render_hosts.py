"""Hosts as text for people."""

from collections.abc import Sequence

from orca_fleet.client.host_models import Host
from orca_fleet.commands.render import fields, table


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
