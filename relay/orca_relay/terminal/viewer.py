"""One attached terminal: a repaint, then the output itself for as long as the viewer keeps up."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from orca_proto import modes
from orca_proto.credit import URGENT_FRAME
from orca_proto.v1.model_pb2 import ROLE_WATCHER, ROLE_WRITER, AttachInput, AttachOpen, AttachOutput, Paint
from orca_relay.links import QUIET_SECONDS, Link
from orca_relay.terminal.model import Picture
from orca_relay.terminal.replay import as_terminal
from orca_relay.terminal.terminal import Terminal, fit

SCROLLBACK_ROWS = 1000
# A burst that the link carries within this time is shown whole. Past it, the viewer gets repaints.
_PATIENCE_SECONDS = 0.25
_REPAINT_SECONDS = 1 / 30
# What may be on its way to a terminal that is slower than its link. Viewers report every 64 KiB.
_UNSHOWN_BYTES = 512 << 10
# The first repaint waits this long for the holder to take the writer's size.
_RESIZE_SECONDS = 0.5


class Viewer:
    def __init__(
        self,
        terminal: Terminal,
        link: Link,
        request: AttachOpen,
        send: Callable[[AttachOutput], Awaitable[None]],
    ) -> None:
        self.identity = request.viewer
        self.streamed: int | None = None
        self._terminal = terminal
        self._output = terminal.output
        self._link = link
        self._request = request
        self._send = send
        self._size = fit(request.size)
        self._writing: bool | None = None  # as the viewer was last told
        self._wants_paint = True
        self._painted_size = terminal.size
        self._last_picture: Picture | None = None  # while its terminal has had nothing else since
        self._painted_at = 0.0
        self._behind_since: float | None = None
        self._sent = self._shown = 0

    @property
    def absent(self) -> bool:
        return self._link.closed or self._link.silence > QUIET_SECONDS

    async def serve(self, messages: AsyncIterator[AttachInput]) -> None:
        terminal = self._terminal
        if not self._request.read_only:
            terminal.seat(self, takeover=self._request.takeover)
        try:
            if terminal.writer is self and terminal.tty and not terminal.exited:
                terminal.resize(self._size)
                await self._output.changes.until(lambda: terminal.size == self._size, _RESIZE_SECONDS)
            async with asyncio.TaskGroup() as group:
                listening = group.create_task(self._listen(messages))
                await self._show()
                listening.cancel()
        finally:
            terminal.leave(self)

    async def _listen(self, messages: AsyncIterator[AttachInput]) -> None:
        terminal = self._terminal
        async for message in messages:
            match message.WhichOneof("kind"):
                case "keys":
                    if terminal.writer is self and not self.absent:
                        terminal.type(message.keys if terminal.tty else message.keys.replace(b"\r", b"\n"))
                    continue
                case "resize":
                    self._size = fit(message.resize)
                    if terminal.writer is self:
                        terminal.resize(self._size)
                    else:
                        self._wants_paint = True
                case "shown":
                    self._shown = message.shown
                case "repaint":
                    self._wants_paint = True
                    self._last_picture = None
            self._output.changes.announce()

    def _has_news(self) -> bool:
        terminal = self._terminal
        if self._sent - self._shown > max(_UNSHOWN_BYTES, 2 * self._link.credit.window.size):
            return False
        return (
            self._wants_paint
            or self._writing != (terminal.writer is self)
            or (self.streamed or 0) < self._output.end
            or (not self._writing and self._painted_size != terminal.size)
            or terminal.exited is not None
        )

    async def _show(self) -> None:
        terminal = self._terminal
        while True:
            await self._output.changes.until(self._has_news)
            if self._writing != (terminal.writer is self):
                self._writing = terminal.writer is self
                self._wants_paint = True
                await self._send(AttachOutput(role=ROLE_WRITER if self._writing else ROLE_WATCHER))
            offset = self.streamed
            if offset is None or self._needs_paint(self._output.end - offset):
                await self._paint()
            elif offset < self._output.end:
                await self._stream(offset)
            elif terminal.exited:
                await self._send(AttachOutput(exited=terminal.exited))
                return

    def _needs_paint(self, lag: int) -> bool:
        terminal = self._terminal
        if self._wants_paint:
            return True
        if not self._writing and (self._painted_size != terminal.size or (lag and not self._fits)):
            return True
        if lag <= 2 * self._link.credit.window.size:
            self._behind_since = None
            return False
        now = time.monotonic()
        self._behind_since = self._behind_since or now
        # Still flooding right after a repaint: the last patience was in vain, so there is no more.
        return now - self._behind_since > _PATIENCE_SECONDS or now - self._painted_at < _PATIENCE_SECONDS

    @property
    def _fits(self) -> bool:
        """Output made for one size is garbled on another."""
        return self._size == self._terminal.size or not self._terminal.tty

    async def _stream(self, offset: int) -> None:
        credit = self._link.credit
        count = min(self._output.end - offset, credit.frame)
        await credit.spend(count)
        # Just written, and so in the page cache: a thread would cost more than the read.
        data, missing = self._output.read(offset, count)
        if missing:
            self._wants_paint = True
            return
        self.streamed = offset + len(data)
        self._last_picture = None
        await self._write(data if self._terminal.tty else as_terminal(data))

    async def _write(self, data: bytes) -> None:
        self._sent += len(data)
        await self._send(AttachOutput(output=data))

    async def _paint(self) -> None:
        terminal, credit = self._terminal, self._link.credit
        first = self.streamed is None
        if (pause := self._painted_at + _REPAINT_SECONDS - time.monotonic()) > 0:
            await asyncio.sleep(pause)
        await credit.spend(URGENT_FRAME + 1)  # wait for the link first, so that the picture is fresh
        self._wants_paint = False
        self._painted_size = terminal.size
        scrollback = SCROLLBACK_ROWS if first and self._request.scrollback else 0
        size = self._size
        picture, offset = await terminal.look(lambda model: model.picture(*size, scrollback))
        if terminal.writer is self:
            terminal.answer_unseen()
        self.streamed = offset
        pieces = list(credit.frames(self._compose(picture)))
        for number, piece in enumerate(pieces, 1):
            await credit.spend(len(piece))
            self._sent += len(piece)
            await self._send(AttachOutput(paint=Paint(data=piece, last=number == len(pieces))))
        if picture.unfinished and (self._writing or self._fits):
            for piece in credit.frames(picture.unfinished):
                await credit.spend(len(piece))
                await self._write(piece)
        self._painted_at = 0.0 if first else time.monotonic()
        self._behind_since = None

    def _compose(self, picture: Picture) -> bytes:
        if self._terminal.exited:
            picture = picture._replace(modes=b"")  # nobody is left to want the mouse, or to turn it off
        last, self._last_picture = self._last_picture, picture
        if last and (last.alternate, last.modes) == (picture.alternate, picture.modes):
            body = picture.rows
        else:
            body = modes.RESET + picture.stage + picture.modes + picture.rows
        return modes.CANCEL + modes.BEGIN_UPDATE + body + modes.END_UPDATE
