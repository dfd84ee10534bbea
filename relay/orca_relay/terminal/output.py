"""Reading a job's log by offset. Every offset below the end is either data or a gap with a cause."""

import asyncio
import bisect
import contextlib
import os
from collections.abc import AsyncIterator, Callable

from orca_machine.daemon.service import Changes
from orca_proto.credit import MOST_FRAME, Credit
from orca_proto.v1.model_pb2 import LogChunk, LogRequest
from orca_relay.holder.files import JobFiles, Resize

TRIMMED = "older than the log keeps"
BROKEN_OFF = "the job's holder stopped recording, so any later output is lost"


class Output:
    def __init__(self, files: JobFiles, grown: Callable[[], None]) -> None:
        """`grown` has to announce the change."""
        self.end = 0
        # The job has exited, so `end` will not move again.
        self.final = False
        self.sizes: list[Resize] = []
        self.changes = Changes()
        self._files = files
        self._grown = grown
        self._broken_off = False
        self._last_segment = 0

    def grow(self, end: int) -> None:
        if end > self.end:
            self.end = end
            self._grown()

    def resized(self, resize: Resize) -> None:
        self.sizes.append(resize)
        self.changes.announce()

    def read_sizes(self) -> None:
        self.sizes = self._files.read_sizes()

    def stored_end(self) -> int:
        with contextlib.suppress(FileNotFoundError):
            if starts := self._files.segments():
                return starts[-1] + os.stat(self._files.segment(starts[-1])).st_size
        return 0

    def break_off(self) -> None:
        """Notes that the holder has stopped recording."""
        self._broken_off = True
        self.grow(self.stored_end())

    def read(self, offset: int, limit: int) -> tuple[bytes, int]:
        """Up to `limit` bytes at `offset`, which is below the end; or no bytes, and how many are missing."""
        end = self.end
        limit = min(limit, end - offset)
        if data := self._read_in(self._last_segment, offset, limit):
            return data, 0
        starts = self._files.segments()
        after = bisect.bisect_right(starts, offset)
        if after and (data := self._read_in(starts[after - 1], offset, limit)):
            self._last_segment = starts[after - 1]
            return data, 0
        gap_end = min(end, starts[after]) if after < len(starts) else end
        return b"", gap_end - offset

    def _read_in(self, start: int, offset: int, limit: int) -> bytes:
        if offset < start:
            return b""
        try:
            descriptor = os.open(self._files.segment(start), os.O_RDONLY)
        except FileNotFoundError:
            return b""
        try:
            return os.pread(descriptor, limit, offset - start)
        finally:
            os.close(descriptor)

    def _cause(self, offset: int) -> str:
        loss = self._files.read_loss()
        if not loss:
            return TRIMMED
        unwritten = f"the log could not be written: {loss}"
        starts = self._files.segments()
        return unwritten if starts and starts[0] <= offset else f"{TRIMMED}, or {unwritten}"

    def last_lines(self, count: int) -> int:
        """The offset at which the last `count` lines begin."""
        position = self.end
        if not count:
            return position
        position -= 1  # a newline at the very end starts no line
        for start in reversed(self._files.segments()):
            while position > start:
                block_start = max(start, position - MOST_FRAME)
                block = self._read_in(start, block_start, position - block_start)
                if (found := block.count(b"\n")) >= count:
                    return block_start + len(block.rsplit(b"\n", count)[0]) + 1
                count -= found
                position = block_start
        return 0

    async def chunks(self, request: LogRequest, credit: Credit) -> AsyncIterator[LogChunk]:
        offset = request.offset
        if request.HasField("tail"):
            offset = await asyncio.to_thread(self.last_lines, request.tail)
        end = self.end
        yield LogChunk(offset=offset)
        while True:
            if request.follow:
                await self.changes.until(lambda: offset < self.end or self.final)  # noqa: B023
                end = self.end
            if offset >= end:
                break
            count = min(end - offset, credit.frame)
            await credit.spend(count)
            data, missing = await asyncio.to_thread(self.read, offset, count)
            yield LogChunk(
                offset=offset, data=data, missing=missing, cause=self._cause(offset) if missing else ""
            )
            offset += len(data) + missing
        if self._broken_off:
            yield LogChunk(offset=offset, cause=BROKEN_OFF)
