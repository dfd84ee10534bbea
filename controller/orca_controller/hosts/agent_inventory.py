"""Which agents the hosts have. They are asked each time: people install agents between two commands."""

import asyncio
from collections.abc import Sequence

from orca_controller.hosts.host import Host
from orca_controller.hosts.hosts import Hosts
from orca_proto.errors import Code, FleetError
from orca_proto.v1 import hosts_pb2
from orca_proto.v1.agent_calls_pb2 import AgentEntry, AgentListing, AgentsRequest
from orca_proto.v1.agent_calls_pb2_grpc import RelayAgentsStub
from orca_proto.v1.agents_pb2 import AgentIntent
from orca_proto.v1.hosts_pb2 import CONTACT_CONNECTED


async def _ask(host: Host, request: AgentsRequest) -> AgentListing | FleetError:
    session = host.session
    if session is None:
        return FleetError(Code.UNREACHABLE, host.liveness.silence)
    try:
        with session.calling():
            return await RelayAgentsStub(session.channel).FindAgents(request, metadata=session.metadata)
    except FleetError as error:
        return error


async def survey(request: AgentsRequest, hosts: Sequence[Host]) -> AgentListing:
    answers = await asyncio.gather(*(_ask(host, request) for host in hosts))
    listing, entries = AgentListing(), dict[str, AgentEntry]()
    for host, answer in zip(hosts, answers, strict=True):
        if isinstance(answer, FleetError):
            if answer.code in (Code.NOT_FOUND, Code.BAD_INPUT):
                raise answer
            listing.uncovered[host.name] = answer.message
            continue
        for found in answer.agents:
            entry = entries.setdefault(
                found.id, AgentEntry(id=found.id, command=found.command, status=found.status)
            )
            if path := found.installed.get(""):
                entry.installed[host.name] = path
            if "" in found.signed_in:
                entry.signed_in[host.name] = found.signed_in[""]
            if "" in found.keychain_locked:
                entry.keychain_locked[host.name] = True
                entry.keychain_hint = found.keychain_hint
    listing.agents.extend(entry for _, entry in sorted(entries.items()))
    return listing


async def having(
    wanted: AgentIntent, views: Sequence[hosts_pb2.Host], hosts: Hosts
) -> Sequence[hosts_pb2.Host]:
    """Those of `views` that could run it: all of them for a plain command, or if none is connected."""
    connected = [hosts.get(view.name) for view in views if view.contact == CONTACT_CONNECTED]
    if not wanted.agent or not connected:
        return views
    for refresh in (False, True):
        found = await survey(AgentsRequest(rows=wanted.rows, agent=wanted.agent, refresh=refresh), connected)
        if fitting := [view for view in views if any(view.name in each.installed for each in found.agents)]:
            return fitting
    asked = ", ".join(host.name for host in connected)
    raise FleetError(
        Code.NOT_FOUND,
        f"{wanted.agent} is installed on no connected host ({asked})",
        "`orca-fleet agents` shows what each host has; `--host local` runs it on this machine.",
    )
