"""A private local socket that leads to a stream on a host, as grpcio needs an address."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Self

from orca_deploy.link import Reader, Writer
from orca_machine.daemon import service
from orca_proto import rpc

_READ_BYTES = 256 << 10
# Lets calls on a dead link fail by themselves. Closing the channel under them would cancel their tasks.
_CLOSE_SECONDS = 2.0


async def _pump(source: Reader, sink: Writer) -> None:
    while data := await source.read(_READ_BYTES):
        sink.write(data)
        await sink.drain()


class SocketProxy:
    """Takes one connection. When either side ends, so does the other."""

    def __init__(self, runtime: Path, reader: Reader, writer: Writer) -> None:
        self.path = runtime / f"link-{os.urandom(4).hex()}.sock"
        self._far_reader, self._far_writer = reader, writer
        self._serving: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_unix_server(self._accept, str(self.path), limit=_READ_BYTES)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._stop_listening()
        if self._serving:
            self._serving.cancel()
            self._near.abort()

    def _stop_listening(self) -> None:
        self._server.close()
        with contextlib.suppress(OSError):  # nothing listens there any more
            self.path.unlink()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._stop_listening()
        self._near = writer.transport
        self._serving = asyncio.create_task(self._serve(reader, writer))
        # However it broke, the session is what notices and reports the loss.
        self._serving.add_done_callback(lambda task: task.cancelled() or task.exception())

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer):
            await service.race(_pump(reader, self._far_writer), _pump(self._far_reader, writer))


@contextlib.asynccontextmanager
async def grpc_channel(runtime: Path, reader: Reader, writer: Writer) -> AsyncIterator[rpc.Channel]:
    """A new channel for each connection, so that grpcio's own back-off never applies."""
    proxy = SocketProxy(runtime, reader, writer)
    channel = rpc.channel(proxy.path)
    try:
        async with proxy:
            yield channel
    finally:
        await channel.close(_CLOSE_SECONDS)
