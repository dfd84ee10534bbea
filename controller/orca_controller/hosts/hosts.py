"""The hosts that the user has added, each with its running loop."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator

from orca_controller.hosts.dialer import Dialer
from orca_controller.hosts.host import REACH_SECONDS, Host, HostConfig
from orca_controller.hosts.session import Silence
from orca_controller.links.base import HostLink
from orca_controller.replicas.events import Events
from orca_controller.replicas.job_replicas import JobEntry, JobReplicas
from orca_controller.store import tables
from orca_controller.store.store import Store, replacing
from orca_machine import clock
from orca_machine.daemon.service import Tasks
from orca_proto.errors import Code, FleetError, unknown
from orca_proto.names import LOCAL, printable
from orca_proto.v1 import hosts_pb2
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.host_admin_pb2_grpc import RelayAdminStub
from orca_proto.v1.hosts_pb2 import CONTACT_CONNECTING, HostSettings
from orca_proto.v1.model_pb2 import Empty

# A controller that has just started answers no listing for this long while first dials are under way.
# Otherwise the command that started it would always find every job unverifiable.
_FIRST_DIAL_SECONDS = 3.0
_RETIRE_SECONDS = 1.0


class Hosts:
    def __init__(
        self, store: Store, events: Events, replicas: JobReplicas, dialer: Dialer, tasks: Tasks
    ) -> None:
        self._store = store
        self._events = events
        self._replicas = replicas
        self._dialer = dialer
        self._tasks = tasks
        self._hosts: dict[str, Host] = {}
        self._loops: dict[str, asyncio.Task[None]] = {}
        self._started_at = clock.now()
        # Names of hosts that are being added.
        self.reserved: set[str] = set()
        # Each hears of a host that is being removed, while its session is still open.
        self.leaving: list[Callable[[Host], Awaitable[None]]] = []
        self.plans: set[str] = set()

    async def load(self) -> None:
        for row in await self._store.read(tables.hosts.select()):
            settings = HostSettings.FromString(row.settings)
            config = HostConfig(row.name, settings, row.root, row.relay_id, row.warnings.splitlines())
            self._hosts[row.name] = Host(config, self._dialer, self._replicas, row.observed_at)
        if LOCAL not in self._hosts:
            await self.put(HostConfig(LOCAL, HostSettings(target=LOCAL)))
        await self._replicas.load(self._hosts)
        for host in self:
            await self.redial(host)

    def __iter__(self) -> Iterator[Host]:
        return iter(sorted(self._hosts.values(), key=lambda host: (host.name != LOCAL, host.name)))

    def find(self, name: str) -> Host | None:
        return self._hosts.get(name)

    def get(self, name: str) -> Host:
        if host := self._hosts.get(name):
            return host
        raise unknown(
            "host", name, self._hosts, "`orca-fleet hosts list` lists them, and `hosts add` adds one."
        )

    def check_name_free(self, name: str) -> None:
        """Hosts, jobs, groups and plans share one set of names."""
        if name in self._hosts or name in self.reserved:
            raise FleetError(Code.NAME_TAKEN, f"{name} is the name of a host", "Choose another name.")
        if name in self.plans:
            raise FleetError(
                Code.NAME_TAKEN,
                f"{name} is the name of a plan",
                f"Choose another name. Once its work is merged, `orca-fleet tasks rm {name}` frees it.",
            )
        if self._replicas.group(name):
            raise FleetError(
                Code.NAME_TAKEN, f"{name} is the name of a group", f"`orca-fleet rm --stop {name}` frees it."
            )
        for entry in self._replicas.named(name):
            reuse = "`run --replace` reuses it" if entry.exited else f"`orca-fleet rm --stop {name}` frees it"
            raise FleetError(
                Code.NAME_TAKEN,
                f"{name} is the name of a job on {entry.host.name}",
                f"Choose another name; {reuse}.",
            )

    async def put(self, config: HostConfig) -> Host:
        host = self._hosts.get(config.name) or Host(config, self._dialer, self._replicas, None)
        await self._store.write(
            *replacing(
                tables.hosts,
                name=config.name,
                settings=config.settings.SerializeToString(),
                root=config.root,
                relay_id=config.relay_id,
                warnings="\n".join(config.warnings),
                observed_at=host.observed_at,
            )
        )
        if config.name not in self._hosts and config.name != LOCAL:
            self._events.add("host.added", config.name, config.settings.target)
        host.config = config
        self._hosts[config.name] = host
        return host

    async def redial(self, host: Host, link: HostLink | None = None) -> None:
        await self.hang_up(host)
        host.contact, host.trouble = CONTACT_CONNECTING, None
        self._loops[host.name] = self._tasks.start(f"link to {host.name}", host.keep(link))

    async def remove(self, host: Host) -> None:
        for settle in self.leaving:
            await settle(host)
        await self.retire(host)
        await self.hang_up(host)
        del self._hosts[host.name]
        for entry in self._replicas.on(host.name):
            self._replicas.remove(entry)
        self._events.add("host.removed", host.name)
        await self._store.write(tables.hosts.delete().where(tables.hosts.c.name == host.name))

    async def retire(self, host: Host) -> None:
        """Lets its relay go if it has nothing to do. One that stays does no harm."""
        if session := host.session:
            with contextlib.suppress(FleetError), session.calling():
                await RelayAdminStub(session.channel).Retire(
                    Empty(), metadata=session.metadata, timeout=_RETIRE_SECONDS
                )

    async def wake(self, seconds: float = _FIRST_DIAL_SECONDS) -> None:
        """A person is looking: dial whatever is down, and give a new controller's first dials `seconds`."""
        for host in self:
            host.dial_now()
        await self._first_dials(self._hosts.values(), seconds)
        if local := self.find(LOCAL):  # never out of reach, but its relay may have to start on a busy machine
            await self._first_dials([local], REACH_SECONDS)

    async def _first_dials(self, hosts: Collection[Host], seconds: float) -> None:
        await self._replicas.changes.until(
            lambda: all(host.contact != CONTACT_CONNECTING for host in hosts),
            max(0, self._started_at + seconds - clock.now()),
        )

    def view(self, host: Host) -> hosts_pb2.Host:
        view = hosts_pb2.Host(
            name=host.name,
            settings=host.config.settings,
            contact=host.contact,
            relay_id=host.config.relay_id,
            slots_used=self._replicas.slots_used(host.name),
            warnings=host.config.warnings,
        )
        view.settings.slots = host.slots
        if host.trouble:
            view.reason, view.hint = host.trouble.message, host.trouble.hint.replace(" NAME", f" {host.name}")
            view.went_silent = isinstance(host.trouble, Silence)
        if session := host.session:
            view.relay_pid, view.relay_version = session.welcome.pid, printable(session.welcome.version)
            view.relay_id, view.route = session.welcome.relay_id, session.route
            view.transport = session.link.transport
            if session.vitals and session.round_trip is not None:
                view.vitals.CopyFrom(session.vitals)
                view.round_trip = session.round_trip
        return view

    def listing(self, entries: Iterable[JobEntry], notices: Iterable[str] = ()) -> Listing:
        """The jobs, and the hosts that they are on."""
        entries = list(entries)
        hosts = dict.fromkeys(entry.host for entry in entries)
        return Listing(jobs=[entry.view() for entry in entries], hosts=map(self.view, hosts), notices=notices)

    async def hang_up(self, host: Host) -> None:
        if loop := self._loops.pop(host.name, None):
            loop.cancel()
            await asyncio.wait([loop])
