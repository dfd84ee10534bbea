"""The connection to the controller, which is started whenever it is needed and not there."""

import asyncio
import functools
import logging
import os
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from orca_fleet.client import reconnect
from orca_fleet.client.job_spec import AgentsFile
from orca_machine.daemon import inheritance, lifecycle
from orca_machine.daemon.controller_location import ControllerLocation
from orca_machine.daemon.paths import controller_paths, fleet_home
from orca_proto import PROTOCOL, job_variables, rpc
from orca_proto.errors import Code, FleetError
from orca_proto.v1.agent_calls_pb2_grpc import AgentsStub
from orca_proto.v1.alerts_pb2_grpc import AlertsStub
from orca_proto.v1.code_pb2 import Report
from orca_proto.v1.code_pb2_grpc import ResultsStub
from orca_proto.v1.controller_pb2 import ControllerStatus
from orca_proto.v1.conversations_pb2_grpc import ConversationsStub
from orca_proto.v1.host_admin_pb2_grpc import HostAdminStub
from orca_proto.v1.job_calls_pb2_grpc import ControllerStub
from orca_proto.v1.launching_pb2_grpc import LaunchingStub
from orca_proto.v1.model_pb2 import Empty
from orca_proto.v1.plans_pb2_grpc import PlansStub
from orca_proto.v1.pull_request_calls_pb2_grpc import PullRequestsStub

if TYPE_CHECKING:
    import grpc

log = logging.getLogger(__name__)

_Stub = TypeVar("_Stub")
_Request = TypeVar("_Request")
_Answer = TypeVar("_Answer")
_Call = TypeVar("_Call", bound="grpc.aio.Call")
Streaming = Callable[[_Request], AsyncIterable[_Answer]]

# A controller answers at once, unless it has been stopped with a signal or is stuck.
_GREETING_SECONDS = 10.0
# Every call is safe to repeat, so one that loses its controller is tried on the next.
_ATTEMPTS = 3
_PEER = "the controller"


class ServerAway(rpc.ConnectionLost):
    """The controller is on a server that cannot be reached. A call fails, and a wait goes on."""


class _LastingChannel:
    """What a stub needs of a channel. Each call goes to the channel that the connection has at that time."""

    def __init__(self, connection: "Connection") -> None:
        self._connection = connection

    def unary_unary(self, path: str, **options: Any) -> Callable[[Any], Awaitable[Any]]:
        return lambda request: self._connection.call(
            lambda channel: channel.unary_unary(path, **options)(request)
        )

    def unary_stream(self, path: str, **options: Any) -> Callable[[Any], Any]:
        return functools.partial(self._open, "unary_stream", path, options)

    def stream_stream(self, path: str, **options: Any) -> Callable[[], Any]:
        return functools.partial(self._open, "stream_stream", path, options)

    def _open(self, kind: str, path: str, options: dict[str, Any], *request: object) -> Any:
        return getattr(self._connection.channel, kind)(path, **options)(*request)


class Connection:
    """Has a stub for each service. A stub's unary method connects and retries by itself.

    A streaming method is given to `stream`, `collect`, `with_progress` or `follow`.
    """

    def __init__(self, home: str | os.PathLike[str] | None, notice: Callable[[str], None]) -> None:
        """Inside a job, and with no `home`, it reaches only the controller that granted the job access."""
        self.given_home = home
        self.in_job = not home and job_variables.JOB in os.environ
        # Tells the user of something that is no failure.
        self.notice = notice
        # Tells them how far a transfer or a setup has come, which is of no interest afterwards.
        self.progress = notice
        folder = Path(home).resolve() if home else fleet_home()
        self.paths = controller_paths(folder)
        self.location = ControllerLocation(folder)
        self.agents_file = AgentsFile(home)
        self.controller = self.stub(ControllerStub)
        self.host_admin = self.stub(HostAdminStub)
        self.agents = self.stub(AgentsStub)
        self.conversations = self.stub(ConversationsStub)
        self.results = self.stub(ResultsStub)
        self.plans = self.stub(PlansStub)
        self.pull_requests = self.stub(PullRequestsStub)
        self.launching = self.stub(LaunchingStub)
        self.alerts = self.stub(AlertsStub)
        self._channel: rpc.Channel | None = None
        self._is_connected = False
        self._connecting = asyncio.Lock()

    def stub(self, stub_class: Callable[[rpc.Channel], _Stub]) -> _Stub:
        return stub_class(cast(rpc.Channel, _LastingChannel(self)))

    @property
    def channel(self) -> rpc.Channel:
        """For use inside `using`."""
        assert self._channel
        return self._channel

    def notices(self, texts: Iterable[str]) -> None:
        for text in texts:
            self.notice(text)

    def note_uncovered(self, reasons: Mapping[str, str]) -> None:
        """Says why each of these hosts is left out of an answer."""
        self.notices(f"{host} is not covered: {reason}" for host, reason in sorted(reasons.items()))

    def check_may_manage(self) -> None:
        """Refuses a job, and a runtime folder that another user has put there."""
        if self.in_job:
            raise _not_granted("look at or change the controller")
        if self.paths.runtime.exists():
            self.paths.make()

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
                await asyncio.sleep(reconnect.QUICK_RETRY_SECONDS)
        raise FleetError(
            Code.OUTCOME_UNKNOWN, "the controller keeps ending", "`orca-fleet controller logs` may say why."
        )

    @asynccontextmanager
    async def stream(self, method: Callable[..., _Call], *request: object) -> AsyncIterator[_Call]:
        """A call that is made once, and cancelled when the block ends."""
        async with self.using():
            call = method(*request)
            try:
                yield call
            finally:
                call.cancel()

    async def collect(self, method: Streaming[_Request, _Answer], request: _Request) -> list[_Answer]:
        """All the messages of a stream."""

        async def read(_: rpc.Channel) -> list[_Answer]:
            return [message async for message in method(request)]

        return await self.call(read)

    async def with_progress(self, method: Streaming[_Request, Report], request: _Request) -> Report:
        """Passes progress on, and returns the last report, which has the answer."""

        async def read(_: rpc.Channel) -> Report:
            report = Report()
            async for report in method(request):
                if report.progress:
                    self.progress(report.progress)
            return report

        return await self.call(read)

    def follow(
        self,
        method: Callable[[_Request], "grpc.aio.UnaryStreamCall[_Request, _Answer]"],
        request: _Request,
        recover: reconnect.Recover = reconnect.wait_for_controller,
    ) -> AbstractAsyncContextManager[AsyncIterator[_Answer]]:
        """A stream that is opened again when it is lost. The reader keeps its position in the request."""
        return aclosing(reconnect.stream(lambda: self.stream(method, request), recover))

    async def greet(self) -> ControllerStatus:
        return await self.controller.Status(Empty())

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
