"""How a served call ends for its caller."""

import asyncio
import tempfile
from pathlib import Path

import pytest

from orca_proto import rpc
from orca_proto.errors import Code, FleetError


class Hasty:
    """Ends while its first message is on the way, as a call does that reads and writes at once."""

    @rpc.served
    async def Stream(self, request, context) -> None:
        writing = asyncio.create_task(context.write(b"first"))
        await asyncio.sleep(0)
        writing.cancel()
        if request == b"fail":
            raise FleetError(Code.BAD_INPUT, "the cause")


async def ending_of(request):
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder, "socket")
        server = rpc.server(socket)
        methods = {"Stream": rpc.grpc.unary_stream_rpc_method_handler(Hasty().Stream)}
        server.add_generic_rpc_handlers([rpc.grpc.method_handlers_generic_handler("Hasty", methods)])
        await server.start()
        try:
            async with rpc.channel(socket) as channel:
                with rpc.calling("the server"):
                    async for _ in channel.unary_stream("/Hasty/Stream")(request, timeout=20):
                        pass
        except FleetError as error:
            return error.message
        finally:
            await server.stop(None)
    return "finished"


@pytest.mark.parametrize(("asked", "ending"), [(b"finish", "finished"), (b"fail", "the cause")])
def test_a_stream_that_ends_during_its_first_write_tells_its_caller(asked, ending, caplog):
    assert asyncio.run(ending_of(asked)) == ending
    assert not caplog.records
