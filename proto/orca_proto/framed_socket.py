"""A socket that carries frames, for the path of a keystroke.

After a pause, waking a task costs as much as the rest of a key's handling. So a frame can be handled in the
callback that received it, and written without an `await`. Frames keep their order either way.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Generic, TypeVar, cast

_Frame = TypeVar("_Frame")


class FramedSocket(asyncio.BufferedProtocol, Generic[_Frame]):
    def __init__(self, take_frames: Callable[[bytearray], list[_Frame]], read_bytes: int) -> None:
        """`take_frames` removes the whole frames from the front of a buffer."""
        # Is offered a frame while the reader of `frames` waits for one, and says whether it has handled it.
        self.shortcut: Callable[[_Frame], bool] | None = None
        self._take_frames = take_frames
        self._space = memoryview(bytearray(read_bytes))
        self._received = bytearray()
        self._frames: deque[_Frame] = deque()
        self._arrival: asyncio.Future[None] | None = None
        self._writable = asyncio.Event()
        self._has_ended = False
        self._error: Exception | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._writable.set()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._space

    def buffer_updated(self, nbytes: int) -> None:
        self._received += self._space[:nbytes]
        if self._frames:  # its reader is behind
            self.transport.pause_reading()
        try:
            for frame in self._take_frames(self._received):
                is_awaited = self._arrival and not self._arrival.done()
                if not (is_awaited and self.shortcut and self.shortcut(frame)):
                    self._frames.append(frame)
                    self._wake()
        except Exception as error:
            self._error = error
            self.transport.pause_reading()
            self.eof_received()

    def eof_received(self) -> bool:
        self._has_ended = True
        self._wake()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self.eof_received()
        self._writable.set()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    @property
    def has_room(self) -> bool:
        """Whether it is open, and a write would not have to wait."""
        return self._writable.is_set() and not self.transport.is_closing()

    async def write(self, data: bytes) -> None:
        """Raises ConnectionError once the other end has gone."""
        if self.transport.is_closing():
            raise ConnectionResetError
        self.transport.write(data)
        await self._writable.wait()

    async def frames(self) -> AsyncIterator[_Frame]:
        """Until the connection ends. It raises what `shortcut` or `take_frames` has raised."""
        while self._frames or not self._has_ended:
            if self._frames:
                yield self._frames.popleft()
                continue
            if not self.transport.is_closing():
                self.transport.resume_reading()
            self._arrival = asyncio.get_running_loop().create_future()
            await self._arrival
        if self._error:
            raise self._error

    def _wake(self) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)
