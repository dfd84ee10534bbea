"""The hosts that the user has added, each with its reconnect loop."""

import asyncio
from collections.abc import Collection, Iterator

from orca_controller.hosts.dialer import Dialer
from orca_controller.hosts.host import REACH_SECONDS, Host, HostConfig, HostListener
from orca_controller.hosts.session import Session
from orca_controller.links.base import HostLink
from orca_controller.store import tables
from orca_controller.store.store import Store, upsert
from orca_machine import clock
from orca_machine.daemon.service import Tasks
from orca_proto.errors import Code, FleetError, unknown
from orca_proto.names import LOCAL
from orca_proto.v1.hosts_pb2 import CONTACT_CONNECTING, HostSettings

# A controller that has just started delays its listings this long while first dials are under way.
# Otherwise the command that started it would always find every job unverifiable.
_FIRST_DIAL_SECONDS = 3.0
_RETIRE_SECONDS = 1.0


class Hosts:
    def __init__(
        self, store: Store, listener: HostListener, dialer: Dialer, tasks: Tasks, server_name: str = ""
    ) -> None:
        """`server_name` is for a remote controller: the host that it runs on. It has no `local`."""
        self._store = store
        self._listener = listener
        self._dialer = dialer
        self._tasks = tasks
        self._server_name = server_name
        self._hosts: dict[str, Host] = {}
        self._loops: dict[str, asyncio.Task[None]] = {}
        self._started_at = clock.now()

    async def load(self) -> None:
        for row in await self._store.read(tables.hosts.select()):
            settings = HostSettings.FromString(row.settings)
            config = HostConfig(row.name, settings, row.root, row.relay_id, row.warnings.splitlines())
            self._hosts[row.name] = Host(config, self._dialer, self._listener, row.observed_at)
        if LOCAL not in self._hosts and not self._server_name:
            await self.put(HostConfig(LOCAL, HostSettings(target=LOCAL)))

    def __iter__(self) -> Iterator[Host]:
        return iter(sorted(self._hosts.values(), key=lambda host: (host.name != LOCAL, host.name)))

    def find(self, name: str) -> Host | None:
        return self._hosts.get(name)

    def get(self, name: str) -> Host:
        self.refuse_local_on_server(name)
        if host := self._hosts.get(name):
            return host
        raise unknown(
            "host", name, self._hosts, "`orca-fleet hosts list` lists them, and `hosts add` adds one."
        )

    def one_or_all(self, name: str) -> list[Host]:
        return [self.get(name)] if name else list(self)

    async def reach(self, name: str) -> Session:
        return await self.get(name).reach()

    def refuse_local_on_server(self, name: str) -> None:
        if name == LOCAL and (server := self._server_name):
            raise FleetError(
                Code.BAD_INPUT,
                f"local is your own machine, which the controller on {server} does not reach",
                f"`orca-fleet controller use local` goes back to it; the server is the host {server}.",
            )

    async def put(self, config: HostConfig) -> Host:
        host = self._hosts.get(config.name) or Host(config, self._dialer, self._listener, None)
        await self._store.write(
            *upsert(
                tables.hosts,
                name=config.name,
                settings=config.settings.SerializeToString(),
                root=config.root,
                relay_id=config.relay_id,
                warnings="\n".join(config.warnings),
                observed_at=host.observed_at,
            )
        )
        host.config = config
        if config.name not in self._hosts and config.name != LOCAL:
            self._listener.host_added(host)
        self._hosts[config.name] = host
        return host

    async def redial(self, host: Host, link: HostLink | None = None) -> None:
        await self.disconnect(host)
        host.reset()
        self._loops[host.name] = self._tasks.start(f"link to {host.name}", host.run(link))

    async def disconnect(self, host: Host) -> None:
        if loop := self._loops.pop(host.name, None):
            loop.cancel()
            await asyncio.wait([loop])

    async def remove(self, host: Host) -> None:
        await self.retire_relay(host.name)
        await self.disconnect(host)
        del self._hosts[host.name]
        self._listener.host_removed(host)
        await self._store.write(tables.hosts.delete().where(tables.hosts.c.name == host.name))

    async def retire_relay(self, name: str) -> None:
        """Lets a host's relay exit if it has nothing to do. One that stays does no harm."""
        if (host := self.find(name)) and host.session:
            await host.session.retire(_RETIRE_SECONDS)

    async def wake(self, seconds: float = _FIRST_DIAL_SECONDS) -> None:
        """Dials every host that is down. A new controller also waits up to `seconds` for its first dials."""
        for host in self:
            host.dial_now()
        await self._wait_for_first_dials(self._hosts.values(), seconds)
        if local := self.find(LOCAL):  # never out of reach, but its relay may have to start on a busy machine
            await self._wait_for_first_dials([local], REACH_SECONDS)

    async def _wait_for_first_dials(self, hosts: Collection[Host], seconds: float) -> None:
        await self._listener.changes.until(
            lambda: all(host.contact != CONTACT_CONNECTING for host in hosts),
            max(0, self._started_at + seconds - clock.now()),
        )
