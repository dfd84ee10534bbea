"""One unbroken conversation with a relay: a gRPC channel over a link, and the Watch stream on it."""

import asyncio
import contextlib
import math
import os
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import NoReturn

from orca_controller.hosts.feed import FeedReader, Update
from orca_controller.hosts.host_clock import HostClock
from orca_controller.links.base import HostLink
from orca_controller.links.socket_proxy import SocketProxy
from orca_deploy import relay
from orca_deploy.link import ForwardingRefused
from orca_machine import clock
from orca_machine.daemon import service
from orca_machine.daemon.lifecycle import START_SECONDS
from orca_machine.daemon.service import Changes
from orca_proto import PROTOCOL, rpc
from orca_proto.credit import Credit
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.names import printable
from orca_proto.v1.hosts_pb2 import Vitals
from orca_proto.v1.job_calls_pb2_grpc import RelayStub
from orca_proto.v1.relay_pb2 import FromRelay, Hello, Receipt, ToRelay, Welcome

PROBE_SECONDS = 2.0
# With nothing at all from the relay for this long, the link is given up and dialled again.
SILENCE_SECONDS = 6.5
# For a login, and a relay that may have to start.
OPEN_SECONDS = START_SECONDS + 10
# Lets calls on a dead link fail by themselves. Closing the channel under them would cancel their tasks.
_CLOSE_SECONDS = 2.0


class Silence(FleetError):
    """The link itself may be dead, as against the relay having ended."""


class Session:
    def __init__(
        self,
        host: str,
        link: HostLink,
        channel: rpc.Channel,
        key: str,
        stream: relay.RelayStream,
        runtime: Path,
        host_clock: HostClock,
    ) -> None:
        self.host = host
        self.route = "bridge" if stream.bridged else "socket"
        self.vitals: Vitals | None = None
        self.round_trip: float | None = None
        self.ssh_agent = stream.started.ssh_agent if link.forwards_agent else ""
        self.channel = channel
        self.stub = RelayStub(channel)
        self.credit = Credit(lambda mark: self._outbox.put_nowait(ToRelay(mark=mark)))
        self.welcome = Welcome()
        self.closed = False
        # By project. Of starts that need the same commit, all but the first then find it there.
        self.sending_code: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.link_id = link_id = os.urandom(8).hex()
        self.link = link
        self._runtime = runtime
        self.metadata = ((rpc.LINK_KEY, link_id),)
        self._hello = Hello(protocol=PROTOCOL, key=key, link=link_id, ssh_agent=self.ssh_agent)
        self._outbox: asyncio.Queue[ToRelay] = asyncio.Queue()
        self._watch = self.stub.Watch()
        self._messages = aiter(self._watch)
        self._feed = FeedReader()
        self._changes = Changes()
        self._heard_at = self._probed_at = clock.now()
        self._host_clock = host_clock
        # When we sent the last thing that the relay has answered. All that it sends next is later.
        self._answered_at = clock.now()

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        """Says in every failure which host it was on."""
        try:
            with rpc.calling("the relay"):
                yield
        except FleetError as error:
            raise FleetError(
                error.code, f"{self.host}: {printable(error.message)}", printable(error.hint)
            ) from None

    async def caught_up(self, receipt: Receipt) -> None:
        """Returns once our replica shows what the receipt does."""
        if receipt.epoch != self._feed.epoch:
            return  # a stored answer from before the relay restarted, and so from before our snapshot
        await self._changes.until(
            lambda: self._feed.revision >= receipt.revision or self.closed, SILENCE_SECONDS
        )
        if self._feed.revision < receipt.revision:
            raise FleetError(Code.OUTCOME_UNKNOWN, f"{self.host}: the connection to the relay was lost")

    async def greet(self) -> None:
        with rpc.calling("the relay"):
            await rpc.write(self._watch, ToRelay(hello=self._hello))
            first = await anext(self._messages, None)
        if first is None:
            raise FleetError(Code.UNREACHABLE, "the relay closed the link")
        self._read_clock(first)
        self.welcome = first.welcome
        if self.welcome.protocol != PROTOCOL:
            raise FleetError(
                Code.UNSUPPORTED_HOST,
                f"its relay speaks protocol {self.welcome.protocol}, and we speak {PROTOCOL}",
                "Upgrade the older of the two.",
            )

    async def follow(self, updated: Callable[[Update], None], vouched: Callable[[float], None]) -> NoReturn:
        """Follows the feed until the link ends. `vouched` hears when each echoed probe was sent."""
        self._heard_at = clock.now()
        self.credit.mark()
        await service.race(self._read(updated, vouched), self._probe(), self._write())
        raise FleetError(Code.UNREACHABLE, "the relay closed the link")

    @contextlib.asynccontextmanager
    async def lane(self) -> AsyncIterator[Path | None]:
        """A private socket that leads to the relay's lane socket; None if the link cannot open one."""
        async with contextlib.AsyncExitStack() as stack:
            proxy = None
            if self.route == "socket" and self.welcome.attach_socket:
                with contextlib.suppress(ForwardingRefused):
                    far = await stack.enter_async_context(self.link.socket(self.welcome.attach_socket))
                    proxy = await stack.enter_async_context(SocketProxy(self._runtime, *far, self.credit))
            yield proxy.path if proxy else None

    async def ended(self) -> None:
        await self._changes.until(lambda: self.closed)

    def close(self) -> None:
        self.closed = True
        self.credit.close()
        self._watch.cancel()
        self._changes.announce()

    async def _write(self) -> None:
        while await rpc.write(self._watch, await self._outbox.get()):
            pass

    async def _probe(self) -> None:
        while (left := self._heard_at + SILENCE_SECONDS - clock.now()) > 0:
            self._probed_at = clock.now()
            self._outbox.put_nowait(ToRelay(probe=self._probed_at))
            await asyncio.sleep(min(PROBE_SECONDS, left + 0.01))
        raise Silence(Code.UNREACHABLE, "it stopped answering")

    async def _read(self, updated: Callable[[Update], None], vouched: Callable[[float], None]) -> None:
        with rpc.calling("the relay"):
            async for message in self._messages:
                self._heard_at = clock.now()
                self._read_clock(message)
                self._take(message, updated, vouched)

    def _read_clock(self, message: FromRelay) -> None:
        if message.HasField("probe_echo") and self._answered_at < message.probe_echo <= self._probed_at:
            self._answered_at = message.probe_echo
        if message.sent_at and math.isfinite(message.sent_at):
            now = time.time()
            self._host_clock.observe(message.sent_at, now - (clock.now() - self._answered_at), now)

    def _take(
        self, message: FromRelay, updated: Callable[[Update], None], vouched: Callable[[float], None]
    ) -> None:
        match message.WhichOneof("kind"):
            case "snapshot":
                if update := self._feed.snapshot(message.snapshot):
                    updated(update)
            case "mutation":
                updated(self._feed.mutation(message.mutation))
                self._changes.announce()
            case "probe_echo" if self._feed.epoch is not None and message.probe_echo <= self._probed_at:
                self.round_trip = clock.now() - message.probe_echo
                vouched(message.probe_echo)
            case "vitals":
                self.vitals = message.vitals
            case "mark":
                self._outbox.put_nowait(ToRelay(mark_echo=message.mark))
            case "mark_echo":
                self.credit.echoed(message.mark_echo)


@contextlib.asynccontextmanager
async def opened(
    host: str,
    link: HostLink,
    launcher: relay.Launcher,
    key: str,
    runtime: Path,
    host_clock: HostClock | None = None,
) -> AsyncIterator[Session]:
    """Starts the relay if need be, and greets it. A channel of its own means no back-off."""
    async with contextlib.AsyncExitStack() as stack:
        try:
            async with asyncio.timeout(OPEN_SECONDS) as deadline:
                stream = await stack.enter_async_context(relay.reach(link, launcher, link.started))
                deadline.reschedule(asyncio.get_running_loop().time() + SILENCE_SECONDS)
                proxy = SocketProxy(runtime, stream.reader, stream.writer)
                channel = rpc.channel(proxy.path)
                stack.push_async_callback(channel.close, _CLOSE_SECONDS)
                await stack.enter_async_context(proxy)
                session = Session(host, link, channel, key, stream, runtime, host_clock or HostClock())
                stack.callback(session.close)
                await session.greet()
        except TimeoutError:
            raise Silence(Code.UNREACHABLE, "its relay does not answer") from None
        except FleetError as error:
            raise (
                FleetError(Code.UNREACHABLE, error.message, error.hint) if error.code in NO_ANSWER else error
            ) from None
        yield session
