"""The daemon on the user's machine while a server's controller is in use.

It listens where the controller would, and passes each call on without reading it. It keeps no replica, so
with the server away nothing is answered. A call that loses the line ends as if the controller had, and
clients repeat it as they would then.
"""

import asyncio
import importlib
import pkgutil
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import grpc
from google.protobuf import descriptor_pool

from orca_controller.admin.login_dialogue import LoginDialogue
from orca_controller.hosts.dialer import Dialer
from orca_controller.remote import installer
from orca_controller.remote.connection import Line
from orca_machine.daemon import service
from orca_machine.daemon.controller_location import ControllerLocation
from orca_machine.daemon.service import Step, Tasks
from orca_proto import rpc, v1
from orca_proto.errors import Code, FleetError
from orca_proto.rpc import Context, served
from orca_proto.v1.controller_pb2 import AttachChannel, AttachChannelRequest, Listing
from orca_proto.v1.host_admin_pb2 import HostRequest
from orca_proto.v1.remote_pb2 import ControllerCommand, ControllerReport, KnownHost
from orca_proto.v1.remote_pb2_grpc import add_SeatServicer_to_server

_GREETING = "/orca.v1.Controller/Status"
_LANE = "/orca.v1.Controller/OpenAttachChannel"


@dataclass
class _Servicer(installer.Installing):
    line: Line

    @served
    async def UseServer(self, request: HostRequest, context: Context) -> None:
        if request.name != self.line.server.name:
            raise FleetError(Code.FAILED, "the controller in use has just changed", "Try again.")
        dialogue = self._person(request)
        await dialogue.follow(self._renew(dialogue), context.write)

    @served
    async def DirectServer(self, request: ControllerCommand, context: Context) -> ControllerReport:
        return await self.line.direct(request)

    async def _renew(self, dialogue: LoginDialogue) -> Listing:
        link, notices = await self._install(self.line.server, dialogue)
        await self.line.close(link)
        return Listing(notices=notices)


class _Passage(grpc.GenericRpcHandler):
    def __init__(self, line: Line) -> None:
        self._line = line
        for module in pkgutil.iter_modules(v1.__path__):
            if module.name.endswith("_pb2"):
                importlib.import_module(f"{v1.__name__}.{module.name}")

    def service(self, handler_call_details: Any) -> Any:
        """On the wire, every kind of call is a stream each way."""
        name = ".".join(handler_call_details.method.split("/")[-2:])  # a device's ticket may come before
        try:
            method = descriptor_pool.Default().FindMethodByName(name)
        except KeyError:
            return None
        return grpc.stream_stream_rpc_method_handler(
            partial(self._pass, handler_call_details.method, method.client_streaming)
        )

    @served
    async def _reach(self, path: str, context: Context) -> rpc.Channel | None:
        """Only a greeting dials, and says why that failed. A client greets again after any loss."""
        return await self._line.open() if path == _GREETING else self._line.channel

    async def _pass(
        self, path: str, is_stream: bool, requests: AsyncIterator[bytes], context: Context
    ) -> None:
        if (channel := await self._reach(path, context)) is None:
            await context.abort(grpc.StatusCode.UNAVAILABLE)
        metadata = tuple(each for each in context.invocation_metadata() or () if each[0].startswith("orca-"))
        call: Any
        onward: Any = channel
        if is_stream:
            call = onward.stream_stream(path)(metadata=metadata)
        elif (request := await anext(requests, None)) is None:
            return
        elif path == _LANE:  # a socket on the server would be of no use
            await context.write(
                AttachChannel(job=AttachChannelRequest.FromString(request).job).SerializeToString()
            )
            return
        else:
            call = onward.unary_stream(path)(request, metadata=metadata)

        async def pass_on() -> None:
            if is_stream:
                async for message in requests:
                    if not await rpc.write(call, message):
                        break
                await call.done_writing()
            await asyncio.Future()

        async def pass_back() -> None:
            async for answer in call:
                await context.write(answer)

        try:
            await rpc.open_stream(context)
            await service.race(pass_on(), pass_back())
        except grpc.aio.AioRpcError as failure:
            await context.abort(
                failure.code(), failure.details() or "", tuple(failure.trailing_metadata() or ())
            )
        except grpc.aio.BaseError:
            raise asyncio.CancelledError from None  # the caller has gone
        finally:
            call.cancel()


async def _start(seat: ControllerLocation, tasks: Tasks) -> Sequence[Step]:
    for stale in seat.paths.runtime.glob("link-*.sock"):
        stale.unlink()
    dialer = Dialer(seat.home, seat.paths.runtime, "")
    line = Line(seat, KnownHost.FromString(seat.server.read_bytes()), dialer, tasks)
    server = rpc.server(seat.paths.socket)
    rpc.mount(add_SeatServicer_to_server, _Servicer(seat, dialer, line), server)
    server.add_generic_rpc_handlers([_Passage(line)])
    await server.start()
    return [
        ("closing the socket", lambda: server.stop(0)),
        ("closing the line", line.close),
        ("ending tasks", tasks.close),
    ]


def run(seat: ControllerLocation) -> None:
    service.start_log(seat.paths.log)
    service.run("passage", lambda tasks, _: _start(seat, tasks), (seat.paths.lock, seat.paths.socket))
