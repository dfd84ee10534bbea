"""Which host gets a job that names none."""

from collections import Counter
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
    fitting = [host for host in usable if has_labels(host, labels)]
    if taking := [host for host in fitting if not host.settings.drained]:
        return taking
    if fitting:
        raise FleetError(
            Code.FAILED,
            f"every host that could take it is drained: {', '.join(host.name for host in fitting[:5])}",
            f"`orca-fleet hosts undrain {fitting[0].name}` ends that, and --host runs it there regardless.",
        )
    raise FleetError(
        Code.NOT_FOUND,
        f"no host has the labels {describe(labels)}",
        "`orca-fleet hosts set NAME --label K=V` gives one.",
    )


def deal(options: Sequence[Sequence[Host]], *, needs_slot: bool = True) -> list[str]:
    """For each job, the connected one of its options with the most free slots by then.

    Jobs with few options go first, so that others do not take their only places.
    """
    taken: Counter[str] = Counter()
    chosen: dict[int, str] = {}

    def free(host: Host) -> int:
        return host.settings.slots - host.slots_used - taken[host.name]

    for number, hosts in sorted(enumerate(options), key=lambda job: len(job[1])):
        best = max(_connected(hosts), key=free)
        if needs_slot and free(best) <= 0:
            raise FleetError(
                Code.FAILED,
                f"the connected hosts have free slots for only {len(chosen)} of {len(options)} jobs"
                if chosen
                else "no connected host has a free slot",
                f"`--host {best.name}` runs it there regardless; `hosts set NAME --slots N` adds slots.",
            )
        chosen[number] = best.name
        taken[best.name] += 1
    return [chosen[number] for number in range(len(options))]


def _connected(hosts: Sequence[Host]) -> list[Host]:
    if connected := [host for host in hosts if host.contact == CONTACT_CONNECTED]:
        return connected
    reasons = "; ".join(f"{host.name}: {host.reason or 'no answer yet'}" for host in hosts[:5])
    raise FleetError(
        Code.UNREACHABLE, f"no host is connected ({reasons})", "`--host local` runs it on this machine."
    )
