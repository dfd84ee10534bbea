"""Joining the user's terminal to a job's, through any number of lost links.

Keys typed while the link is known to be down are dropped: by the time it is back, the screen that they
were meant for may be gone. Those typed in a short break, such as an upgrade of the relay, are kept.
"""

import asyncio
import contextlib
import os
import signal

from orca_fleet.client import reconnect
from orca_fleet.client.attach_stream import AttachStream, attach, went_silent
from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.client.models.jobs import Job
from orca_fleet.client.reconnect import QUICK_RETRY_SECONDS, RETRY_SECONDS
from orca_fleet.terminal import console
from orca_proto import modes, rpc
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.v1.model_pb2 import ROLE_WRITER, AttachInput, AttachOpen, AttachOutput, Empty, Size

_KEYS_BYTES = 4096
# The relay stops sending while too much is unshown, and hears of progress in these steps.
_REPORT_BYTES = 64 << 10
_BANNER_SECONDS = 3.0
# Keys are kept through a break this long: an upgrade fits in it, and the screen has hardly changed.
_BREAK_SECONDS = 3.0
_LEAVING = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)


def _size() -> Size:
    columns, rows = console.size() or (80, 24)
    return Size(columns=columns, rows=rows)


class Attachment:
    def __init__(
        self, fleet: AsyncFleet, job: Job, *, read_only: bool, takeover: bool, detach_key: str
    ) -> None:
        self._fleet = fleet
        self._job = job
        self._detach_key = detach_key
        self._detach = console.detach_pattern(detach_key)
        self._open = AttachOpen(
            job=job.id, viewer=os.urandom(8).hex(), read_only=read_only, takeover=takeover, scrollback=True
        )
        self._outbox: asyncio.Queue[AttachInput] = asyncio.Queue()
        self._detached = asyncio.Event()
        self._typing = not read_only  # what is typed while the first connection is made is kept
        self._has_painted = False
        self._down = False
        self._break: asyncio.TimerHandle | None = None
        self._notice = ""
        self._banner_timer: asyncio.TimerHandle | None = None

    async def run(self) -> bool:
        """Says whether the job has exited; otherwise the user detached."""
        loop = asyncio.get_running_loop()
        with contextlib.ExitStack() as stack:
            for number in _LEAVING:
                loop.add_signal_handler(number, self._detached.set)
                stack.callback(loop.remove_signal_handler, number)
            loop.add_signal_handler(
                signal.SIGWINCH, lambda: self._outbox.put_nowait(AttachInput(resize=_size()))
            )
            stack.callback(loop.remove_signal_handler, signal.SIGWINCH)
            stack.enter_context(console.raw())
            loop.add_reader(0, self._read_keys)
            stack.callback(loop.remove_reader, 0)
            stack.callback(self._end_break)
            staying, leaving = (
                asyncio.create_task(self._keep_attached()),
                asyncio.create_task(self._detached.wait()),
            )
            await asyncio.wait([staying, leaving], return_when=asyncio.FIRST_COMPLETED)
            leaving.cancel()
            if staying.done():
                staying.result()
                return True
            with contextlib.suppress(TimeoutError):  # keys that came just before the detach key
                await asyncio.wait_for(self._outbox.join(), 0 if self._down else 0.5)
            staying.cancel()
            await asyncio.wait([staying])
            return False

    def _read_keys(self) -> None:
        try:
            typed = os.read(0, _KEYS_BYTES)
        except BlockingIOError:
            return
        except OSError:
            typed = b""
        detach = self._detach.search(typed)
        keys = typed[: detach.start()] if detach else typed
        if keys and self._typing:
            self._outbox.put_nowait(AttachInput(keys=keys))
        if detach or not typed:
            asyncio.get_running_loop().remove_reader(0)
            self._detached.set()

    async def _keep_attached(self) -> None:
        await reconnect.call(self._connect, self._recover)

    async def _connect(self) -> None:
        self._open.size.CopyFrom(_size())
        async with attach(self._fleet.connection, self._open) as stream:
            await self._exchange(stream)

    async def _recover(self, error: FleetError) -> None:
        if error.code not in NO_ANSWER or not self._has_painted:
            raise error
        if not self._down and not self._break:
            self._break = asyncio.get_running_loop().call_later(_BREAK_SECONDS, self._go_down)
            if await went_silent(self._fleet.connection, self._job.host):
                self._go_down()
        await asyncio.sleep(RETRY_SECONDS / 2 if self._down else QUICK_RETRY_SECONDS)
        self._keep_only_keys()

    def _go_down(self) -> None:
        self._end_break()
        self._down, self._typing = True, False
        self._keep_only_keys()
        console.write(modes.QUIET_INPUT + modes.END_UPDATE)
        console.banner(
            f"link to {self._job.host} is down; reconnecting. Keys are dropped; {self._detach_key} detaches"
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
        try:
            async for frame in stream.frames:
                if frame.HasField("exited"):
                    return
                shown += self._show(frame)
                if shown - reported >= _REPORT_BYTES:
                    self._outbox.put_nowait(AttachInput(shown=shown))
                    reported = shown
            raise FleetError(Code.UNREACHABLE, f"the link to {self._job.host} was lost")
        finally:
            sending.cancel()
            if self._banner_timer:
                self._banner_timer.cancel()

    async def _send(self, stream: AttachStream) -> None:
        outbox = self._outbox
        while await stream.send(await outbox.get()):
            outbox.task_done()

    def _show(self, frame: AttachOutput) -> int:
        match frame.WhichOneof("kind"):
            case "output":
                console.write(frame.output)
                return len(frame.output)
            case "paint":
                console.write(frame.paint.data)
                if frame.paint.last:
                    self._painted()
                return len(frame.paint.data)
            case "error":
                raise rpc.from_wire(frame.error)
            case "role":
                self._end_break()
                self._typing = frame.role == ROLE_WRITER
                self._open.takeover = False  # a reconnect takes nothing from whoever has come since
                if not self._typing and not self._open.read_only:
                    self._notice = "another terminal is typing here, so you only watch; --takeover takes over"
        return 0

    def _painted(self) -> None:
        self._has_painted, self._down, self._open.scrollback = True, False, False
        if self._notice:
            console.banner(self._notice)
            if not self._banner_timer or self._banner_timer.cancelled():
                self._banner_timer = asyncio.get_running_loop().call_later(_BANNER_SECONDS, self._drop_banner)

    def _drop_banner(self) -> None:
        self._notice, self._banner_timer = "", None
        self._outbox.put_nowait(AttachInput(repaint=Empty()))
