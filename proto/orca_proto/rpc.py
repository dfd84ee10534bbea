"""gRPC as all our processes use it: quiet, on unix sockets, and carrying FleetErrors."""

import os

# The C core reads both once, as it loads. Its fork handlers can deadlock a process that starts
# subprocesses, and its log lines would land in users' terminals.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import asyncio
import errno
import functools
import hashlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import grpc
from google.protobuf.message import Message

from orca_proto.errors import Code, FleetError
from orca_proto.v1.model_pb2 import Error

log = logging.getLogger(__name__)

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"
Channel: TypeAlias = grpc.aio.Channel
Server: TypeAlias = grpc.aio.Server
_Method = TypeVar("_Method", bound=Callable[..., Awaitable[Any]])
_Item = TypeVar("_Item")

LINK_KEY = "orca-link"
_ERROR_KEY = "orca-error-bin"
# These say that something is wrong with the machine's files, and not with our code.
_FILE_ERRORS = (errno.EIO, errno.ESTALE, errno.EROFS, errno.EACCES, errno.EISDIR)
# gRPC may reject metadata above 8 KiB.
_MESSAGE_LIMIT = 4000
_HINT_LIMIT = 1000
# Above the largest request: Linux allows about 2 MiB of arguments, and `send` takes 1 MiB.
MESSAGE_BYTES = 16 << 20
# A call for each job that a host can list, twice over.
_MOST_PENDING = 100_000

_OPTIONS = [
    ("grpc.max_receive_message_length", MESSAGE_BYTES),
    # Our own credit paces bulk. Probing for bandwidth would add a ping to every keystroke, so the
    # stream window is fixed instead, large enough for a fast link with a long round trip.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 4 << 20),
    ("grpc.enable_channelz", 0),
    # A server cancels calls at random once 1,000 wait to be accepted, and any that has waited 30 s.
    ("grpc.server.max_pending_requests", _MOST_PENDING),
    ("grpc.server.max_pending_requests_hard_limit", _MOST_PENDING),
    ("grpc.server_max_unrequested_time_in_server", 3600),
]


class ConnectionLost(FleetError):
    """The peer itself did not answer. That differs from its answering that a host did not."""


def channel(socket: Path) -> Channel:
    """A channel that shares no connection, and so no back-off, with any channel before it."""
    options = [
        *_OPTIONS,
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.enable_retries", 0),
        ("grpc.enable_http_proxy", 0),
    ]
    return grpc.aio.insecure_channel(f"unix:{socket}", options=options)


def server(socket: Path) -> grpc.aio.Server:
    made = grpc.aio.server(options=_OPTIONS)
    made.add_insecure_port(f"unix:{socket}")
    return made


def mount(add: Callable[[Any, Server], None], servicer: object, server: Server) -> None:
    """Our streaming methods write to their context, which the generated base classes do not foresee."""
    add(servicer, server)


def digest(*messages: Message) -> str:
    """Tells a repeat of a request from another request under the same id."""
    hashed = hashlib.sha256()
    for message in messages:
        hashed.update(message.DESCRIPTOR.full_name.encode())
        hashed.update(message.SerializeToString(deterministic=True))
    return hashed.hexdigest()


def _cut(text: str, limit: int) -> str:
    return text.encode(errors="backslashreplace")[:limit].decode(errors="ignore")


def to_wire(error: FleetError) -> Error:
    return Error(
        code=error.code,
        message=_cut(error.message, _MESSAGE_LIMIT),
        hint=_cut(error.hint, _HINT_LIMIT),
        fingerprint=error.fingerprint,
    )


def from_wire(error: Error) -> FleetError:
    return FleetError(error.code, error.message, error.hint, fingerprint=error.fingerprint)


def _cause(error: BaseException) -> BaseException:
    return _cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def explain(error: BaseException) -> FleetError:
    """What to tell a caller of any exception. One that we did not expect is logged here."""
    error = _cause(error)
    if isinstance(error, FleetError):
        return error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return FleetError(Code.NO_SPACE, f"the disk is full: {error}", "Free some space, then try again.")
    if isinstance(error, OSError) and error.errno in _FILE_ERRORS:
        hint = "Check that disk, and who may use the file; then try again."
        return FleetError(Code.FAILED, f"a file cannot be read or written: {error}", hint)
    log.error("a call failed", exc_info=error)
    return FleetError(
        Code.INTERNAL,
        f"{type(error).__name__}: {error}",
        "`orca-fleet controller logs` and `orca-fleet hosts logs HOST` have the details.",
    )


async def open_stream(context: Context) -> None:
    """Sends a stream's headers by themselves, before anything is written to it.

    Otherwise they go with the first write. If that is cancelled, grpc.aio sends them again with the
    status, its core refuses both, and the caller waits for ever.
    """
    await context.send_initial_metadata(())


def in_turn(write: Callable[[_Item], Awaitable[None]]) -> Callable[[_Item], Awaitable[None]]:
    """For a stream that is written to again after a write may have been cancelled.

    gRPC's core carries on with a cancelled write, and refuses another until it is done.
    """
    last: asyncio.Future[None] | None = None

    async def send(message: _Item) -> None:
        nonlocal last
        while last and not last.done():
            await asyncio.wait([last])
        last = writing = asyncio.ensure_future(write(message))
        writing.add_done_callback(lambda done: done.cancelled() or done.exception())  # nobody may be waiting
        await asyncio.wait([writing])
        writing.result()

    return send


def served(method: _Method) -> _Method:
    """Marks a servicer's method: whatever it raises reaches the caller as a FleetError.

    One that is declared to return None answers with a stream.
    """
    streams = method.__annotations__["return"] is None

    @functools.wraps(method)
    async def serve(self: object, request: object, context: Context) -> object:
        try:
            if streams:
                await open_stream(context)
            return await method(self, request, context)
        except Exception as error:
            if isinstance(_cause(error), grpc.aio.BaseError):
                # Mostly the caller or the server has gone. A caller that has not would wait for ever.
                with suppress(grpc.aio.BaseError):
                    await context.abort(grpc.StatusCode.UNAVAILABLE, str(_cause(error)))
                raise asyncio.CancelledError from None
            wire = to_wire(explain(error))
            await context.abort(grpc.StatusCode.ABORTED, wire.code, ((_ERROR_KEY, wire.SerializeToString()),))

    return serve  # type: ignore[return-value]


@contextmanager
def calling(peer: str) -> Iterator[None]:
    """Turns a failed call to `peer` into its FleetError, or into "outcome unknown" if none came."""
    try:
        yield
    except grpc.aio.UsageError:
        raise ConnectionLost(Code.UNREACHABLE, f"the connection to {peer} was lost") from None
    except grpc.aio.AioRpcError as failure:
        for key, value in failure.trailing_metadata() or ():
            if key == _ERROR_KEY and isinstance(value, bytes):
                raise from_wire(Error.FromString(value)) from None
        if failure.code() is grpc.StatusCode.UNIMPLEMENTED:
            raise FleetError(
                Code.FAILED,
                f"{peer} is another version, which lacks this call",
                "Upgrade orca-fleet, and run `orca-fleet hosts upgrade`.",
            ) from None
        if failure.code() is grpc.StatusCode.RESOURCE_EXHAUSTED:
            limit = MESSAGE_BYTES >> 20
            raise FleetError(Code.BAD_INPUT, f"a message to or from {peer} exceeds {limit} MiB") from None
        log.debug("a call to %s failed: %s", peer, failure.details())
        raise ConnectionLost(Code.OUTCOME_UNKNOWN, f"the connection to {peer} was lost") from None


async def write(call: "grpc.aio.StreamStreamCall[_Item, Any]", message: _Item) -> bool:
    """Writes to a call, and says whether it is still open. Why it ended is for its reader to raise."""
    try:
        await call.write(message)
    except (grpc.aio.AioRpcError, asyncio.InvalidStateError):
        return False
    return True


async def first(stream: AsyncIterator[_Item]) -> _Item:
    message = await anext(stream, None)
    if message is None:
        raise FleetError(Code.BAD_INPUT, "the stream ended before its first message")
    return message
