"""The proxy on the user's machine to a remote controller.

It listens where the controller would, and forwards each call without reading it. It keeps no replica, so
with the server away nothing is answered. A call that loses the connection fails as if the controller had
exited, and clients repeat it in the same way.
"""

import asyncio
import importlib
import pkgutil
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import grpc
from google.protobuf import descriptor_pool

from orca_controller.admin.login_dialogue import LoginDialogue, SendProgress
from orca_controller.remote.connection import ServerConnection
from orca_controller.remote.installer import ServerInstaller, choice_changed
from orca_machine.daemon import service
from orca_proto import rpc, v1
from orca_proto.rpc import Context, served
from orca_proto.v1.controller_pb2 import AttachChannel, AttachChannelRequest, Listing
from orca_proto.v1.remote_pb2 import ControllerCommand, ControllerReport

_GREETING = "/orca.v1.Controller/Status"
_ATTACH_CHANNEL = "/orca.v1.Controller/OpenLane"


class RemoteProxy(grpc.GenericRpcHandler):
    def __init__(self, connection: ServerConnection, installer: ServerInstaller) -> None:
        self._connection = connection
        self._installer = installer
        for module in pkgutil.iter_modules(v1.__path__):  # so that every method's descriptor is known
            if module.name.endswith("_pb2"):
                importlib.import_module(f"{v1.__name__}.{module.name}")

    async def use_server(self, name: str, dialogue: LoginDialogue, send: SendProgress) -> None:
        """Logs in again, and upgrades the controller there."""

        async def reinstall() -> Listing:
            link, notices = await self._installer.install(self._connection.server, dialogue)
            await self._connection.close(link)
            return Listing(notices=notices)

        if name != self._connection.name:
            raise choice_changed()
        await dialogue.run(reinstall(), send)

    async def direct(self, command: ControllerCommand) -> ControllerReport:
        return await self._connection.direct(command)

    def service(self, handler_call_details: Any) -> Any:
        """On the wire, every kind of call is a stream each way."""
        name = ".".join(handler_call_details.method.split("/")[-2:])  # a device's ticket may come before
        try:
            method = descriptor_pool.Default().FindMethodByName(name)
        except KeyError:
            return None
        return grpc.stream_stream_rpc_method_handler(
            partial(self._forward, handler_call_details.method, method.client_streaming)
        )

    @served
    async def _reach(self, path: str, context: Context) -> rpc.Channel | None:
        """Only a greeting dials, and says why that failed. A client greets again after any loss."""
        return await self._connection.open() if path == _GREETING else self._connection.channel

    async def _forward(
        self, path: str, streams_requests: bool, requests: AsyncIterator[bytes], context: Context
    ) -> None:
        if (channel := await self._reach(path, context)) is None:
            await context.abort(grpc.StatusCode.UNAVAILABLE)
        metadata = tuple(each for each in context.invocation_metadata() or () if each[0].startswith("orca-"))
        call: Any
        onward: Any = channel
        if streams_requests:
            call = onward.stream_stream(path)(metadata=metadata)
        elif (request := await anext(requests, None)) is None:
            return
        elif path == _ATTACH_CHANNEL:  # a socket on the server would be of no use
            await context.write(
                AttachChannel(job=AttachChannelRequest.FromString(request).job).SerializeToString()
            )
            return
        else:
            call = onward.unary_stream(path)(request, metadata=metadata)

        async def forward_requests() -> None:
            if streams_requests:
                async for message in requests:
                    if not await rpc.write(call, message):
                        break
                await call.done_writing()
            await asyncio.Future()

        async def forward_answers() -> None:
            async for answer in call:
                await context.write(answer)

        try:
            await rpc.open_stream(context)
            await service.race(forward_requests(), forward_answers())
        except grpc.aio.AioRpcError as failure:
            await context.abort(
                failure.code(), failure.details() or "", tuple(failure.trailing_metadata() or ())
            )
        except grpc.aio.BaseError:
            raise asyncio.CancelledError from None  # the caller has gone
        finally:
            call.cancel()
