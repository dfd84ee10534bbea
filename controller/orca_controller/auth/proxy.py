"""The passage that the calls of everyone but the owner take: past their caller's rules, then on to the
controller's own socket, where the ordinary services answer them."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any, Protocol

import grpc
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.message import Message

from orca_machine.daemon import service
from orca_proto import rpc
from orca_proto.errors import FleetError
from orca_proto.rpc import Context, served


class Caller(Protocol):
    """The rules for one call."""

    async def vet(self, request: Message, *, first: bool) -> None:
        """Raises, or completes the request."""

    def censor(self, answer: Message) -> bool:
        """Takes out what is not the caller's, and says whether anything is left to send."""

    def failed(self, error: FleetError) -> None: ...

    async def lapse(self) -> None:
        """Raises once the caller has lost its leave, and otherwise never returns."""


# From a call's path to its caller and its "SERVICE/METHOD". It raises if the caller may not make it.
Admit = Callable[[str], tuple[Caller, str]]


class _Call:
    def __init__(self, channel: rpc.Channel, admit: Admit, path: str) -> None:
        self._channel, self._admit, self._path = channel, admit, path

    @served
    async def handle(self, requests: AsyncIterator[bytes], context: Context) -> None:
        caller, name = self._admit(self._path)
        method = descriptor_pool.Default().FindMethodByName(f"orca.v1.{name.replace('/', '.')}")
        asked, told = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
        await caller.vet(first := asked.FromString(await rpc.first(requests)), first=True)
        call: Any = self._channel.stream_stream(
            f"/orca.v1.{name}", asked.SerializeToString, told.FromString
        )()

        async def pass_on() -> None:
            await rpc.write(call, first)
            while method.client_streaming and (data := await anext(requests, None)) is not None:
                await caller.vet(request := asked.FromString(data), first=False)
                await rpc.write(call, request)
            await call.done_writing()
            await asyncio.Future()

        async def pass_back() -> None:
            with rpc.calling("the controller"):
                async for answer in call:
                    if caller.censor(answer):
                        await context.write(answer.SerializeToString())

        try:
            await service.race(pass_on(), pass_back(), caller.lapse())
        except FleetError as error:
            caller.failed(error)
            raise
        finally:
            call.cancel()


class Passage(grpc.GenericRpcHandler):
    """Takes the calls whose path starts with `prefix`."""

    def __init__(self, channel: rpc.Channel, prefix: str, admit: Admit) -> None:
        self._channel, self._prefix, self._admit = channel, prefix, admit

    def service(self, handler_call_details: Any) -> Any:
        """On the wire, every kind of call is a stream each way."""
        path = handler_call_details.method
        if not path.startswith(self._prefix):
            return None
        call = _Call(self._channel, self._admit, path.removeprefix(self._prefix))
        return grpc.stream_stream_rpc_method_handler(call.handle)
