"""Joining a display to a job's terminal, through any number of lost links. `attach` and panes both use it.

Keys typed while the link is known to be down are dropped: by the time it is back, the screen that they
were meant for may be gone. Those typed in a short break, such as an upgrade of the relay, are kept.
"""

import asyncio
import contextlib
import os
from typing import Protocol

from orca_fleet.client import reconnect
from orca_fleet.client.attach_stream import AttachStream, Outbox, attach, went_silent
from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.client.reconnect import QUICK_RETRY_SECONDS, RETRY_SECONDS
from orca_fleet.terminal.pasting import Pasting
from orca_fleet.terminal.prediction.local_echo import LocalEcho
from orca_proto import modes, rpc
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.v1.model_pb2 import ROLE_WRITER, AttachInput, AttachOpen, AttachOutput, Empty, Size

# The relay stops sending while too much is unshown, and hears of progress in these steps.
_REPORT_BYTES = 64 << 10
_BANNER_SECONDS = 3.0
# Keys are kept through a break this long: an upgrade fits in it, and the screen has hardly changed.
_BREAK_SECONDS = 3.0
# How long leaving waits for the keys that came just before it.
_FLUSH_SECONDS = 0.5


class Display(Protocol):
    """Where a job's terminal is shown: the user's whole terminal, or a pane."""

    # What a banner says about how to leave, and about how to take the keyboard from another terminal.
    way_out: str
    way_in: str

    def size(self) -> tuple[int, int]: ...

    def write(self, data: bytes) -> None: ...

    def banner(self, text: str) -> None:
        """Covers the top row, until the next repaint."""


class Session:
    def __init__(
        self,
        fleet: AsyncFleet,
        job: str,
        host: str,
        display: Display,
        *,
        read_only: bool,
        takeover: bool,
        predict: str = "auto",
    ) -> None:
        self._fleet, self._host, self._display = fleet, host, display
        self._open = AttachOpen(
            job=job, viewer=os.urandom(8).hex(), read_only=read_only, takeover=takeover, scrollback=True
        )
        self._outbox = Outbox()
        self._pasting = Pasting(fleet, job, host, self)
        self._echo = LocalEcho(predict, display.write, display.size, self._outbox.put_nowait)
        self._typing = not read_only  # what is typed while the first connection is made is kept
        self._has_painted = False
        self._down = False
        self._break: asyncio.TimerHandle | None = None
        self._notice = ""
        self._banner_timer: asyncio.TimerHandle | None = None

    async def run(self) -> None:
        """Returns when the job has exited. Cancel it to leave."""
        try:
            await reconnect.call(self._connect, self._recover)
        finally:
            self._pasting.give_up()
            self._end_break()

    def type(self, keys: bytes) -> None:
        """What the person typed or pasted."""
        if self._typing:
            self._pasting.type(keys)

    def show_status(self, text: str) -> None:
        if not text:
            self._outbox.put_nowait(AttachInput(repaint=Empty()))
        elif not self._down:
            self._display.banner(text)

    def show_failure(self, text: str) -> None:
        self._notice = text
        self._outbox.put_nowait(AttachInput(repaint=Empty()))

    def take_keys(self, keys: bytes) -> None:
        """The same, with the host's paths in place of dropped files."""
        self.reply(keys)

    def reply(self, data: bytes) -> None:
        """Input that a pane made up itself, such as its answer to a query."""
        if data and self._typing:
            self._echo.type(data)

    @property
    def typing(self) -> bool:
        """Whether keys reach the job."""
        return self._typing

    def resize(self) -> None:
        """The display has a new size."""
        self._outbox.put_nowait(AttachInput(resize=self._size()))
        self._echo.resized()

    async def flush(self) -> None:
        self._pasting.give_up()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._outbox.join(), 0 if self._down else _FLUSH_SECONDS)

    def _size(self) -> Size:
        columns, rows = self._display.size()
        return Size(columns=columns, rows=rows)

    async def _connect(self) -> None:
        self._open.size.CopyFrom(self._size())
        async with attach(self._fleet.connection, self._open) as stream:
            await self._exchange(stream)

    async def _recover(self, error: FleetError) -> None:
        if error.code not in NO_ANSWER or not self._has_painted:
            raise error
        if not self._down and not self._break:
            self._break = asyncio.get_running_loop().call_later(_BREAK_SECONDS, self._go_down)
            if await went_silent(self._fleet.connection, self._host):
                self._go_down()
        await asyncio.sleep(RETRY_SECONDS / 2 if self._down else QUICK_RETRY_SECONDS)
        self._keep_only_keys()

    def _go_down(self) -> None:
        self._end_break()
        self._down, self._typing = True, False
        if self._pasting.is_busy:
            self._pasting.give_up()
            self._notice = "not sent: the link was lost. The file and the keys behind it were dropped"
        self._keep_only_keys()
        self._display.write(modes.QUIET_INPUT + modes.END_UPDATE)
        self._display.banner(
            f"link to {self._host} is down; reconnecting. Keys are dropped; {self._display.way_out}"
        )

    def _end_break(self) -> None:
        if self._break:
            self._break.cancel()
        self._break = None

    def _keep_only_keys(self) -> None:
        """Of what was not sent, only keys mean anything to the next stream."""
        for message in [self._outbox.get_nowait() for _ in range(self._outbox.qsize())]:
            if message.keys and not self._down:
                self._outbox.put_nowait(message)
            self._outbox.task_done()

    async def _exchange(self, stream: AttachStream) -> None:
        sending = asyncio.create_task(self._send(stream))
        shown = reported = 0

        def take(frame: AttachOutput) -> bool:
            """False for the last."""
            nonlocal shown, reported
            shown += self._show(frame)
            if shown - reported >= _REPORT_BYTES:
                self._outbox.put_nowait(AttachInput(shown=shown))
                reported = shown
            return not frame.HasField("exited")

        if stream.channel:
            stream.channel.shortcut, self._outbox.channel = take, stream.channel
        try:
            async for frame in stream.frames:
                if not take(frame):
                    return
            raise FleetError(Code.UNREACHABLE, f"the link to {self._host} was lost")
        finally:
            self._outbox.channel = None
            sending.cancel()
            self._echo.pause()
            if self._banner_timer:
                self._banner_timer.cancel()

    async def _send(self, stream: AttachStream) -> None:
        outbox = self._outbox
        while await stream.send(await outbox.get()):
            outbox.task_done()

    def _show(self, frame: AttachOutput) -> int:
        match frame.WhichOneof("kind"):
            case "output":
                self._echo.output(frame.output)
                self._pasting.watch(frame.output)
                return len(frame.output)
            case "paint":
                self._echo.paint(frame.paint.data)
                self._pasting.watch(frame.paint.data)
                if frame.paint.last:
                    self._painted()
                return len(frame.paint.data)
            case "received":
                self._echo.received(frame.received)
            case "error":
                raise rpc.from_wire(frame.error)
            case "role":
                self._end_break()
                self._echo.pause()
                self._typing = frame.role == ROLE_WRITER
                self._open.takeover = False  # a reconnect takes nothing from whoever has come since
                if not self._typing and not self._open.read_only:
                    self._notice = (
                        f"another terminal is typing here, so you only watch; {self._display.way_in}"
                    )
        return 0

    def _painted(self) -> None:
        self._has_painted, self._down, self._open.scrollback = True, False, False
        if self._typing:
            self._echo.painted()
        if self._notice:
            self._display.banner(self._notice)
            if not self._banner_timer or self._banner_timer.cancelled():
                self._banner_timer = asyncio.get_running_loop().call_later(_BANNER_SECONDS, self._drop_banner)

    def _drop_banner(self) -> None:
        self._notice, self._banner_timer = "", None
        self._outbox.put_nowait(AttachInput(repaint=Empty()))
