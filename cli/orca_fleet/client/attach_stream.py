"""The stream between a viewer and a job's terminal: an attach channel if the link has one, or else gRPC."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple

from orca_fleet.client.connection import Connection
from orca_proto import rpc
from orca_proto.attach_channel import AttachChannel
from orca_proto.errors import Code, FleetError
from orca_proto.v1.controller_pb2 import AttachChannelRequest, ListRequest
from orca_proto.v1.job_calls_pb2_grpc import ControllerStub
from orca_proto.v1.model_pb2 import AttachInput, AttachOpen, AttachOutput


class AttachStream(NamedTuple):
    # Says whether the stream is still open.
    send: Callable[[AttachInput], Awaitable[bool]]
    frames: AsyncIterator[AttachOutput]
    # Unless the stream is a gRPC call.
    channel: AttachChannel[AttachOutput] | None = None


class Outbox(asyncio.Queue[AttachInput]):
    """While it has a `channel`, a message that need not wait is sent as it is put."""

    channel: AttachChannel[AttachOutput] | None = None

    def put_nowait(self, item: AttachInput) -> None:
        if not (self.channel and self.empty() and self.channel.send_at_once(item)):
            super().put_nowait(item)


async def _send(channel: AttachChannel[AttachOutput], message: AttachInput) -> bool:
    try:
        await channel.send(message)
    except ConnectionError:
        return False
    return True


async def went_silent(connection: Connection, host: str) -> bool:
    """Whether the host stopped answering, which is noticed seconds late, unlike a closed connection."""
    request = ListRequest(hosts_only=True, host=host)
    with contextlib.suppress(FleetError):
        async with connection.stream(connection.controller.List, request) as parts:
            return any([each.went_silent async for part in parts for each in part.hosts])
    return True


@contextlib.asynccontextmanager
async def attach(connection: Connection, request: AttachOpen) -> AsyncIterator[AttachStream]:
    async with connection.using() as channel, contextlib.AsyncExitStack() as stack:
        stub = ControllerStub(channel)
        # The attach channel lasts as long as this call.
        opening = stub.OpenLane(AttachChannelRequest(job=request.job))
        stack.callback(opening.cancel)
        offer = await rpc.first(aiter(opening))
        if offer.socket:
            direct = AttachChannel(AttachOutput)
            try:
                await asyncio.get_running_loop().create_unix_connection(lambda: direct, offer.socket)
            except OSError:
                raise FleetError(
                    Code.UNREACHABLE, "the link closed while the terminal was being opened"
                ) from None
            stack.callback(direct.transport.close)
            stream = AttachStream(functools.partial(_send, direct), direct.messages(), direct)
        else:
            call = stub.Attach()
            stack.callback(call.cancel)
            stream = AttachStream(functools.partial(rpc.write, call), aiter(call))
        first = AttachInput(open=request)
        first.open.job, first.open.link = offer.job, offer.link
        await stream.send(first)
        yield stream
