"""The one connection to the remote controller. It is made whenever a client needs it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from orca_controller.hosts.dialer import Dialer
from orca_controller.hosts.errors import Silence
from orca_controller.hosts.reconnect import Reconnector
from orca_controller.hosts.session import OPEN_SECONDS, SILENCE_SECONDS
from orca_controller.links.base import HostLink
from orca_controller.links.socket_proxy import grpc_channel
from orca_deploy import controller, relay, shell
from orca_deploy.link import Reader
from orca_machine import clock
from orca_machine.daemon import service
from orca_machine.daemon.service import Tasks
from orca_proto import rpc
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable
from orca_proto.v1.hosts_pb2 import CONTACT_REFUSED, HostSettings
from orca_proto.v1.model_pb2 import Empty
from orca_proto.v1.remote_pb2 import ControllerCommand, ControllerReport, KnownHost
from orca_proto.v1.remote_pb2_grpc import ServingStub

# Less than a client waits for its greeting. The dial goes on, for the next client.
_WAIT_SECONDS = 9.0
_SILENCE_CHECK_SECONDS = 1.0
# For the server's answer to a command. A stop has a deadline, and a database may have to be copied.
_COMMAND_SECONDS = {
    ControllerCommand.STATUS: 15.0,
    ControllerCommand.LOGS: 15.0,
    ControllerCommand.STOP: 30.0,
    ControllerCommand.SET_DATABASE: 600.0,
}
_NOT_INSTALLED = "no controller is installed there"


class TimedReader:
    """A reader that knows when anything last arrived."""

    def __init__(self, reader: Reader) -> None:
        self.read_at = clock.now()
        self.readuntil, self.at_eof, self._read = reader.readuntil, reader.at_eof, reader.read

    async def read(self, n: int = -1, /) -> bytes:
        data = await self._read(n)
        self.read_at = clock.now()
        return data


@contextlib.asynccontextmanager
async def connect(
    link: HostLink, server: KnownHost, runtime: Path
) -> AsyncIterator[tuple[rpc.Channel, TimedReader]]:
    """Starts the controller there, unless it runs."""
    async with contextlib.AsyncExitStack() as stack:
        try:
            async with asyncio.timeout(OPEN_SECONDS):
                reaching = relay.reach(link, controller.launcher(server), link.started)
                stream = await stack.enter_async_context(reaching)
        except TimeoutError:
            raise Silence(Code.UNREACHABLE, "it does not answer") from None
        reader = TimedReader(stream.reader)
        yield await stack.enter_async_context(grpc_channel(runtime, reader, stream.writer)), reader


class ServerConnection(Reconnector):
    # A dial starts the controller there, which somebody may have stopped on purpose.
    redials = False

    def __init__(self, server: KnownHost, dialer: Dialer, tasks: Tasks) -> None:
        super().__init__(server.name, dialer)
        self.server = server
        self.channel: rpc.Channel | None = None
        self._tasks = tasks
        self._loop: asyncio.Task[None] | None = None

    @property
    def settings(self) -> HostSettings:
        return self.server.settings

    @property
    def is_connected(self) -> bool:
        return self.channel is not None

    async def open(self) -> rpc.Channel:
        """The open channel, after one fresh dial if there is none. A failure means that nothing was sent."""
        self._loop = self._loop or self._tasks.start("link to the server", self._keep_connected())
        has_ended = await self.try_to_connect(_WAIT_SECONDS, is_needed=True)
        if not self.channel:
            raise self._unreachable(
                self.trouble.message if has_ended and self.trouble else "it has not answered yet"
            )
        return self.channel

    async def close(self, new_link: HostLink | None = None) -> None:
        """`new_link` is one that the user has just logged in on. The next dial uses it."""
        await self._disconnect()
        self._drop_link()
        self._link = new_link
        self.reset()

    async def direct(self, command: ControllerCommand) -> ControllerReport:
        """Runs the command over the link alone, so it starts no controller."""
        if command.verb in (ControllerCommand.STOP, ControllerCommand.SET_DATABASE):
            await self._disconnect()
        script = controller.launcher(self.server)("direct")
        try:
            async with asyncio.timeout(_COMMAND_SECONDS[command.verb]):
                finished = await shell.run(
                    await self._link_for_command(), script, [command.SerializeToString()]
                )
        except TimeoutError:
            self._drop_link()
            raise self._unreachable("it does not answer", Code.OUTCOME_UNKNOWN) from None
        except FleetError as error:
            raise self._unreachable(error.message) from None
        if finished.status:
            cause = printable(finished.complaint) if finished.errors else _NOT_INSTALLED
            raise FleetError(Code.FAILED, f"{self.name}: {cause}", self._hint)
        return ControllerReport.FromString(finished.output)

    @property
    def _hint(self) -> str:
        return (
            f"`orca-fleet controller use {self.name}` logs in and installs it again, "
            "and `controller use local` goes back to this machine's."
        )

    def _unreachable(self, why: str, code: Code = Code.UNREACHABLE) -> FleetError:
        return FleetError(code, f"the controller on {self.name} cannot be reached: {why}", self._hint)

    async def _disconnect(self) -> None:
        """Keeps the link, and so the login."""
        if loop := self._loop:
            loop.cancel()
            await asyncio.wait([loop])
            self._loop = None

    async def _link_for_command(self) -> HostLink:
        try:
            link = await self._open_link(is_needed=True)
        except FleetError as error:
            if error.code in self.refusals:
                self._lost(error)
            raise
        if link is None:
            assert self.trouble
            raise self.trouble
        if self.contact == CONTACT_REFUSED:
            self.reset()
        return link

    async def _open_link(self, *, is_needed: bool) -> HostLink | None:
        if self._link and not self._link.is_logged_in:  # it may have been idle for hours
            self._drop_link()
        return await super()._open_link(is_needed=is_needed)

    def _lost(self, error: FleetError) -> None:
        super()._lost(FleetError(error.code, _NOT_INSTALLED) if error.code == Code.WRONG_RELAY else error)

    async def _serve(self, link: HostLink) -> None:
        async def follow_heartbeats() -> None:
            with rpc.calling("it"):
                async for _ in ServingStub(channel).Attend(Empty()):
                    if not self.channel:
                        self.channel = channel
                        self._connected()

        async def detect_silence() -> None:
            while clock.now() - reader.read_at < SILENCE_SECONDS:
                await asyncio.sleep(_SILENCE_CHECK_SECONDS)
            link.close()
            raise Silence(Code.UNREACHABLE, "it stopped answering")

        async with connect(link, self.server, self._dialer.runtime) as (channel, reader):
            try:
                await service.race(follow_heartbeats(), detect_silence())
            finally:
                self.channel = None
