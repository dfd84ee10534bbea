"""How a controller on a server differs: `local` is not this machine, and the user's keys are not here."""

import asyncio
import contextlib
import os
from dataclasses import dataclass

import msgspec

from orca_controller.alerts.rules import Rules
from orca_controller.hosts import session as sessions
from orca_controller.hosts.dialer import Dialer
from orca_controller.hosts.host import Host, HostConfig
from orca_controller.hosts.hosts import Hosts
from orca_controller.links.base import HostLink
from orca_controller.links.local import LocalLink
from orca_controller.links.login import Login
from orca_controller.parts import Parts
from orca_controller.replicas.events import Events
from orca_controller.replicas.job_replicas import JobReplicas
from orca_controller.store.store import Store
from orca_machine.daemon.controller_location import ControllerLocation
from orca_machine.daemon.service import Tasks
from orca_proto.errors import Code, FleetError
from orca_proto.names import LOCAL
from orca_proto.rpc import Context, served
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.hosts_pb2 import HostSettings
from orca_proto.v1.model_pb2 import Empty
from orca_proto.v1.remote_pb2 import FleetExport, KnownHost

# Settings that name a file or a program of the user's machine.
_NOT_INHERITED = ("ssh_config", "identity", "python_archive", "transport", "openssh_because")


class Identity(msgspec.Struct):
    name: str
    target: str


class ServerDialer(Dialer):
    def __init__(self, seat: ControllerLocation, controller_id: str) -> None:
        super().__init__(seat.home, seat.paths.runtime, controller_id)
        self.own = msgspec.json.decode(seat.identity.read_bytes(), type=Identity)

    async def dial(self, name: str, settings: HostSettings, login: Login | None = None) -> HostLink:
        if Identity(name, settings.target) == self.own:
            return LocalLink()
        self.ssh_agent = ""  # a client names a socket on its own machine
        return await super().dial(name, settings, login)


class ServerHosts(Hosts):
    def __init__(
        self, store: Store, events: Events, replicas: JobReplicas, dialer: ServerDialer, tasks: Tasks
    ) -> None:
        super().__init__(store, events, replicas, dialer, tasks)
        self._name = dialer.own.name

    async def put(self, config: HostConfig) -> Host:
        """`local`, which a controller gives itself as it starts, is not kept."""
        if config.name == LOCAL:
            return Host(config, self._dialer, self._replicas, None)
        return await super().put(config)

    def get(self, name: str) -> Host:
        self._refuse_local(name)
        return super().get(name)

    def check_name_free(self, name: str) -> None:
        self._refuse_local(name)
        super().check_name_free(name)

    def _refuse_local(self, name: str) -> None:
        if name == LOCAL:
            raise FleetError(
                Code.BAD_INPUT,
                f"local is your own machine, which the controller on {self._name} does not reach",
                f"`orca-fleet controller use local` goes back to it; the server is the host {self._name}.",
            )


@dataclass
class Serving:
    parts: Parts
    rules: Rules

    def __post_init__(self) -> None:
        self._inheriting = asyncio.Lock()

    @served
    async def Attend(self, request: Empty, context: Context) -> None:
        while True:
            await context.write(Empty())
            await asyncio.sleep(sessions.PROBE_SECONDS)

    @served
    async def ImportFleet(self, request: FleetExport, context: Context) -> Listing:
        async with self._inheriting:
            outcomes = await asyncio.gather(*map(self._take_on, request.hosts))
            hosts = [each for each in outcomes if isinstance(each, Host)]
            await self.rules.inherit(request.controller, request.rules, hosts)
        return Listing(notices=[each for each in outcomes if isinstance(each, str)])

    async def _take_on(self, known: KnownHost) -> Host | str:
        """The host, or why it is left out."""
        hosts = self.parts.hosts
        if same := [host for host in hosts if host.config.relay_id == known.relay_id]:
            return same[0]
        for name in _NOT_INHERITED:
            known.settings.ClearField(name)  # type: ignore[arg-type]
        try:
            hosts.check_name_free(known.name)
            hosts.reserved.add(known.name)
            try:
                link = await self._find(known)
                host = await hosts.put(HostConfig(known.name, known.settings, known.root, known.relay_id))
            finally:
                hosts.reserved.remove(known.name)
        except FleetError as error:
            return (
                f"{known.name} is left out, as the server cannot take it on: {error.message}. "
                f"`orca-fleet hosts add {known.name} TARGET` adds it from there, with its jobs"
            )
        await hosts.redial(host, link)
        return host

    async def _find(self, known: KnownHost) -> HostLink:
        """By its target, and failing that by what the user's own ssh config makes of it."""
        try:
            return await self._dial(known)
        except FleetError:
            if known.address in ("", known.settings.target):
                raise
        known.settings.target = known.address
        return await self._dial(known)

    async def _dial(self, known: KnownHost) -> HostLink:
        dialer, key = self.parts.dialer, os.urandom(8).hex()
        with contextlib.ExitStack() as undo:
            link = await dialer.find_way(known.name, known.settings, Login())
            undo.callback(link.close)
            launcher = dialer.launcher(known.name, known.root)
            async with sessions.opened(known.name, link, launcher, key, dialer.runtime) as session:
                if session.welcome.relay_id != known.relay_id:
                    raise FleetError(Code.WRONG_RELAY, "its target leads to another machine from there")
            undo.pop_all()
        return link
