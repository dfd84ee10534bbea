"""One host, and the one loop that keeps in touch with it.

connecting -> connected -> unreachable -> connected ...   by itself, for ever
any of them -> refused                                     until a person acts, or their agent has a new key
"""

import logging
import random
import time
from dataclasses import dataclass, field
from typing import Protocol

from orca_controller.hosts import session as sessions
from orca_controller.hosts.dialer import Dialer
from orca_controller.hosts.feed import Update
from orca_controller.hosts.host_clock import HostClock
from orca_controller.hosts.session import Session, Silence
from orca_controller.links.base import HostLink
from orca_controller.links.login import InteractionNeeded, Login
from orca_controller.replicas.verdict import Liveness
from orca_machine import clock
from orca_machine.daemon.service import Changes
from orca_proto import rpc
from orca_proto.errors import Code, FleetError
from orca_proto.names import LOCAL
from orca_proto.v1.hosts_pb2 import (
    CONTACT_CONNECTED,
    CONTACT_CONNECTING,
    CONTACT_REFUSED,
    CONTACT_UNREACHABLE,
    Contact,
    HostSettings,
)

log = logging.getLogger(__name__)

DEFAULT_SLOTS = 4
# How long a command waits for a host that neither answers nor fails.
REACH_SECONDS = 10.0
# However many commands ask for a dial, they are this far apart.
_LEAST_PAUSE = 0.5
# A link that lasted this long was sound, and its loss starts the back-off afresh.
_SOUND_SECONDS = 5.0
_NEEDS_A_PERSON = frozenset(
    {Code.AUTH_FAILED, Code.HOST_KEY_UNKNOWN, Code.HOST_KEY_CHANGED, Code.WRONG_RELAY, Code.UNSUPPORTED_HOST}
)


def pause_after(failures: int, outage: float, jitter: float) -> float:
    """From the start of one dial to the next. `jitter`, from 0 to 1, keeps hosts from dialling in step."""
    cap = 3.0 if outage < 600 else 30.0
    return min(cap, 0.25 * 2.0 ** min(failures, 10)) * (1 - jitter / 3)


@dataclass(frozen=True)
class HostConfig:
    name: str
    settings: HostSettings
    # Where the relay is installed, and the id that it had then.
    root: str = ""
    relay_id: str = ""
    warnings: list[str] = field(default_factory=list)


class Listener(Protocol):
    def updated(self, host: "Host", update: Update) -> None: ...

    def contact_changed(self, host: "Host") -> None: ...

    def heard(self, host: "Host") -> None:
        """A probe has come back."""


def wrong_relay(name: str, message: str) -> FleetError:
    return FleetError(
        Code.WRONG_RELAY,
        message,
        f"If the machine was replaced or wiped, run `orca-fleet hosts remove {name}` and add it again.",
    )


class Host:
    def __init__(
        self, config: HostConfig, dialer: Dialer, listener: Listener, observed_at: float | None
    ) -> None:
        self.config = config
        self.name = config.name
        self.contact: Contact.ValueType = CONTACT_CONNECTING
        self.trouble: FleetError | None = None
        self.session: Session | None = None
        self.observed_at = observed_at
        self.clock = HostClock()
        self.changes = Changes()
        self._dialer = dialer
        self._listener = listener
        self._probe_sent_at: float | None = None
        self._dial_wanted = self._needed = False
        self._dials_begun = self._dials_ended = 0

    @property
    def slots(self) -> int:
        return self.config.settings.slots if self.config.settings.HasField("slots") else DEFAULT_SLOTS

    @property
    def liveness(self) -> Liveness:
        if self.session:
            return Liveness(self._probe_sent_at)
        if not self.trouble:
            return Liveness(silence=f"connecting to {self.name}")
        state = "refused us" if self.contact == CONTACT_REFUSED else "is unreachable"
        return Liveness(silence=f"{self.name} {state}: {self.trouble.message}")

    @property
    def _awaits_a_key(self) -> bool:
        return bool(self.trouble and self.trouble.code == Code.AUTH_FAILED)

    @property
    def _has_given_up(self) -> bool:
        return self.contact == CONTACT_REFUSED and not self._awaits_a_key

    def dial_now(self) -> None:
        if self.contact == CONTACT_UNREACHABLE or self._awaits_a_key:
            self._dial_wanted = True
            self.changes.announce()

    async def look(self, seconds: float = REACH_SECONDS) -> None:
        """Waits for one fresh dial, unless it is connected."""
        begun = self._dials_begun
        self._dial_wanted = True
        self.changes.announce()
        await self.changes.until(
            lambda: self.session or self._has_given_up or self._dials_ended > begun, seconds
        )

    async def reach(self, seconds: float = REACH_SECONDS) -> Session:
        """The open session, after one fresh dial if there is none. A failure means that nothing was sent."""
        if not self.session:
            self._needed = True
            await self.look(seconds)
        if self.session:
            return self.session
        hint = "It is dialled again by itself; `orca-fleet hosts list` shows when it is back."
        if self.contact == CONTACT_REFUSED and self.trouble:
            hint = self.trouble.hint
        raise FleetError(
            Code.UNREACHABLE,
            self.liveness.silence if self.trouble else f"{self.name} has not answered yet",
            hint,
        )

    async def keep(self, link: HostLink | None = None) -> None:
        """Runs until it is cancelled or only a person can help. `link` is one that is open already."""
        self.contact, self.trouble = CONTACT_CONNECTING, None
        failures, down_since = 0, clock.now()
        last = Login()
        try:
            while True:
                began = clock.now()
                self._dials_begun += 1
                login, self._dial_wanted, self._needed = Login(wake=self._needed), False, False
                try:
                    settings = self.config.settings
                    if not self._awaits_a_key or await self._dialer.may_try_again(
                        settings, last, is_needed=login.wake
                    ):
                        last = login
                        link = link or await self._dialer.dial(self.name, settings, login)
                        await self._converse(link)
                except Exception as cause:
                    self._lost(error := rpc.explain(cause))
                    # A relay that restarts must not cost a person another login.
                    if link and (isinstance(error, Silence) or not link.is_logged_in):
                        link.close()
                        link = None
                finally:
                    self._dials_ended = self._dials_begun
                    self.changes.announce()
                if self._has_given_up:
                    return
                if self._probe_sent_at and self._probe_sent_at - began > _SOUND_SECONDS:
                    failures, down_since = 0, clock.now()
                else:
                    failures += 1
                await self._pause(began, pause_after(failures, clock.now() - down_since, random.random()))
        finally:
            if link:
                link.close()

    async def _pause(self, began: float, seconds: float) -> None:
        # In short steps, as the loop's own clock stands still in a sleep: a wake then dials at once.
        while (
            left := began + (min(seconds, _LEAST_PAUSE) if self._dial_wanted else seconds) - clock.now()
        ) > 0:
            wanted = self._dial_wanted
            await self.changes.until(lambda: self._dial_wanted != wanted, min(left, 1.0))  # noqa: B023

    async def _converse(self, link: HostLink) -> None:
        launcher = self._dialer.launcher(self.name, self.config.root)
        key = f"{self._dialer.controller_id}/{self.name}"
        try:
            async with sessions.opened(
                self.name, link, launcher, key, self._dialer.runtime, self.clock
            ) as session:
                if self.name != LOCAL and session.welcome.relay_id != self.config.relay_id:
                    raise FleetError(
                        Code.WRONG_RELAY, "another relay answers there than the one that was added"
                    )
                await link.keep_awake(launcher)
                try:
                    await session.follow(
                        lambda update: self._listener.updated(self, update),
                        lambda sent: self._vouched(session, sent),
                    )
                except FleetError as error:
                    self._lost(error)  # at once: closing the session may take a moment
                    if isinstance(error, Silence):
                        link.close()
                    raise
                finally:
                    self.session = None
        finally:
            link.started = None

    def _vouched(self, session: Session, sent_at: float) -> None:
        self._probe_sent_at = sent_at
        self.observed_at = time.time() - (clock.now() - sent_at)
        if not self.session:
            self._dial_wanted = self._needed = False
            self.session, self.contact, self.trouble = session, CONTACT_CONNECTED, None
            log.info("%s is connected", self.name)
            self._listener.contact_changed(self)
            self.changes.announce()
        self._listener.heard(self)

    def _lost(self, error: FleetError) -> None:
        contact = CONTACT_REFUSED if error.code in _NEEDS_A_PERSON else CONTACT_UNREACHABLE
        if error.code == Code.WRONG_RELAY:
            error = wrong_relay(self.name, error.message)
        elif contact == CONTACT_REFUSED:
            login = f"`orca-fleet hosts login {self.name}`"
            hint = (
                f"Run {login}." if isinstance(error, InteractionNeeded) else f"{error.hint} Then run {login}."
            )
            error = FleetError(error.code, error.message, hint)
        before, said = self.contact, self.trouble and self.trouble.message
        self.session, self.contact, self.trouble = None, contact, error
        if said != error.message:
            log.warning("%s", self.liveness.silence)
        if contact != before:
            self._listener.contact_changed(self)
