"""The proxy for the calls of jobs and devices.

It checks each call against its caller's rules, and forwards it to the controller's own socket, where the
ordinary services answer it.
"""

import abc
import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.message import Message

from orca_machine.daemon import service
from orca_proto import rpc
from orca_proto.errors import FleetError
from orca_proto.rpc import Context, served


class CallGuard(abc.ABC):
    """The rules for one call."""

    # The call, as "SERVICE/METHOD".
    name: str

    @abc.abstractmethod
    async def check(self, request: Message, *, first: bool) -> None:
        """Raises if the request is not allowed. It may fill in fields."""

    @abc.abstractmethod
    def filter(self, answer: Message) -> bool:
        """Removes what the caller may not see. Returns whether anything is left to send."""

    def failed(self, error: FleetError) -> None:  # noqa: B027
        """Is told if the call fails."""

    async def raise_when_revoked(self) -> None:
        """Never returns."""
        await asyncio.Future()


# Makes the guard for a call's path. It raises if the caller may not make that call.
GuardFactory = Callable[[str], CallGuard]


class _Call:
    def __init__(self, channel: rpc.Channel, guard_for: GuardFactory, path: str) -> None:
        self._channel, self._guard_for, self._path = channel, guard_for, path

    @served
    async def handle(self, requests: AsyncIterator[bytes], context: Context) -> None:
        guard = self._guard_for(self._path)
        name = guard.name
        method = descriptor_pool.Default().FindMethodByName(f"orca.v1.{name.replace('/', '.')}")
        request_type, answer_type = map(
            message_factory.GetMessageClass, (method.input_type, method.output_type)
        )
        first = request_type.FromString(await rpc.first(requests))
        await guard.check(first, first=True)
        call: Any = self._channel.stream_stream(
            f"/orca.v1.{name}", request_type.SerializeToString, answer_type.FromString
        )()

        async def forward_requests() -> None:
            await rpc.write(call, first)
            while method.client_streaming and (data := await anext(requests, None)) is not None:
                request = request_type.FromString(data)
                await guard.check(request, first=False)
                await rpc.write(call, request)
            await call.done_writing()
            await asyncio.Future()

        async def forward_answers() -> None:
            with rpc.calling("the controller"):
                async for answer in call:
                    if guard.filter(answer):
                        await context.write(answer.SerializeToString())

        try:
            await service.race(forward_requests(), forward_answers(), guard.raise_when_revoked())
        except FleetError as error:
            guard.failed(error)
            raise
        finally:
            call.cancel()


class GuardedProxy(grpc.GenericRpcHandler):
    """Takes the calls whose path starts with `prefix`."""

    def __init__(self, channel: rpc.Channel, prefix: str, guard_for: GuardFactory) -> None:
        self._channel, self._prefix, self._guard_for = channel, prefix, guard_for

    def service(self, handler_call_details: Any) -> Any:
        """On the wire, every kind of call is a stream each way."""
        path = handler_call_details.method
        if not path.startswith(self._prefix):
            return None
        call = _Call(self._channel, self._guard_for, path.removeprefix(self._prefix))
        return grpc.stream_stream_rpc_method_handler(call.handle)
