"""The credit that all bulk on one direction of a link shares.

Neither HTTP/2 nor SSH lets a keystroke overtake queued bulk, so the queue is kept short instead.
After bulk the sender puts a mark on the link's Watch stream, and the peer echoes it. Every stream
shares one ordered connection, so an echo means that the bulk before the mark has crossed the link.
A reader that stalls therefore holds none of this credit: only its own stream's window stops it.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

# About 65 ms of a 1 Mbit/s link.
LEAST_WINDOW = 8 << 10
# Fills 1 Gbit/s at a 60 ms round trip.
MOST_WINDOW = 8 << 20
# Larger frames are no faster, and hold up the event loop for longer.
MOST_FRAME = 256 << 10
# An echo or a status line goes ahead of waiting bulk, up to URGENT_RESERVE beyond the window.
URGENT_FRAME = 512
URGENT_RESERVE = 4 << 10
# The queue that bulk may build: this long, or a quarter of the round trip if that is more.
QUEUE_SECONDS = 0.02


@dataclass
class Window:
    """How many bytes may be unacknowledged: near the bandwidth times the least round trip."""

    size: float = 2 * LEAST_WINDOW
    least_round_trip: float = math.inf
    doubling: bool = True

    def acknowledge(self, count: int, round_trip: float, *, was_full: bool) -> None:
        self.least_round_trip = min(self.least_round_trip, round_trip)
        if self.size <= LEAST_WINDOW and round_trip > self.least_round_trip + self._allowance:
            # So little cannot be the queue: the path itself has become longer.
            self.least_round_trip = round_trip
        if round_trip > self.least_round_trip + self._allowance / 2:
            self.doubling = False
        target = self.least_round_trip + self._allowance
        # Summed over one round trip, this scales the window by target / round_trip.
        gain = 1.0 if self.doubling else min(1.0, target / max(round_trip, 1e-6) - 1)
        if gain < 0 or was_full:
            self.size = min(MOST_WINDOW, max(LEAST_WINDOW, self.size + gain * count))

    @property
    def _allowance(self) -> float:
        return max(QUEUE_SECONDS, self.least_round_trip / 4)


class Credit:
    def __init__(self, send_mark: Callable[[int], None]) -> None:
        self.window = Window()
        self._send_mark = send_mark
        self._spent = self._marked = self._acknowledged = 0
        self._marks: deque[tuple[int, float]] = deque()
        self._full_until = 0
        self._turn = asyncio.Lock()
        self._echoed = asyncio.Event()
        self._closed = False

    @property
    def frame(self) -> int:
        """The most that one frame should carry now."""
        return int(min(MOST_FRAME, self.window.size / 4))

    def frames(self, data: bytes) -> Iterator[bytes]:
        start = 0
        while start < len(data):
            piece = data[start : start + self.frame]
            start += len(piece)
            yield piece

    async def spend(self, count: int) -> None:
        """Waits in turn for room on the link. The caller then writes `count` bytes at once."""
        if not self._is_urgent(count):
            async with self._turn:
                while self._unacknowledged >= self.window.size and not self._closed:
                    self._full_until = self._spent + int(self.window.size)
                    if self._spent > self._marked:
                        self.mark()
                    self._echoed.clear()
                    await self._echoed.wait()
        self._count(count)

    def spend_at_once(self, count: int) -> bool:
        """For what is small enough to go ahead of bulk. If it says no, nothing is spent."""
        if is_urgent := self._is_urgent(count):
            self._count(count)
        return is_urgent

    def _is_urgent(self, count: int) -> bool:
        return count <= URGENT_FRAME and self._unacknowledged < self.window.size + URGENT_RESERVE

    def _count(self, count: int) -> None:
        self._spent += count
        if self._spent - self._marked >= self.window.size / 4:
            self.mark()

    def mark(self) -> None:
        """Also called once on an idle link, for a round trip with no queue in it."""
        self._marked = self._spent
        self._marks.append((self._spent, time.monotonic()))
        self._send_mark(self._spent)

    def echoed(self, mark: int) -> None:
        while self._marks and self._marks[0][0] <= mark:
            position, sent = self._marks.popleft()
            count, self._acknowledged = position - self._acknowledged, position
            self.window.acknowledge(count, time.monotonic() - sent, was_full=position <= self._full_until)
        self._echoed.set()

    def close(self) -> None:
        """Lets every waiter go on, to find its own stream closed."""
        self._closed = True
        self._echoed.set()

    @property
    def _unacknowledged(self) -> int:
        return self._spent - self._acknowledged
