"""A private socket that leads to one relay. grpcio takes only an address, not a stream."""

import asyncio
import contextlib
from pathlib import Path

from orca_deploy.link import Reader, Writer

_READ_BYTES = 256 << 10


async def _pump(source: Reader, sink: Writer) -> None:
    while data := await source.read(_READ_BYTES):
        sink.write(data)
        await sink.drain()


class Portal:
    """Takes one connection. When either side ends, so does the other."""

    def __init__(self, path: Path, reader: Reader, writer: Writer) -> None:
        self.path = path
        self._far = reader, writer
        self._near: asyncio.StreamWriter | None = None
        self._server: asyncio.Server | None = None

    async def open(self) -> None:
        self._server = await asyncio.start_unix_server(self._serve, str(self.path), limit=_READ_BYTES)

    def close(self) -> None:
        self._stop_listening()
        if self._near:
            self._near.transport.abort()

    def _stop_listening(self) -> None:
        if self._server:
            self._server.close()
        with contextlib.suppress(FileNotFoundError):
            self.path.unlink()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._stop_listening()
        self._near = writer
        far_reader, far_writer = self._far
        pumps = [
            asyncio.create_task(_pump(reader, far_writer)),
            asyncio.create_task(_pump(far_reader, writer)),
        ]
        closed = asyncio.create_task(writer.wait_closed())
        try:
            await asyncio.wait([*pumps, closed], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in (*pumps, closed):
                if not task.cancel() and not task.cancelled():
                    task.exception()  # the session reports the loss
            writer.transport.abort()
