"""A private local socket that leads to a relay's attach socket. A key and its echo pass it without a task."""

import asyncio
import contextlib
import os
from collections import deque
from collections.abc import AsyncIterator
from pathlib import Path
from typing import cast

from orca_controller.links.base import HostLink
from orca_proto.credit import Credit


class _End(asyncio.Protocol):
    """One of the two connections. It also serves as a session of asyncssh, whose calls are the same."""

    def __init__(self, credit: Credit | None = None) -> None:
        """`credit` paces what it receives, on the way to the other end."""
        self.other = self
        self._credit = credit
        self._transport: asyncio.Transport | None = None
        self._waiting: deque[bytes] = deque()
        self._pacing: asyncio.Task[None] | None = None
        self._has_room = True
        self._has_ended = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if self.other._has_ended:
            transport.close()

    def session_started(self) -> None:
        pass

    def data_received(self, data: bytes, datatype: object = None) -> None:
        if not self._credit or (not self._waiting and self._credit.spend_at_once(len(data))):
            self.other._write(data)
            return
        self._waiting.append(data)
        if len(self._waiting) == 1:
            self._pacing = asyncio.create_task(self._pace(self._credit))
        self._adjust_reading()

    def eof_received(self) -> bool:
        self.connection_lost(None)
        return False

    def connection_lost(self, exc: Exception | None) -> None:
        self._has_ended = True
        if not self._waiting:
            self.other.close()

    def pause_writing(self) -> None:
        self._has_room = False
        self.other._adjust_reading()

    def resume_writing(self) -> None:
        self._has_room = True
        self.other._adjust_reading()

    def close(self) -> None:
        """What has been written to it still goes out."""
        if self._transport:
            self._transport.close()

    def abort(self) -> None:
        if self._pacing:
            self._pacing.cancel()
        if self._transport:
            self._transport.abort()

    @property
    def _open(self) -> asyncio.Transport | None:
        transport = self._transport
        return transport if transport and not self._has_ended and not transport.is_closing() else None

    def _write(self, data: bytes) -> None:
        if transport := self._open:
            transport.write(data)

    def _adjust_reading(self) -> None:
        if not (transport := self._open):
            return
        if self._waiting or not self.other._has_room:
            transport.pause_reading()
        else:
            transport.resume_reading()

    async def _pace(self, credit: Credit) -> None:
        while self._waiting:
            for piece in credit.frames(self._waiting[0]):
                await credit.spend(len(piece))
                self.other._write(piece)
            self._waiting.popleft()
        if self._has_ended:
            self.other.close()
        self._adjust_reading()


@contextlib.asynccontextmanager
async def attach_proxy(runtime: Path, link: HostLink, far_path: str, credit: Credit) -> AsyncIterator[Path]:
    """Takes one connection. When either side ends, so does the other. The relay speaks only in answer."""
    near, far = _End(credit), _End()
    near.other, far.other = far, near
    unused = [near]
    path = runtime / f"link-{os.urandom(4).hex()}.sock"

    def stop_listening() -> None:
        server.close()
        with contextlib.suppress(OSError):  # nothing listens there any more
            path.unlink()

    def accept() -> asyncio.Protocol:
        asyncio.get_running_loop().call_soon(stop_listening)
        return unused.pop() if unused else asyncio.Protocol()

    with contextlib.ExitStack() as stack:
        await link.connect(far_path, far)
        stack.callback(far.close)
        server = await asyncio.get_running_loop().create_unix_server(accept, str(path))
        stack.callback(near.abort)
        stack.callback(stop_listening)
        yield path
