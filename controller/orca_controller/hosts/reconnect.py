"""The one loop that keeps a connection to another machine: to a host's relay, or to a remote controller.

connecting -> connected -> unreachable -> connected ...   by itself, for ever
any of them -> refused                                     until the user acts, or ssh-agent has a new key
"""

import abc
import asyncio
import logging
import math
import random

from orca_controller.hosts.dialer import Dialer
from orca_controller.hosts.errors import Silence
from orca_controller.links.base import HostLink
from orca_controller.links.login import Login
from orca_machine import clock
from orca_machine.daemon.service import Changes
from orca_proto import rpc
from orca_proto.errors import Code, FleetError
from orca_proto.v1.hosts_pb2 import (
    CONTACT_CONNECTED,
    CONTACT_CONNECTING,
    CONTACT_REFUSED,
    CONTACT_UNREACHABLE,
    Contact,
    HostSettings,
)

log = logging.getLogger(__name__)

# However many commands ask for a dial, dials are this far apart.
_LEAST_PAUSE = 0.5
# A link that lasted this long was healthy, and its loss resets the back-off.
_HEALTHY_SECONDS = 5.0


def pause_after(failures: int, outage: float, jitter: float) -> float:
    """From the start of one dial to the next. `jitter`, from 0 to 1, keeps hosts from dialling in step."""
    cap = 3.0 if outage < 600 else 30.0
    return min(cap, 0.25 * 2.0 ** min(failures, 10)) * (1 - jitter / 3)


class Reconnector(abc.ABC):
    # Another try after one of these would fare no better, and could lock the account.
    refusals: tuple[Code, ...] = (Code.AUTH_FAILED, Code.HOST_KEY_UNKNOWN, Code.HOST_KEY_CHANGED)
    # If false, it dials only when asked to.
    redials = True

    def __init__(self, name: str, dialer: Dialer) -> None:
        self.name = name
        self.contact: Contact.ValueType = CONTACT_CONNECTING
        self.trouble: FleetError | None = None
        self.changes = Changes()
        self._dialer = dialer
        self._link: HostLink | None = None
        self._last_login = Login()
        self._dialling = asyncio.Lock()
        # When we sent the last probe that came back.
        self._probe_sent_at: float | None = None
        self._dial_wanted = False
        # Some command needs the machine, so the next dial may wake it.
        self._is_needed = False
        self._dials_begun = self._dials_ended = 0

    @property
    @abc.abstractmethod
    def settings(self) -> HostSettings: ...

    @property
    @abc.abstractmethod
    def is_connected(self) -> bool: ...

    @abc.abstractmethod
    async def _serve(self, link: HostLink) -> None:
        """Uses the link until it fails. Calls `_connected` once the other end answers."""

    @property
    def outage(self) -> str:
        """Why it is not connected."""
        if not self.trouble:
            return f"connecting to {self.name}"
        state = "refused us" if self.contact == CONTACT_REFUSED else "is unreachable"
        return f"{self.name} {state}: {self.trouble.message}"

    @property
    def _awaits_a_key(self) -> bool:
        return bool(self.trouble and self.trouble.code == Code.AUTH_FAILED)

    @property
    def _has_given_up(self) -> bool:
        return self.contact == CONTACT_REFUSED and not self._awaits_a_key

    def reset(self) -> None:
        self.contact, self.trouble = CONTACT_CONNECTING, None

    def dial_now(self) -> None:
        if self.contact == CONTACT_UNREACHABLE or self._awaits_a_key:
            self._dial_wanted = True
            self.changes.announce()

    async def try_to_connect(self, seconds: float, *, is_needed: bool = False) -> bool:
        """Waits for one fresh dial, unless it is connected. Returns False if the time ran out."""
        if self.is_connected:
            return True
        begun = self._dials_begun
        self._dial_wanted = True
        self._is_needed |= is_needed
        self.changes.announce()
        return await self.changes.until(
            lambda: self.is_connected or self._has_given_up or self._dials_ended > begun, seconds
        )

    async def _keep_connected(self) -> None:
        """Runs until it is cancelled, or only the user can help."""
        failures, down_since = 0, clock.now()
        while True:
            began = clock.now()
            await self._connect_once()
            if self._has_given_up:
                return
            if self._probe_sent_at and self._probe_sent_at - began > _HEALTHY_SECONDS:
                failures, down_since = 0, clock.now()
            else:
                failures += 1
            pause = pause_after(failures, clock.now() - down_since, random.random())
            await self._pause(began, pause if self.redials else math.inf)

    async def _connect_once(self) -> None:
        self._dials_begun += 1
        is_needed = self._is_needed
        self._dial_wanted = self._is_needed = False
        try:
            if link := await self._open_link(is_needed=is_needed):
                try:
                    await self._serve(link)
                finally:
                    link.started = None
        except Exception as cause:
            error = rpc.explain(cause)
            self._lost(error)
            # A daemon that restarts must not cost the user another login.
            if self._link and (isinstance(error, Silence) or not self._link.is_logged_in):
                self._drop_link()
        finally:
            self._dials_ended = self._dials_begun
            self.changes.announce()

    async def _open_link(self, *, is_needed: bool) -> HostLink | None:
        """Returns None if the last login was refused, and nothing has changed since."""
        async with self._dialling:
            if self._link is None and await self._may_log_in(is_needed=is_needed):
                self._last_login = Login(wake=is_needed)
                self._link = await self._dialer.dial(self.name, self.settings, self._last_login)
            return self._link

    async def _may_log_in(self, *, is_needed: bool) -> bool:
        if self._awaits_a_key:
            return await self._dialer.may_try_again(self.settings, self._last_login, is_needed=is_needed)
        return not self._has_given_up

    def _drop_link(self) -> None:
        if self._link:
            self._link.close()
        self._link = None

    async def _pause(self, began: float, seconds: float) -> None:
        while True:
            wanted = self._dial_wanted
            left = began + (min(seconds, _LEAST_PAUSE) if wanted else seconds) - clock.now()
            if left <= 0:
                return
            # In short steps, as the event loop's clock stands still while the machine sleeps.
            await self.changes.until(lambda: self._dial_wanted != wanted, min(left, 1.0))  # noqa: B023

    def _connected(self) -> None:
        self._dial_wanted = self._is_needed = False
        self.contact, self.trouble = CONTACT_CONNECTED, None
        log.info("%s is connected", self.name)
        self.changes.announce()

    def _lost(self, error: FleetError) -> None:
        is_news = not self.trouble or self.trouble.message != error.message
        self.contact = CONTACT_REFUSED if error.code in self.refusals else CONTACT_UNREACHABLE
        self.trouble = error
        if is_news:
            log.warning("%s", self.outage)
