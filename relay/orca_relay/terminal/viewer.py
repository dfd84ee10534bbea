"""One attached terminal: a repaint, then the raw output for as long as the viewer keeps up."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from orca_machine.daemon import service
from orca_proto import modes
from orca_proto.attach_channel import AttachChannel
from orca_proto.credit import URGENT_FRAME
from orca_proto.terminal_sizes import LEAST_AGENT_SIZE
from orca_proto.v1.model_pb2 import ROLE_WATCHER, ROLE_WRITER, AttachInput, AttachOpen, AttachOutput, Paint
from orca_relay.link.links import QUIET_SECONDS, Call
from orca_relay.terminal.model import Picture
from orca_relay.terminal.osc import OscFilter
from orca_relay.terminal.pace import REPAINT_SECONDS, Pace, has_calmed
from orca_relay.terminal.replay import as_terminal
from orca_relay.terminal.terminal import Terminal, fit, is_smaller

SCROLLBACK_ROWS = 1000
# After a flood the rows above the screen are sent too, over a link with at least this window.
_SCROLLBACK_WINDOW = 64 << 10
# How much may be in flight to a terminal that is slower than its link. Viewers report every 64 KiB.
_UNSHOWN_BYTES = 512 << 10
# The first repaint waits this long for the holder to take the writer's size.
_RESIZE_SECONDS = 0.5


class Viewer:
    def __init__(
        self,
        terminal: Terminal,
        request: AttachOpen,
        call: Call,
        channel: AttachChannel[AttachInput] | None = None,
    ) -> None:
        """Over a `channel`, keys and short output pass without waking a task."""
        self._channel = channel
        # `_show` is waiting for work, and so is not in the middle of sending something.
        self._is_idle = False
        self.identity = request.viewer
        self.streamed: int | None = None
        self._terminal = terminal
        self._output = terminal.output
        self._link = call.link
        self._request = request
        self._send: Callable[[AttachOutput], Awaitable[None]] = call.write
        self._size = fit(request.size)
        self._writing: bool | None = None  # as the viewer was last told
        self._wants_paint = True
        self._painted_size = terminal.size
        self._last_picture: Picture | None = None  # while its terminal has had nothing else since
        self._painted_at = 0.0
        self._pace = Pace()
        self._osc_filter = OscFilter()
        self._skipping = False
        self._sent = self._shown = 0
        self._received = 0  # the number of a message, until the viewer has been told of it

    @property
    def absent(self) -> bool:
        return self._link.closed or self._link.silence > QUIET_SECONDS

    async def serve(self, messages: AsyncIterator[AttachInput]) -> None:
        terminal = self._terminal
        if not self._request.read_only:
            terminal.request_writer(self, takeover=self._request.takeover)
        try:
            if terminal.writer is self and terminal.tty and not terminal.exited:
                terminal.resize(self._size)
                wanted = terminal.allowed(self._size)
                await self._output.changes.until(lambda: terminal.size == wanted, _RESIZE_SECONDS)
            await service.race(self._listen(messages), self._show())
        finally:
            terminal.release_writer(self)

    async def _listen(self, messages: AsyncIterator[AttachInput]) -> None:
        if self._channel:
            self._channel.shortcut = self._take
        async for message in messages:
            self._take(message)

    def _take(self, message: AttachInput) -> bool:
        terminal = self._terminal
        if message.number:
            self._received = message.number
            self._output.changes.announce()
        match message.WhichOneof("kind"):
            case "keys":
                if terminal.writer is self and not self.absent:
                    terminal.type(message.keys if terminal.tty else message.keys.replace(b"\r", b"\n"))
                    terminal.observer.keys_pressed(message.keys)
                return True
            case "resize":
                was_cropped, self._size = self._is_cropped, fit(message.resize)
                if terminal.writer is self:
                    terminal.resize(self._size)
                if terminal.writer is not self or was_cropped or self._is_cropped:
                    self._wants_paint = True
            case "shown":
                self._shown = message.shown
            case "repaint":
                self._wants_paint = True
                self._last_picture = None
        self._output.changes.announce()
        return True

    def echo(self) -> bool:
        offset, channel = self.streamed, self._channel
        if offset is None or not (self._is_idle and self._sets_size and channel and channel.has_room):
            return False
        count, credit = self._output.end - offset, self._link.credit
        if self._is_stalled or self._has_other_work() or not credit.spend_at_once(count):
            return False
        self._skipping = self._pace.is_overrun(time.monotonic(), self._output.end, count, credit.window.size)
        try:
            data = b"" if self._skipping else self._next_output(offset, count)
        except OSError:  # `_show` then reads it, and the error ends only this viewer
            return False
        return bool(data) and channel.send_at_once(AttachOutput(output=data))

    @property
    def _is_stalled(self) -> bool:
        return self._sent - self._shown > max(_UNSHOWN_BYTES, 2 * self._link.credit.window.size)

    def _has_work(self) -> bool:
        return not self._is_stalled and ((self.streamed or 0) < self._output.end or self._has_other_work())

    def _has_other_work(self) -> bool:
        """Than to stream output."""
        terminal = self._terminal
        return (
            self._wants_paint
            or self._skipping
            or self._received > 0
            or self._writing != (terminal.writer is self)
            or (not self._sets_size and self._painted_size != terminal.size)
            or terminal.exited is not None
        )

    async def _show(self) -> None:
        terminal = self._terminal
        while True:
            self._is_idle = True
            await self._output.changes.until(self._has_work)
            self._is_idle = False
            if self._writing != (terminal.writer is self):
                self._writing = terminal.writer is self
                self._wants_paint = True
                await self._send(AttachOutput(role=ROLE_WRITER if self._writing else ROLE_WATCHER))
            offset = self.streamed
            if self._received:
                await self._acknowledge()
            elif offset is None:
                await self._paint(scrollback=self._request.scrollback)
            elif self._needs_paint(offset):
                await self._limit_repaint_rate()
                await self._paint()
            elif self._skipping:
                await self._skip(offset)
            elif offset < self._output.end:
                await self._stream(offset)
            elif terminal.exited:
                await self._send(AttachOutput(exited=terminal.exited))
                return

    async def _acknowledge(self) -> None:
        if number := self._received:
            self._received = 0
            await self._send(AttachOutput(received=number))

    def _needs_paint(self, offset: int) -> bool:
        if self._wants_paint or self._sets_size:
            return self._wants_paint
        return self._painted_size != self._terminal.size or (offset < self._output.end and not self._fits)

    async def _limit_repaint_rate(self) -> None:
        await asyncio.sleep(self._painted_at + REPAINT_SECONDS - time.monotonic())

    async def _skip(self, offset: int) -> None:
        await self._limit_repaint_rate()
        window = self._link.credit.window.size
        if self._last_picture is None or not has_calmed(self._output.end - offset, window):
            await self._paint()
            return
        self._skipping, self._pace = False, Pace()
        if window >= _SCROLLBACK_WINDOW and not self._last_picture.alternate:
            self._last_picture = None
            await self._paint(scrollback=True)

    @property
    def _fits(self) -> bool:
        """Output made for one size is garbled on another."""
        return self._size == self._terminal.size or not self._terminal.tty

    @property
    def _is_cropped(self) -> bool:
        """It is below an agent's minimum size, so even as the writer it gets cropped repaints."""
        return is_smaller(self._size, LEAST_AGENT_SIZE) and not self._fits

    @property
    def _sets_size(self) -> bool:
        return bool(self._writing) and not self._is_cropped

    async def _stream(self, offset: int) -> None:
        credit = self._link.credit
        lag = self._output.end - offset
        if self._pace.is_overrun(time.monotonic(), self._output.end, lag, credit.window.size):
            self._skipping = True
            return
        count = min(lag, credit.frame)
        await credit.spend(count)
        if data := self._next_output(offset, count):
            await self._send(AttachOutput(output=data))

    def _next_output(self, offset: int, count: int) -> bytes:
        """Reads the log, for a caller that sends the result at once."""
        # Just written, and so in the page cache: a thread would cost more than the read.
        data, missing = self._output.read(offset, count)
        if missing:
            self._wants_paint = True
            return b""
        self.streamed = offset + len(data)
        self._last_picture = None
        return self._filtered(data if self._terminal.tty else as_terminal(data))

    def _filtered(self, data: bytes) -> bytes:
        data = self._osc_filter.feed(data)[0]
        self._sent += len(data)
        return data

    async def _paint(self, *, scrollback: bool = False) -> None:
        terminal, credit = self._terminal, self._link.credit
        await credit.spend(URGENT_FRAME + 1)  # wait for the link first, so that the picture is fresh
        self._wants_paint = False
        self._painted_size = terminal.size
        size = self._size
        rows_above = SCROLLBACK_ROWS if scrollback else 0
        picture, offset = await terminal.read_model(lambda model: model.picture(*size, rows_above))
        if terminal.writer is self:
            terminal.answer_unseen()
        self.streamed, self._osc_filter = offset, OscFilter()
        pieces = list(credit.frames(self._compose(picture)))
        await self._acknowledge()
        for number, piece in enumerate(pieces, 1):
            await credit.spend(len(piece))
            self._sent += len(piece)
            await self._send(AttachOutput(paint=Paint(data=piece, last=number == len(pieces))))
        if picture.unfinished and (self._sets_size or self._fits):
            for piece in credit.frames(picture.unfinished):
                await credit.spend(len(piece))
                if data := self._filtered(piece):
                    await self._send(AttachOutput(output=data))
        self._painted_at = time.monotonic()

    def _compose(self, picture: Picture) -> bytes:
        if self._terminal.exited:
            picture = picture._replace(modes=b"")  # nobody is left to want the mouse, or to turn it off
        last, self._last_picture = self._last_picture, picture
        if last and (last.alternate, last.modes) == (picture.alternate, picture.modes):
            return modes.CANCEL + modes.BEGIN_UPDATE + picture.rows + modes.END_UPDATE
        return modes.FULL_PAINT + picture.stage + picture.modes + picture.rows + modes.END_UPDATE
