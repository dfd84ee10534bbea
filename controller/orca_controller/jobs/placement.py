"""Which host gets a job that names none."""

from collections.abc import Mapping, Sequence

from orca_proto.errors import Code, FleetError
from orca_proto.names import LOCAL
from orca_proto.v1.hosts_pb2 import CONTACT_CONNECTED, Host


def has_labels(host: Host, labels: Mapping[str, str]) -> bool:
    return all(host.settings.labels.get(label) == value for label, value in labels.items())


def describe(labels: Mapping[str, str]) -> str:
    return ", ".join(f"{label}={value}" for label, value in sorted(labels.items()))


def candidates(hosts: Sequence[Host], labels: Mapping[str, str]) -> list[Host]:
    """`local` counts only while no other host has been added: laptops sleep."""
    usable = [host for host in hosts if host.name != LOCAL] or hosts
    if fitting := [host for host in usable if has_labels(host, labels)]:
        return fitting
    raise FleetError(
        Code.NOT_FOUND,
        f"no host has the labels {describe(labels)}",
        "`orca-fleet hosts set NAME --label K=V` gives one.",
    )


def choose(hosts: Sequence[Host]) -> str:
    """The connected one with the most free slots."""
    connected = [host for host in hosts if host.contact == CONTACT_CONNECTED]
    if not connected:
        reasons = "; ".join(f"{host.name}: {host.reason or 'no answer yet'}" for host in hosts[:5])
        raise FleetError(
            Code.UNREACHABLE, f"no host is connected ({reasons})", "`--host local` runs it on this machine."
        )
    best = max(connected, key=lambda host: host.settings.slots - host.slots_used)
    if best.slots_used >= best.settings.slots:
        raise FleetError(
            Code.FAILED,
            "no connected host has a free slot",
            f"`--host {best.name}` runs it there regardless; `hosts set NAME --slots N` adds slots.",
        )
    return best.name
