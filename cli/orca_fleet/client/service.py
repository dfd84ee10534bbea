"""One of the controller's gRPC services, with a method for each kind of call."""

import functools
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

from orca_fleet.client import convert, reconnect
from orca_fleet.client.connection import Connection
from orca_fleet.client.models.jobs import Job, PartialFailure
from orca_proto import rpc
from orca_proto.v1.code_pb2 import Report
from orca_proto.v1.controller_pb2 import Listing

if TYPE_CHECKING:
    import grpc

_Stub = TypeVar("_Stub")
_Answer = TypeVar("_Answer")
_Call = TypeVar("_Call", bound="grpc.aio.Call")
_Stream: TypeAlias = "grpc.aio.UnaryStreamCall[Any, _Answer]"


def jobs_in(listing: Listing, connection: Connection) -> list[Job]:
    """The answer to a change of jobs. Passes its notices on, and raises if it failed for any job."""
    connection.notices(listing.notices)
    jobs = list(map(convert.job, listing.jobs))
    if listing.HasField("error"):
        raise PartialFailure(rpc.from_wire(listing.error), jobs)
    return jobs


class Service(Generic[_Stub]):
    """Each method takes a function that makes the call on a stub, since a retry needs a new stub."""

    def __init__(self, connection: Connection, stub_class: Callable[[rpc.Channel], _Stub]) -> None:
        self._connection = connection
        # A stub for each call would slow a program that makes thousands.
        self._stub = functools.lru_cache(maxsize=1)(stub_class)

    async def call(self, make: Callable[[_Stub], Awaitable[_Answer]]) -> _Answer:
        return await self._connection.call(lambda channel: make(self._stub(channel)))

    async def change_jobs(self, make: Callable[[_Stub], Awaitable[Listing]]) -> list[Job]:
        return jobs_in(await self.call(make), self._connection)

    async def collect(self, make: Callable[[_Stub], AsyncIterable[_Answer]]) -> list[_Answer]:
        """All the messages of a stream."""

        async def read(stub: _Stub) -> list[_Answer]:
            return [message async for message in make(stub)]

        return await self.call(read)

    async def with_progress(self, make: Callable[[_Stub], AsyncIterable[Report]]) -> Report:
        """Passes progress on, and returns the last report, which has the answer."""

        async def read(stub: _Stub) -> Report:
            report = Report()
            async for report in make(stub):
                if report.progress:
                    self._connection.notice(report.progress)
            return report

        return await self.call(read)

    @asynccontextmanager
    async def stream(self, make: Callable[[_Stub], _Call]) -> AsyncIterator[_Call]:
        """A call that is made once, and cancelled when the block ends."""
        async with self._connection.using() as channel:
            call = make(self._stub(channel))
            try:
                yield call
            finally:
                call.cancel()

    def follow(
        self,
        make: Callable[[_Stub], "_Stream[_Answer]"],
        recover: reconnect.Recover = reconnect.wait_for_controller,
    ) -> "aclosing[AsyncGenerator[_Answer, None]]":
        """A stream that is opened again when it is lost. The reader keeps its position in the request."""
        return aclosing(reconnect.stream(lambda: self.stream(make), recover))
