"""The one connection to the server's controller. It is made whenever a client needs it."""

import asyncio
import logging

from orca_controller.hosts.dialer import Dialer
from orca_controller.hosts.session import SILENCE_SECONDS
from orca_controller.links.base import HostLink
from orca_controller.links.login import Login
from orca_controller.remote import installer
from orca_deploy import controller, relay, shell
from orca_machine import clock
from orca_machine.daemon import service
from orca_machine.daemon.controller_location import ControllerLocation
from orca_machine.daemon.service import Changes, Tasks
from orca_proto import rpc
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable
from orca_proto.v1.model_pb2 import Empty
from orca_proto.v1.remote_pb2 import ControllerCommand, ControllerReport, KnownHost
from orca_proto.v1.remote_pb2_grpc import ServingStub

log = logging.getLogger(__name__)

# Less than a client gives its greeting. The dial goes on, for the next.
_WAIT_SECONDS = 9.0
# A client that waits out an outage asks again at once.
_PAUSE_SECONDS = 1.0
# Another try at these could lock the account, and would fare no better.
_NEEDS_A_PERSON = (Code.AUTH_FAILED, Code.HOST_KEY_UNKNOWN, Code.HOST_KEY_CHANGED)
# For the server's answer to an order: a stop, or a move to another database.
_ORDER_SECONDS = {
    ControllerCommand.STATUS: 15.0,
    ControllerCommand.LOGS: 15.0,
    ControllerCommand.STOP: 30.0,
    ControllerCommand.SET_DATABASE: 600.0,
}
_NOT_INSTALLED = "no controller is installed there"


class Line:
    def __init__(self, seat: ControllerLocation, server: KnownHost, dialer: Dialer, tasks: Tasks) -> None:
        self.server = server
        self.channel: rpc.Channel | None = None
        self._seat = seat
        self._dialer = dialer
        self._tasks = tasks
        self._link: HostLink | None = None
        self._refusal: FleetError | None = None
        self._login = Login()
        self._dialling = asyncio.Lock()
        self._talk: asyncio.Task[None] | None = None
        # The last talk had connected, and is only clearing up.
        self._has_ended = False
        self._trouble = ""
        self._next_try = 0.0
        self._changes = Changes()

    async def open(self) -> rpc.Channel:
        """After one fresh dial, if there is none. A failure means that nothing was sent."""
        if not self.channel:
            if self._talk is None or self._talk.done() or self._has_ended:
                self._has_ended = False
                self._talk = self._tasks.start("the line to the server", self._run())
                self._talk.add_done_callback(lambda _: self._changes.announce())
            talk = self._talk
            if not await self._changes.until(lambda: self.channel or talk.done(), _WAIT_SECONDS):
                raise self._away("it has not answered yet")
        if not self.channel:
            raise self._away(self._trouble)
        return self.channel

    async def close(self, successor: HostLink | None = None) -> None:
        """`successor` is a link that a person has just logged in on."""
        await self._hang_up()
        self._drop_link()
        self._link, self._refusal, self._next_try = successor, None, 0.0

    async def direct(self, order: ControllerCommand) -> ControllerReport:
        if order.verb in (ControllerCommand.STOP, ControllerCommand.SET_DATABASE):
            await self._hang_up()
        try:
            async with asyncio.timeout(_ORDER_SECONDS[order.verb]):
                script = relay.installed_at(controller.home_of(self.server))("direct")
                finished = await shell.run(await self._logged_in(), script, [order.SerializeToString()])
        except TimeoutError:
            self._drop_link()
            raise self._away("it does not answer", Code.OUTCOME_UNKNOWN) from None
        except FleetError as error:
            raise self._away(error.message) from None
        if finished.status:
            said = printable(finished.complaint) if finished.errors else _NOT_INSTALLED
            raise FleetError(Code.FAILED, f"{self.server.name}: {said}", self._hint)
        return ControllerReport.FromString(finished.output)

    @property
    def _hint(self) -> str:
        return (
            f"`orca-fleet controller use {self.server.name}` logs in and installs it again, "
            "and `controller use local` goes back to this machine's."
        )

    def _away(self, why: str, code: Code = Code.UNREACHABLE) -> FleetError:
        return FleetError(code, f"the controller on {self.server.name} cannot be reached: {why}", self._hint)

    async def _hang_up(self) -> None:
        if self._talk:
            self._talk.cancel()
            await asyncio.wait([self._talk])

    def _drop_link(self) -> None:
        if self._link:
            self._link.close()
        self._link = None

    async def _logged_in(self) -> HostLink:
        """A controller that restarts must not cost a person another login."""
        async with self._dialling:
            if self._refusal and not (
                self._refusal.code == Code.AUTH_FAILED
                and await self._dialer.may_try_again(self.server.settings, self._login, is_needed=True)
            ):
                raise self._refusal
            if not (self._link and self._link.is_logged_in):
                self._drop_link()
                self._login, self._refusal = Login(wake=True), None
                try:
                    self._link = await self._dialer.dial(self.server.name, self.server.settings, self._login)
                except FleetError as error:
                    self._refusal = error if error.code in _NEEDS_A_PERSON else None
                    raise
            return self._link

    async def _run(self) -> None:
        await asyncio.sleep(max(0, self._next_try - clock.now()))
        self._next_try = clock.now() + _PAUSE_SECONDS
        try:
            await self._converse(await self._logged_in())
        except Exception as cause:
            error = rpc.explain(cause)
            trouble = _NOT_INSTALLED if error.code == Code.WRONG_RELAY else error.message
            if trouble != self._trouble:
                log.warning("the controller on %s cannot be reached: %s", self.server.name, trouble)
            self._trouble = trouble

    async def _converse(self, link: HostLink) -> None:
        async def attend() -> None:
            with rpc.calling("it"):
                async for _ in ServingStub(channel).Attend(Empty()):
                    if not self.channel:
                        log.info("the controller on %s is connected", self.server.name)
                        self.channel, self._trouble = channel, ""
                        self._changes.announce()

        async def listen() -> None:
            while clock.now() - heard.at < SILENCE_SECONDS:
                await asyncio.sleep(_PAUSE_SECONDS)
            self._drop_link()
            raise FleetError(Code.UNREACHABLE, "it stopped answering")

        async with installer.connected(link, self.server, self._seat) as (channel, heard):
            try:
                await service.race(attend(), listen())
            finally:
                self.channel, self._has_ended = None, self.channel is not None
