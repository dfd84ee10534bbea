"""One host, and the session with its relay."""

import time
from dataclasses import dataclass, field
from typing import Protocol

from orca_controller.hosts.dialer import Dialer
from orca_controller.hosts.errors import Silence, wrong_relay, wrong_relay_hint
from orca_controller.hosts.feed import Update
from orca_controller.hosts.host_clock import HostClock
from orca_controller.hosts.liveness import Liveness
from orca_controller.hosts.reconnect import Reconnector
from orca_controller.hosts.session import Session, open_session
from orca_controller.links.base import HostLink
from orca_controller.links.login import InteractionNeeded
from orca_machine import clock
from orca_machine.daemon.service import Changes
from orca_proto.errors import Code, FleetError
from orca_proto.names import LOCAL
from orca_proto.v1.hosts_pb2 import CONTACT_REFUSED, HostSettings

DEFAULT_SLOTS = 4
# How long a command waits for a host that neither answers nor fails.
REACH_SECONDS = 10.0


@dataclass(frozen=True)
class HostConfig:
    name: str
    settings: HostSettings
    # Where the relay is installed, and the id that it had when the host was added.
    root: str = ""
    relay_id: str = ""
    warnings: list[str] = field(default_factory=list)


class HostListener(Protocol):
    # Announced whenever a host's contact or jobs have changed.
    changes: Changes

    def host_added(self, host: "Host") -> None: ...

    def host_removed(self, host: "Host") -> None: ...

    def updated(self, host: "Host", update: Update) -> None: ...

    def contact_changed(self, host: "Host") -> None: ...

    def probe_echoed(self, host: "Host") -> None: ...


class Host(Reconnector):
    refusals = (*Reconnector.refusals, Code.WRONG_RELAY, Code.UNSUPPORTED_HOST)

    def __init__(
        self, config: HostConfig, dialer: Dialer, listener: HostListener, observed_at: float | None
    ) -> None:
        super().__init__(config.name, dialer)
        self.config = config
        self.session: Session | None = None
        self.observed_at = observed_at
        self.clock = HostClock()
        self._listener = listener

    @property
    def settings(self) -> HostSettings:
        return self.config.settings

    @property
    def is_connected(self) -> bool:
        return self.session is not None

    @property
    def slots(self) -> int:
        return self.settings.slots if self.settings.HasField("slots") else DEFAULT_SLOTS

    @property
    def liveness(self) -> Liveness:
        return Liveness(self._probe_sent_at) if self.session else Liveness(silence=self.outage)

    def current_session(self) -> Session:
        """Raises `unreachable` if there is none. It does not dial."""
        if self.session is None:
            raise FleetError(Code.UNREACHABLE, self.outage)
        return self.session

    async def reach(self, seconds: float = REACH_SECONDS) -> Session:
        """The open session, after one fresh dial if there is none. A failure means that nothing was sent."""
        await self.try_to_connect(seconds, is_needed=True)
        if self.session:
            return self.session
        hint = "It is dialled again by itself; `orca-fleet hosts list` shows when it is back."
        if self.contact == CONTACT_REFUSED and self.trouble:
            hint = self.trouble.hint
        message = self.outage if self.trouble else f"{self.name} has not answered yet"
        raise FleetError(Code.UNREACHABLE, message, hint)

    async def run(self, link: HostLink | None = None) -> None:
        """`link` is one that is open already."""
        self._link = link
        try:
            await self._keep_connected()
        finally:
            self._drop_link()

    async def _serve(self, link: HostLink) -> None:
        root, key = self.config.root, f"{self._dialer.controller_id}/{self.name}"
        async with open_session(self.name, link, self._dialer, root, key, self.clock) as session:
            if self.name != LOCAL and session.welcome.relay_id != self.config.relay_id:
                raise wrong_relay(self.name)
            await link.keep_awake(self._dialer.launcher(self.name, root))
            try:
                await session.follow(
                    lambda update: self._listener.updated(self, update),
                    lambda sent_at: self._probe_echoed(session, sent_at),
                )
            except FleetError as error:
                self._lost(error)  # at once, as closing the session may take a moment
                if isinstance(error, Silence):
                    link.close()
                raise
            finally:
                self.session = None

    def _probe_echoed(self, session: Session, sent_at: float) -> None:
        self._probe_sent_at = sent_at
        self.observed_at = time.time() - (clock.now() - sent_at)
        if not self.session:
            self.session = session
            self._connected()
            self._listener.contact_changed(self)
        self._listener.probe_echoed(self)

    def _lost(self, error: FleetError) -> None:
        if error.code in self.refusals:
            error = FleetError(error.code, error.message, self._refusal_hint(error))
        before, self.session = self.contact, None
        super()._lost(error)
        if self.contact != before:
            self._listener.contact_changed(self)

    def _refusal_hint(self, error: FleetError) -> str:
        if error.code == Code.WRONG_RELAY:
            return wrong_relay_hint(self.name)
        login = f"`orca-fleet hosts login {self.name}`"
        return f"Run {login}." if isinstance(error, InteractionNeeded) else f"{error.hint} Then run {login}."
