"""How a served call ends for its caller."""

import asyncio
import tempfile
from pathlib import Path

import pytest

from orca_machine.files import file_transfer
from orca_proto import rpc
from orca_proto.errors import Code, FleetError
from orca_proto.v1.host_admin_pb2 import CopyFrame
from tests.lab.waiting import DEADLINE


async def abandon(write):
    """Cancels a write, as a call does that reads and writes at once. One so large is still on its way."""
    writing = asyncio.create_task(write(CopyFrame(data=bytes(8 << 20))))
    await asyncio.sleep(0)
    writing.cancel()


class Hasty:
    @rpc.served
    async def Finish(self, request, context) -> None:
        await abandon(context.write)

    @rpc.served
    async def Fail(self, request, context) -> None:
        await abandon(context.write)
        raise FleetError(Code.BAD_INPUT, "the cause")

    @rpc.served
    async def Report(self, request, context) -> None:
        async with file_transfer.reporting(context.write) as send:
            await abandon(send)
            raise FleetError(Code.BAD_INPUT, "the cause")

    @rpc.served
    async def Misuse(self, request, context) -> None:
        raise rpc.grpc.aio.InternalError("as when the core refuses a write")


async def ending_of(name):
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder, "socket")
        server = rpc.server(socket)
        handler = rpc.grpc.unary_stream_rpc_method_handler(
            getattr(Hasty(), name), response_serializer=CopyFrame.SerializeToString
        )
        server.add_generic_rpc_handlers([rpc.grpc.method_handlers_generic_handler("Hasty", {name: handler})])
        await server.start()
        try:
            async with asyncio.timeout(DEADLINE), rpc.channel(socket) as channel:
                with rpc.calling("the server"):
                    async for frame in channel.unary_stream(f"/Hasty/{name}", None, CopyFrame.FromString)(
                        b""
                    ):
                        if frame.HasField("error"):
                            raise rpc.from_wire(frame.error)
        except FleetError as error:
            return error.message
        finally:
            await server.stop(None)
            # gRPC logs it if the loop's end cancels its task for the call.
            if others := asyncio.all_tasks() - {asyncio.current_task()}:
                await asyncio.wait(others, timeout=DEADLINE)
    return "finished"


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("Finish", "finished"),
        ("Fail", "the cause"),
        ("Report", "the cause"),
        ("Misuse", "the connection to the server was lost"),
    ],
)
def test_a_stream_that_ends_abruptly_tells_its_caller(name, ending, caplog):
    assert asyncio.run(ending_of(name)) == ending
    assert not caplog.records
