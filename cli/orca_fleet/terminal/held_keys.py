"""Passing on the keys that were typed during an upload, so that an agent takes them for typing.

Sent at once, text would get ahead of an image that the agent is still reading, and Enter would be taken for
a pasted line break.
"""

import asyncio
import contextlib
import re
from collections import deque
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING

from orca_fleet.terminal.paste_parser import PASTE_START, Kind, Piece
from orca_proto.errors import FleetError

if TYPE_CHECKING:
    from orca_fleet.client.fleet import AsyncFleet

ENTER = re.compile(rb"\r|\x1b\[13(?:;1(?::[12])?)?u")
# Before an Enter. Codex needs 120 ms after a burst of keys, and Gemini CLI 100 ms after a paste.
_ENTER_SECONDS = 0.25
# For the files to show, and between looks for them.
_SHOWING_SECONDS, _LOOK_SECONDS = 5.0, 0.05


def _is_typed(piece: Piece) -> bool:
    """Keys that are read together with the drop are VERBATIM, as another paste is."""
    return piece.kind is Kind.KEYS or (piece.kind is Kind.VERBATIM and PASTE_START not in piece.data)


class HeldKeys:
    def __init__(self, fleet: "AsyncFleet", job: str, names: Sequence[str]) -> None:
        """`names` are those that the files have on the host."""
        self._fleet, self._job, self._files = fleet, job, len(names)
        # An agent shows a file by its path, or an image by a label.
        self._sign = re.compile("|".join([r"\[Image#?\d+\]", *map(re.escape, names)]))
        self._before = 0

    async def look_before(self) -> None:
        with contextlib.suppress(FleetError):
            self._before = await self._count_signs()

    async def run(self, waiting: deque[Piece], take_keys: Callable[[bytes], None]) -> None:
        """Call it once the files are pasted. It leaves in `waiting` what can follow at once."""

        def keys() -> bytes:
            return b"".join(each.data for each in takewhile(_is_typed, waiting))

        async def pass_on(size: int) -> None:
            data = keys()
            while waiting and _is_typed(waiting[0]):
                waiting.popleft()
            waiting.appendleft(Piece(Kind.VERBATIM, data[size:]))
            take_keys(data[:size])
            await asyncio.sleep(_ENTER_SECONDS)

        with contextlib.suppress(TimeoutError, FleetError):
            async with asyncio.timeout(_SHOWING_SECONDS):
                while await self._count_signs() < self._before + self._files:
                    await asyncio.sleep(_LOOK_SECONDS)
        await pass_on(len(ENTER.split(keys())[0]))
        while found := ENTER.search(keys()):
            await pass_on(found.start() or found.end())

    async def _count_signs(self) -> int:
        """A wrap may split one."""
        screen = await self._fleet.screen(self._job)
        return len(self._sign.findall(re.sub(r"[\s\u2500-\u259f]", "", "".join(screen.lines))))
