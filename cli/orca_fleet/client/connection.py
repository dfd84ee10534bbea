"""The connection to the controller, which is started whenever it is needed and not there."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

from orca_fleet.client.reconnect import QUICK_RETRY_SECONDS
from orca_machine.daemon import inheritance, lifecycle
from orca_machine.daemon.controller_location import ControllerLocation
from orca_machine.daemon.paths import controller_paths, fleet_home
from orca_proto import PROTOCOL, job_variables, rpc
from orca_proto.errors import Code, FleetError
from orca_proto.v1.controller_pb2 import ControllerStatus
from orca_proto.v1.job_calls_pb2_grpc import ControllerStub
from orca_proto.v1.model_pb2 import Empty

log = logging.getLogger(__name__)

_Answer = TypeVar("_Answer")

# A controller answers at once, unless it has been stopped with a signal or is stuck.
_GREETING_SECONDS = 10.0
# Every call is safe to repeat, so one that loses its controller is tried on the next.
_ATTEMPTS = 3
_PEER = "the controller"


class ServerAway(rpc.ConnectionLost):
    """The controller is on a server that cannot be reached. A call fails, and a wait goes on."""


class Connection:
    def __init__(self, home: str | os.PathLike[str] | None, notice: Callable[[str], None]) -> None:
        """Inside a job, and with no `home`, it reaches only the controller that granted the job access."""
        self.given_home = home
        self.in_job = not home and job_variables.JOB in os.environ
        # Tells the user of something that is no failure.
        self.notice = notice
        folder = Path(home).resolve() if home else fleet_home()
        self.paths = controller_paths(folder)
        self.location = ControllerLocation(folder)
        self._channel: rpc.Channel | None = None
        self._is_connected = False
        self._connecting = asyncio.Lock()

    def notices(self, texts: Iterable[str]) -> None:
        for text in texts:
            self.notice(text)

    def note_uncovered(self, reasons: Mapping[str, str]) -> None:
        """Says why each of these hosts is left out of an answer."""
        self.notices(f"{host} is not covered: {reason}" for host, reason in sorted(reasons.items()))

    def is_running(self) -> bool:
        if self.in_job:
            raise _not_granted("look at or change the controller")
        if not self.paths.runtime.exists():
            return False
        self.paths.make()  # refuses a folder that another user has put there
        return lifecycle.lock_owner(self.paths.lock) is not None

    @asynccontextmanager
    async def using(self) -> AsyncIterator[rpc.Channel]:
        channel = await self._connect()
        try:
            with rpc.calling(_PEER):
                yield channel
        except rpc.ConnectionLost:
            log.debug("the connection to the controller was lost")
            if self._channel is channel:
                self._is_connected = False
            raise

    async def call(self, make: Callable[[rpc.Channel], Awaitable[_Answer]]) -> _Answer:
        for attempt in range(_ATTEMPTS):
            try:
                async with self.using() as channel:
                    return await make(channel)
            except ServerAway as error:
                raise FleetError(
                    Code.OUTCOME_UNKNOWN if attempt else error.code, error.message, error.hint
                ) from None
            except rpc.ConnectionLost:
                await asyncio.sleep(QUICK_RETRY_SECONDS)
        raise FleetError(
            Code.OUTCOME_UNKNOWN, "the controller keeps ending", "`orca-fleet controller logs` may say why."
        )

    async def greet(self) -> ControllerStatus:
        return await self.call(lambda channel: ControllerStub(channel).Status(Empty()))

    @asynccontextmanager
    async def local_daemon(self) -> AsyncIterator[rpc.Channel]:
        """A channel to this machine's daemon, whether or not there is a controller behind it."""
        await asyncio.to_thread(self._ensure)
        async with rpc.channel(self.paths.socket) as channel:
            with rpc.calling(_PEER):
                yield channel

    async def close(self) -> None:
        channel, self._channel = self._channel, None
        self._is_connected = False
        if channel:
            await channel.close()

    async def _connect(self) -> rpc.Channel:
        async with self._connecting:
            if self._channel and self._is_connected:
                return self._channel
            if self._channel:
                await self._channel.close(1)  # other calls on it are about to fail by themselves
            socket = await asyncio.to_thread(_job_socket if self.in_job else self._ensure)
            channel = self._channel = rpc.channel(socket)
            try:
                async with asyncio.timeout(_GREETING_SECONDS):
                    with rpc.calling(_PEER):
                        status = await ControllerStub(channel).Status(Empty())
            except TimeoutError:
                if self.in_job:
                    raise _away() from None
                raise _unusable("does not answer") from None
            except FleetError as error:
                if error.code == Code.UNREACHABLE and not isinstance(error, rpc.ConnectionLost):
                    raise ServerAway(error.code, error.message, error.hint) from None
                raise
            if status.protocol != PROTOCOL:
                raise _unusable(f"is version {status.version}, which speaks another protocol")
            log.debug("connected to controller %d at %s", status.pid, self.paths.socket)
            if status.watched:
                from orca_fleet.client import branch_tips

                await branch_tips.refresh(channel, status.watched)
            self._is_connected = True
            return channel

    def _ensure(self) -> Path:
        lifecycle.ensure(
            "controller", self.location.command, self.paths, inheritance.for_controller(os.environ)
        )
        return self.paths.socket


def _job_socket() -> Path:
    if job_variables.SOCKET not in os.environ:
        raise _not_granted("drive the fleet")
    # The relay listens there once the controller has heard of the job, and again after a restart.
    path, deadline = Path(os.environ[job_variables.SOCKET]), time.monotonic() + _GREETING_SECONDS
    while not path.exists():
        if time.monotonic() > deadline:
            raise _away()
        time.sleep(0.05)
    return path


def _away() -> FleetError:
    return FleetError(
        Code.UNREACHABLE,
        "the controller is not connected to this host",
        "Try again later. `worker` needs none.",
    )


def _not_granted(what: str) -> FleetError:
    return FleetError(
        Code.NOT_ALLOWED,
        f"this runs inside a job, which may not {what}",
        "`run --allow-control` lets a job start others; `orca-fleet guide` has more.",
    )


def _unusable(why: str) -> FleetError:
    return FleetError(
        Code.FAILED, f"the controller {why}", "`orca-fleet controller stop` ends it; no job is affected."
    )
