"""One connection to a relay: a gRPC channel over a link, and the Watch stream on it."""

import asyncio
import contextlib
import math
import os
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from enum import StrEnum
from pathlib import Path
from typing import NoReturn, Protocol, TypeVar

from orca_controller.hosts.dialer import Dialer
from orca_controller.hosts.errors import Silence
from orca_controller.hosts.feed import FeedReader, Update
from orca_controller.hosts.host_clock import HostClock
from orca_controller.hosts.relay_stubs import RelayStubs
from orca_controller.links.attach_proxy import attach_proxy
from orca_controller.links.base import HostLink, Transport
from orca_controller.links.socket_proxy import grpc_channel
from orca_deploy import relay
from orca_deploy.link import ForwardingRefused
from orca_machine import clock
from orca_machine.bundles import is_newer
from orca_machine.daemon import service
from orca_machine.daemon.lifecycle import START_SECONDS
from orca_machine.daemon.service import Changes
from orca_proto import PROTOCOL, capabilities, rpc
from orca_proto.credit import Credit
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.v1.hosts_pb2 import Vitals
from orca_proto.v1.job_calls_pb2_grpc import RelayStub
from orca_proto.v1.model_pb2 import Empty, Intent
from orca_proto.v1.relay_pb2 import FromRelay, Hello, Receipt, ToRelay, Welcome

PROBE_SECONDS = 2.0
# With nothing at all from the relay for this long, the link is given up and dialled again.
SILENCE_SECONDS = 6.5
# For a login, and a relay that may have to start.
OPEN_SECONDS = START_SECONDS + 10


class SizedMessage(Protocol):
    def ByteSize(self) -> int: ...


_Request = TypeVar("_Request", bound=SizedMessage)


class Route(StrEnum):
    """How the link reaches the relay's socket."""

    SOCKET = "socket"
    # Through the standard input and output of a command on the host.
    BRIDGE = "bridge"


class Session(RelayStubs):
    def __init__(
        self,
        host: str,
        link: HostLink,
        channel: rpc.Channel,
        stream: relay.RelayStream,
        runtime: Path,
        host_clock: HostClock,
    ) -> None:
        super().__init__(host, channel, link_id=os.urandom(8).hex())
        self.link = link
        self.route = Route.BRIDGE if stream.bridged else Route.SOCKET
        self.vitals: Vitals | None = None
        self.round_trip: float | None = None
        self.ssh_agent = stream.started.ssh_agent if link.forwards_agent else ""
        self.credit = Credit(lambda mark: self._outbox.put_nowait(ToRelay(mark=mark)))
        self.welcome = Welcome()
        self.closed = False
        # By project. Of several starts that need the same commit, all but the first then find it there.
        self.sending_code: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._runtime = runtime
        self._outbox: asyncio.Queue[ToRelay] = asyncio.Queue()
        self._watch = RelayStub(channel).Watch()
        self._messages = aiter(self._watch)
        self._feed = FeedReader()
        self._changes = Changes()
        self._heard_at = self._probed_at = clock.now()
        self._host_clock = host_clock
        # When we sent the last thing that the relay has answered. All that it sends next is later.
        self._answered_at = clock.now()

    async def applied(self, call: Awaitable[Receipt]) -> list[str]:
        """Waits for a call that changes something, and for our replica to show it. Returns its notices."""
        receipt = await call
        await self.caught_up(receipt)
        return self.notices(receipt)

    def require(self, feature: str) -> None:
        """For what a relay of version 0.1 would leave out without a word."""
        if is_newer("0.2.0", self.welcome.version):
            raise self._too_old(feature)

    def require_for(self, *intents: Intent) -> None:
        """For what they ask that an earlier relay would ignore, such as a sandbox."""
        self.require_capabilities(capabilities.needed_by(intents))

    def require_capabilities(self, needed: Collection[str]) -> None:
        if feature := capabilities.lacking(needed, self.welcome.capabilities):
            raise self._too_old(feature)

    def _too_old(self, feature: str) -> FleetError:
        hint = f"Run `orca-fleet hosts upgrade {self.host}`. Its jobs keep running."
        return FleetError(Code.FAILED, f"the relay of {self.host} is too old for {feature}", hint)

    async def retire(self, seconds: float | None = None) -> None:
        """Lets the relay exit if it has nothing to do. `seconds` limits each call.

        One that a batch script or a container started stays: a link's own relay might end with the link.
        """
        with contextlib.suppress(FleetError):
            if self.link.transport is Transport.EXEC:
                origin = await self.admin.ReadOrigin(Empty(), timeout=seconds)
                if not origin.by_link:
                    return
            await self.admin.Retire(Empty(), timeout=seconds)

    def notices(self, receipt: Receipt) -> list[str]:
        return [f"{self.host}: {notice}" for notice in receipt.notices]

    async def submit(self, method: Callable[[_Request], Awaitable[Receipt]], request: _Request) -> list[str]:
        """Like `applied`, for a request that may be large enough to need the link's credit."""
        await self.credit.spend(request.ByteSize())
        return await self.applied(method(request))

    async def caught_up(self, receipt: Receipt) -> None:
        """Returns once our replica shows what the receipt does."""
        if receipt.epoch != self._feed.epoch:
            return  # a stored answer from before the relay restarted, and so from before our snapshot
        await self._changes.until(
            lambda: self._feed.revision >= receipt.revision or self.closed, SILENCE_SECONDS
        )
        if self._feed.revision < receipt.revision:
            raise FleetError(Code.OUTCOME_UNKNOWN, f"{self.host}: the connection to the relay was lost")

    async def greet(self, key: str) -> None:
        hello = Hello(protocol=PROTOCOL, key=key, link=self.link_id, ssh_agent=self.ssh_agent)
        with rpc.calling("the relay"):
            await rpc.write(self._watch, ToRelay(hello=hello))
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

    async def follow(self, updated: Callable[[Update], None], echoed: Callable[[float], None]) -> NoReturn:
        """Follows the feed until the link ends. `echoed` is told when each echoed probe was sent."""
        self._heard_at = clock.now()
        self.credit.mark()
        await service.race(self._read(updated, echoed), self._probe(), self._write())
        raise FleetError(Code.UNREACHABLE, "the relay closed the link")

    @contextlib.asynccontextmanager
    async def attach_socket(self) -> AsyncIterator[Path | None]:
        """A private socket that leads to the relay's attach socket, or None if the link cannot open one."""
        async with contextlib.AsyncExitStack() as stack:
            path = None
            if self.route is Route.SOCKET:
                with contextlib.suppress(ForwardingRefused):
                    proxy = attach_proxy(self._runtime, self.link, self.welcome.attach_socket, self.credit)
                    path = await stack.enter_async_context(proxy)
            yield path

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

    async def _read(self, updated: Callable[[Update], None], echoed: Callable[[float], None]) -> None:
        with rpc.calling("the relay"):
            async for message in self._messages:
                self._heard_at = clock.now()
                self._read_clock(message)
                self._handle(message, updated, echoed)

    def _read_clock(self, message: FromRelay) -> None:
        if message.HasField("probe_echo") and self._answered_at < message.probe_echo <= self._probed_at:
            self._answered_at = message.probe_echo
        if message.sent_at and math.isfinite(message.sent_at):
            now = time.time()
            self._host_clock.observe(message.sent_at, now - (clock.now() - self._answered_at), now)

    def _handle(
        self, message: FromRelay, updated: Callable[[Update], None], echoed: Callable[[float], None]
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
                echoed(message.probe_echo)
            case "vitals":
                self.vitals = message.vitals
            case "mark":
                self._outbox.put_nowait(ToRelay(mark_echo=message.mark))
            case "mark_echo":
                self.credit.echoed(message.mark_echo)


@contextlib.asynccontextmanager
async def open_session(
    host: str, link: HostLink, dialer: Dialer, root: str, key: str = "", host_clock: HostClock | None = None
) -> AsyncIterator[Session]:
    """Starts the relay in `root` if need be, and greets it. It closes any earlier session under `key`."""
    launcher, runtime = dialer.launcher(host, root), dialer.runtime
    async with contextlib.AsyncExitStack() as stack:
        try:
            async with asyncio.timeout(OPEN_SECONDS) as deadline:
                stream = await stack.enter_async_context(relay.reach(link, launcher, link.started))
                deadline.reschedule(asyncio.get_running_loop().time() + SILENCE_SECONDS)
                channel = await stack.enter_async_context(grpc_channel(runtime, stream.reader, stream.writer))
                session = Session(host, link, channel, stream, runtime, host_clock or HostClock())
                stack.callback(session.close)
                await session.greet(key or os.urandom(8).hex())
        except TimeoutError:
            raise Silence(Code.UNREACHABLE, "its relay does not answer") from None
        except FleetError as error:
            if error.code in NO_ANSWER:
                raise FleetError(Code.UNREACHABLE, error.message, error.hint) from None
            raise
        yield session
