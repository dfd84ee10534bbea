"""What a controller and a passage both do with a server: install the controller there, and connect to it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field

from orca_controller.admin.login_dialogue import Awaited, LoginDialogue
from orca_controller.hosts.dialer import Dialer
from orca_controller.hosts.session import OPEN_SECONDS
from orca_controller.links.base import HostLink
from orca_controller.links.socket_proxy import SocketProxy
from orca_deploy import controller, relay
from orca_deploy.link import Reader
from orca_machine import clock
from orca_machine.daemon.controller_location import ControllerLocation
from orca_proto import VERSION, rpc
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable
from orca_proto.rpc import Context, served
from orca_proto.v1.host_admin_pb2 import HostRequest, LoginAnswer
from orca_proto.v1.model_pb2 import Empty
from orca_proto.v1.remote_pb2 import KnownHost

# Lets calls on a dead link fail by themselves. Closing the channel under them would cancel their tasks.
_CLOSE_SECONDS = 2.0


class Heard:
    """A reader that knows when anything last came."""

    def __init__(self, reader: Reader) -> None:
        self.at = clock.now()
        self.readuntil, self.at_eof, self._read = reader.readuntil, reader.at_eof, reader.read

    async def read(self, n: int = -1, /) -> bytes:
        data = await self._read(n)
        self.at = clock.now()
        return data


@contextlib.contextmanager
def about(server: KnownHost) -> Iterator[None]:
    try:
        yield
    except FleetError as error:
        message, hint = (
            f"{server.name}: {printable(error.message)}",
            error.hint.replace(" NAME", f" {server.name}"),
        )
        raise FleetError(error.code, message, printable(hint), fingerprint=error.fingerprint) from None


@contextlib.asynccontextmanager
async def connected(
    link: HostLink, server: KnownHost, seat: ControllerLocation
) -> AsyncIterator[tuple[rpc.Channel, Heard]]:
    """Starts the controller there, unless it runs."""
    launcher, started, link.started = relay.installed_at(controller.home_of(server)), link.started, None
    async with contextlib.AsyncExitStack() as stack:
        try:
            async with asyncio.timeout(OPEN_SECONDS):
                stream = await stack.enter_async_context(relay.reach(link, launcher, started))
        except TimeoutError:
            link.close()
            raise FleetError(Code.UNREACHABLE, "it does not answer") from None
        heard = Heard(stream.reader)
        proxy = SocketProxy(seat.paths.runtime, heard, stream.writer)
        channel = rpc.channel(proxy.path)
        stack.push_async_callback(channel.close, _CLOSE_SECONDS)
        await stack.enter_async_context(proxy)
        yield channel, heard


@dataclass
class Installing:
    """The part of the Seat service that both have."""

    seat: ControllerLocation
    dialer: Dialer
    _awaited: Awaited = field(default_factory=dict, init=False)
    _one_at_a_time: asyncio.Lock = field(default_factory=asyncio.Lock, init=False)

    @served
    async def AnswerServerLogin(self, request: LoginAnswer, context: Context) -> Empty:
        if (answer := self._awaited.get(request.id)) and not answer.done():
            answer.set_result(request.text if request.HasField("text") else None)
        return Empty()

    def _person(self, request: HostRequest) -> LoginDialogue:
        self.dialer.ssh_agent = request.ssh_agent or self.dialer.ssh_agent
        return LoginDialogue(request, self._awaited)

    async def _install(self, server: KnownHost, dialogue: LoginDialogue) -> tuple[HostLink, list[str]]:
        """Returns the link, which is the caller's to close, and notices."""
        async with self._one_at_a_time:
            with about(server), contextlib.ExitStack() as undo:
                dialogue.progress("Connecting", 0, 0)
                link = await self.dialer.find_way(server.name, server.settings, dialogue.login)
                undo.callback(link.close)
                installed = await controller.install(
                    link, server, self.seat.paths.state / "bundles", dialogue.progress
                )
                undo.pop_all()
        link.started = installed.started
        said = [
            *installed.warnings,
            *[f"its controller is now version {VERSION}"] * installed.started.replaced,
        ]
        return link, [f"{server.name}: {printable(each)}" for each in said]
