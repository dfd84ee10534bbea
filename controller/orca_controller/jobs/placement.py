"""Choosing the host for each new job."""

from collections import Counter
from collections.abc import Mapping, Sequence

from orca_controller.hosts import agent_inventory
from orca_controller.hosts.host import REACH_SECONDS
from orca_controller.jobs import fan_out
from orca_controller.replicas.catalog import Catalog
from orca_controller.repos import worktree_finder
from orca_proto.errors import Code, FleetError
from orca_proto.names import LOCAL
from orca_proto.v1.agents_pb2 import AgentIntent
from orca_proto.v1.hosts_pb2 import CONTACT_CONNECTED, CONTACT_CONNECTING, Host
from orca_proto.v1.run_pb2 import RunRequest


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


def assign(options: Sequence[Sequence[Host]], *, needs_slot: bool = True) -> list[str]:
    """For each job, the connected host among its options that has the most free slots left.

    Jobs with few options go first, so that others do not take their only hosts.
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


async def host_for(catalog: Catalog, request: RunRequest, *, needs_slot: bool = True) -> str:
    if request.intent.beside_job:
        return catalog.replicas.resolve(request.intent.beside_job).host.name
    if request.intent.worktree:
        entry = await worktree_finder.named(catalog, request.intent.worktree, request.host)
        return _named(catalog, entry.host, request)
    if request.host:
        return _named(catalog, request.host, request)
    return (await _choose(catalog, request, [request.intent.agent], 1, needs_slot=needs_slot))[0]


async def hosts_for_fan_out(catalog: Catalog, request: RunRequest) -> list[str]:
    spread, size = request.fan_out, fan_out.size(request)
    fan_out.check_size(size)
    hosts = [_named(catalog, host, request) for host in spread.hosts]
    if spread.each_host:
        hosts = hosts or [view.name for view in _candidates_for(catalog, request)]
        fan_out.check_size(size * len(hosts))
        return [host for host in hosts for _ in range(size)]
    if hosts:
        return [hosts[number % len(hosts)] for number in range(size)]
    return await _choose(catalog, request, spread.agents or [request.intent.agent], spread.count)


def _named(catalog: Catalog, host: str, request: RunRequest) -> str:
    if not has_labels(catalog.host_view(catalog.hosts.get(host)), request.labels):
        raise FleetError(Code.BAD_INPUT, f"{host} lacks the labels {describe(request.labels)}")
    return host


def _candidates_for(catalog: Catalog, request: RunRequest) -> list[Host]:
    return candidates([catalog.host_view(host) for host in catalog.hosts], request.labels)


async def _choose(
    catalog: Catalog,
    request: RunRequest,
    agents: Sequence[AgentIntent],
    count: int,
    *,
    needs_slot: bool = True,
) -> list[str]:
    def decidable() -> bool:
        contacts = {view.contact for view in _candidates_for(catalog, request)}
        return CONTACT_CONNECTED in contacts or CONTACT_CONNECTING not in contacts

    await catalog.hosts.wake()
    await catalog.replicas.changes.until(decidable, REACH_SECONDS)
    views = _candidates_for(catalog, request)
    # With nowhere else to go there is nothing to place, and slots bound only placement.
    if [view.name for view in views] == [LOCAL]:
        return [LOCAL] * len(agents) * count
    able = [await agent_inventory.hosts_with(agent, views, catalog.hosts) for agent in agents]
    return assign([hosts for hosts in able for _ in range(count)], needs_slot=needs_slot)
