"""A job's terminal for an emulator of ours, through any number of lost links.

A viewer that only watches takes the job's size, and so disturbs nothing. One that types sets the size.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

from orca_fleet.client import reconnect
from orca_fleet.client.fleet import AsyncFleet
from orca_machine.daemon import service
from orca_proto import rpc
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.v1.model_pb2 import ROLE_WRITER, AttachInput, AttachOpen, AttachOutput, Size

_RETRY_SECONDS = 1.0
# The relay stops sending while too much is unshown, and hears of progress in these steps.
_REPORT_BYTES = 64 << 10
# Keys that wait for a slow link. Past this, more are refused.
_MOST_UNSENT = 256
# As on a relay. A host may say any size, and the emulator makes room for it.
_MOST_COLUMNS, _MOST_ROWS = 1000, 500


@dataclass(frozen=True)
class TerminalState:
    columns: int
    rows: int
    typing: bool = False
    # Why what is shown is not current.
    trouble: str | None = None


class Mirror:
    def __init__(
        self,
        fleet: AsyncFleet,
        job: str,
        show: Callable[[bytes | TerminalState], Awaitable[None]],
        *,
        size: tuple[int, int] | None = None,
        scrollback: bool = False,
        confirm: Callable[[int], Awaitable[None]] | None = None,
    ) -> None:
        """With a `size` it takes the keyboard. `show` returns once the output has been taken in.

        `confirm` is told the number of the last keys that have reached the host.
        """
        self._fleet, self._show, self._confirm = fleet, show, confirm
        self._open = AttachOpen(
            job=job,
            viewer=os.urandom(8).hex(),
            read_only=not size,
            takeover=bool(size),
            scrollback=scrollback,
        )
        self._own_size = size
        self._has_reported = False
        self._state = TerminalState(*size or (80, 24))
        self._outbox: asyncio.Queue[AttachInput] = asyncio.Queue()

    def type(self, keys: bytes, number: int) -> None:
        if not self._state.typing:
            raise FleetError(Code.NOT_DELIVERED, self._state.trouble or "this terminal only watches")
        if self._outbox.qsize() > _MOST_UNSENT:
            raise FleetError(Code.INPUT_FULL, "the keys before these have not gone out yet")
        self._outbox.put_nowait(AttachInput(keys=keys, number=number))

    async def resize(self, columns: int, rows: int) -> None:
        self._own_size = columns, rows
        if self._state.typing:
            await self._update_size_and_role(typing=True)

    async def run(self) -> None:
        """Returns once the job has exited, and its last screen has been shown."""
        await reconnect.call(self._attach, self._recover)

    async def _recover(self, error: FleetError) -> None:
        if error.code not in NO_ANSWER:
            raise error
        await self._set_state(TerminalState(self._state.columns, self._state.rows, trouble=error.message))
        await asyncio.sleep(_RETRY_SECONDS)

    async def _attach(self) -> None:
        """Uses the Attach call, as a device gets no attach channel."""
        await self._update_size_and_role(typing=False, size=self._own_size if self._open.takeover else None)
        self._outbox = asyncio.Queue()  # the screen that older keys were meant for may be gone
        self._open.size.CopyFrom(Size(columns=self._state.columns, rows=self._state.rows))
        async with self._fleet.connection.stream(self._fleet.connection.controller.Attach) as call:

            async def send() -> None:
                message = AttachInput(open=self._open)
                while await rpc.write(call, message):
                    message = await self._outbox.get()
                await asyncio.Future()

            await service.race(send(), self._receive(aiter(call)))

    async def _receive(self, frames: AsyncIterator[AttachOutput]) -> None:
        shown = reported = 0
        async for frame in frames:
            if frame.HasField("exited"):
                return
            if frame.HasField("role"):
                self._open.takeover = False  # a reconnect takes nothing from whoever has come since
                await self._update_size_and_role(typing=frame.role == ROLE_WRITER)
            elif frame.received and self._confirm:
                await self._confirm(frame.received)
            elif data := frame.output or frame.paint.data:
                await self._show(data)
                shown += len(data)
            if frame.paint.last:
                self._open.scrollback = False
                # A repaint is how a watcher learns of a resize.
                await self._update_size_and_role(typing=self._state.typing)
            if shown - reported >= _REPORT_BYTES:
                self._outbox.put_nowait(AttachInput(shown=shown))
                reported = shown
        raise FleetError(Code.UNREACHABLE, "the link to its host was lost")

    async def _update_size_and_role(self, *, typing: bool, size: tuple[int, int] | None = None) -> None:
        if typing:
            size = self._own_size
        if not size:
            screen = await self._fleet.screen(self._open.job)
            size = min(max(screen.columns, 2), _MOST_COLUMNS), min(max(screen.rows, 1), _MOST_ROWS)
        resized = size != (self._state.columns, self._state.rows)
        await self._set_state(TerminalState(*size, typing=typing))
        if resized:
            self._outbox.put_nowait(AttachInput(resize=Size(columns=size[0], rows=size[1])))

    async def _set_state(self, state: TerminalState) -> None:
        if state != self._state or not self._has_reported:
            self._state = state
            self._has_reported = True
            await self._show(state)
