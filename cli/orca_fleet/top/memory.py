"""What the dashboard remembers between its runs, in small files beside the controller's state."""

import asyncio
import contextlib
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from orca_fleet.client.fleet import AsyncFleet
from orca_machine.files import atomic

_Value = TypeVar("_Value")


class Memory(Generic[_Value]):
    def __init__(self, fleet: AsyncFleet, name: str, kind: type[_Value]) -> None:
        self._file: Path = fleet.connection.paths.state / "top" / f"{name}.json"
        self._kind = kind
        self._writing = asyncio.Lock()

    async def read(self) -> _Value | None:
        """None if there is nothing, or nothing that can be read."""
        with contextlib.suppress(OSError, msgspec.DecodeError, UnicodeError):
            async with self._writing:
                return msgspec.json.decode(await asyncio.to_thread(self._file.read_bytes), type=self._kind)
        return None

    async def write(self, value: _Value) -> None:
        """An empty value removes the file. Raises OSError."""
        content = msgspec.json.encode(value) if value else None

        def write() -> None:
            if content:
                self._file.parent.mkdir(0o700, exist_ok=True)
                atomic.write(self._file, content, mode=0o600)
            else:
                self._file.unlink(missing_ok=True)

        async with self._writing:
            await asyncio.to_thread(write)
