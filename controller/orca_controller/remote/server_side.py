"""What only a remote controller does: reaching its own machine as a host, and importing a fleet."""

import asyncio
import contextlib
from dataclasses import dataclass
from pathlib import Path

import msgspec

from orca_controller.alerts.rules import AlertRuleSync
from orca_controller.hosts.dialer import Dialer
from orca_controller.hosts.host import Host, HostConfig
from orca_controller.hosts.session import open_session
from orca_controller.links.base import HostLink
from orca_controller.links.local import LocalLink
from orca_controller.links.login import Login
from orca_controller.remote import own_key
from orca_controller.replicas.catalog import Catalog
from orca_machine.daemon.controller_location import ControllerLocation
from orca_proto import rpc
from orca_proto.errors import Code, FleetError
from orca_proto.v1.hosts_pb2 import HostSettings
from orca_proto.v1.remote_pb2 import FleetExport, FleetImported, KnownHost

# Settings that name a file or a program of the user's machine.
_NOT_IMPORTED = ("ssh_config", "identity", "python_archive", "transport", "openssh_because")


class Identity(msgspec.Struct):
    name: str
    target: str


class ServerDialer(Dialer):
    def __init__(self, location: ControllerLocation, controller_id: str) -> None:
        super().__init__(location.home, location.paths.runtime, controller_id)
        self.identity = msgspec.json.decode(location.identity.read_bytes(), type=Identity)

    async def dial(self, name: str, settings: HostSettings, login: Login | None = None) -> HostLink:
        if Identity(name, settings.target) == self.identity:
            return LocalLink()
        self.ssh_agent = ""  # a client names a socket on its own machine
        return await super().dial(name, settings, login)


@dataclass
class FleetImporter:
    catalog: Catalog
    rules: AlertRuleSync
    dialer: Dialer
    # The file of the server's own SSH key.
    key: Path

    def __post_init__(self) -> None:
        self._importing = asyncio.Lock()

    async def public_key(self) -> str:
        async with self._importing:
            return await asyncio.to_thread(own_key.public_key, self.key)

    async def import_fleet(self, fleet: FleetExport) -> FleetImported:
        async with self._importing:
            outcomes = await asyncio.gather(*map(self._import_host, fleet.hosts))
            hosts = [each for each in outcomes if isinstance(each, Host)]
            await self.rules.adopt(fleet.controller, fleet.rules, hosts)
        pairs = zip(fleet.hosts, outcomes, strict=True)
        left_out = {known.name: rpc.to_wire(each) for known, each in pairs if isinstance(each, FleetError)}
        return FleetImported(left_out=left_out)

    async def _import_host(self, known: KnownHost) -> Host | FleetError:
        """The host, or why it is left out."""
        for host in self.catalog.hosts:
            if host.config.relay_id == known.relay_id:
                return host
        for name in _NOT_IMPORTED:
            known.settings.ClearField(name)  # type: ignore[arg-type]
        if known.has_own_key:
            known.settings.identity = str(self.key)
        try:
            with self.catalog.reserved_for_host(known.name):
                link = await self._find(known)
                host = await self.catalog.hosts.put(
                    HostConfig(known.name, known.settings, known.root, known.relay_id)
                )
        except FleetError as error:
            return error
        await self.catalog.hosts.redial(host, link)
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

    async def _log_in(self, known: KnownHost) -> HostLink:
        """It accepts a new host key only if the user's own known_hosts has it."""
        try:
            return await self.dialer.dial_with_fallback(known.name, known.settings, Login())
        except FleetError as error:
            if error.code != Code.HOST_KEY_UNKNOWN or error.fingerprint not in known.fingerprints:
                raise
            login = Login(fingerprint=error.fingerprint)
        return await self.dialer.dial_with_fallback(known.name, known.settings, login)

    async def _dial(self, known: KnownHost) -> HostLink:
        with contextlib.ExitStack() as undo:
            link = await self._log_in(known)
            undo.callback(link.close)
            async with open_session(known.name, link, self.dialer, known.root) as session:
                if session.welcome.relay_id != known.relay_id:
                    raise FleetError(Code.WRONG_RELAY, "its target leads to another machine from there")
            undo.pop_all()
        return link
