"""Gathers the facts that placement decides on."""

from collections.abc import Sequence

from orca_controller.hosts import agent_inventory
from orca_controller.hosts.host import REACH_SECONDS
from orca_controller.jobs import fan_out, placement
from orca_controller.parts import Parts
from orca_controller.repos.worktree_finder import WorktreeFinder
from orca_proto.errors import Code, FleetError
from orca_proto.names import LOCAL
from orca_proto.v1 import hosts_pb2
from orca_proto.v1.agents_pb2 import AgentIntent
from orca_proto.v1.hosts_pb2 import CONTACT_CONNECTED, CONTACT_CONNECTING
from orca_proto.v1.run_pb2 import RunRequest


class Placer:
    def __init__(self, parts: Parts) -> None:
        self._hosts = parts.hosts
        self._replicas = parts.replicas

    async def one(self, request: RunRequest, *, needs_slot: bool = True) -> str:
        if request.intent.beside_job:
            return self._replicas.resolve(request.intent.beside_job).host.name
        if request.intent.worktree:
            entry = await WorktreeFinder(self._hosts, self._replicas).named(
                request.intent.worktree, request.host
            )
            return self._named(entry.host, request)
        if request.host:
            return self._named(request.host, request)
        return (await self._choose(request, [request.intent.agent], 1, needs_slot=needs_slot))[0]

    async def several(self, request: RunRequest) -> list[str]:
        """The host of each job of a fan-out."""
        spread, size = request.fan_out, fan_out.size(request)
        fan_out.check_size(size)
        hosts = [self._named(host, request) for host in spread.hosts]
        if spread.each_host:
            hosts = hosts or [view.name for view in self._views(request)]
            fan_out.check_size(size * len(hosts))
            return [host for host in hosts for _ in range(size)]
        if hosts:
            return [hosts[number % len(hosts)] for number in range(size)]
        return await self._choose(request, spread.agents or [request.intent.agent], spread.count)

    def _named(self, host: str, request: RunRequest) -> str:
        if not placement.has_labels(self._hosts.view(self._hosts.get(host)), request.labels):
            raise FleetError(Code.BAD_INPUT, f"{host} lacks the labels {placement.describe(request.labels)}")
        return host

    def _views(self, request: RunRequest) -> list[hosts_pb2.Host]:
        return placement.candidates([self._hosts.view(host) for host in self._hosts], request.labels)

    async def _choose(
        self, request: RunRequest, agents: Sequence[AgentIntent], count: int, *, needs_slot: bool = True
    ) -> list[str]:
        def decidable() -> bool:
            contacts = {view.contact for view in self._views(request)}
            return CONTACT_CONNECTED in contacts or CONTACT_CONNECTING not in contacts

        await self._hosts.wake()
        await self._replicas.changes.until(decidable, REACH_SECONDS)
        views = self._views(request)
        # With nowhere else to go there is nothing to place, and slots bound only placement.
        if [view.name for view in views] == [LOCAL]:
            return [LOCAL] * len(agents) * count
        able = [await agent_inventory.having(agent, views, self._hosts) for agent in agents]
        return placement.deal([hosts for hosts in able for _ in range(count)], needs_slot=needs_slot)
