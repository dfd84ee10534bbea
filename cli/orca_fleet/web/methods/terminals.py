"""A job's terminal on a page."""

import contextlib
from dataclasses import dataclass

from orca_fleet.views.mirror import Mirror, TerminalState
from orca_fleet.web.methods.base import Call, Keys, Resize, Shown, Side, Told, method
from orca_machine.daemon.service import Changes
from orca_proto.errors import FleetError

# How much of a terminal's output may be on its way to a page, and so ahead of a key's echo.
_UNSHOWN_BYTES = 128 << 10


@dataclass(frozen=True)
class Output:
    data: bytes


@dataclass(frozen=True)
class Received:
    # The job's host has the keys of this number.
    received: int


@method
async def terminal(
    call: Call[Output | Received | TerminalState], job: str, size: tuple[Side, Side] | None = None
) -> None:
    """With a `size` it takes the keyboard."""
    unshown, changes = 0, Changes()

    async def show(news: bytes | TerminalState) -> None:
        nonlocal unshown
        if isinstance(news, TerminalState):
            return await call.emit(news)
        await changes.until(lambda: unshown < _UNSHOWN_BYTES)
        unshown += len(news)
        return await call.emit(Output(news))

    async def take(message: Told) -> None:
        nonlocal unshown
        match message:
            case Keys():
                with contextlib.suppress(FleetError):  # the page says so when keys are not confirmed
                    mirror.type(message.data, message.number)
            case Resize():
                await mirror.resize(*message.size)
            case Shown():
                unshown -= message.count
                changes.announce()

    mirror = Mirror(
        call.fleet, job, show, size=size, scrollback=True, confirm=lambda number: call.emit(Received(number))
    )
    call.on_message = take
    await mirror.run()
