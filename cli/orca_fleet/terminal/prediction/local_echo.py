"""Predictive echo as a Session uses it. All of the job's output goes through here to the display.

Until prediction is wanted, that is all it does, apart from timing a key now and then. It then loads the
predictor, which takes a fifth of a second, and asks for a repaint from which the predictor learns the screen.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from orca_fleet.terminal.prediction.link_speed import LinkSpeed
from orca_proto import modes
from orca_proto.v1.model_pb2 import AttachInput, Empty

if TYPE_CHECKING:
    from orca_fleet.terminal.prediction.predictor import Predictor

# A repaint is asked for this long after the last change of size, when the job has the new one.
_RESIZE_SECONDS = 0.3


def _load() -> "Predictor | None":
    try:
        from orca_fleet.terminal.prediction.predictor import Predictor
    except (ImportError, OSError):  # libghostty has no build for musl
        return None
    return Predictor()


class LocalEcho:
    def __init__(
        self,
        predict: str,
        write: Callable[[bytes], None],
        size: Callable[[], tuple[int, int]],
        send: Callable[[AttachInput], None],
    ) -> None:
        """`predict` is auto, always or never."""
        self._predict, self._write, self._size, self._send = predict, write, size, send
        self._link = LinkSpeed()
        # Of the latest message that was sent, and of the latest that has reached the host.
        self._number = self._received = 0
        # The stream has been painted, and our keys reach the job.
        self._is_writer = False
        self._loading: asyncio.Task[Predictor | None] | None = None
        self._predictor: Predictor | None = None
        self._awaits_repaint = False
        self._expiry: asyncio.TimerHandle | None = None
        self._resizing: asyncio.TimerHandle | None = None

    def painted(self) -> None:
        """Call it after each repaint, if this terminal is the one that types."""
        if not self._is_writer:
            self._is_writer = True
            if self._predict == "auto":
                self._send(AttachInput(number=self._next_number()))
            self._adjust()

    def pause(self) -> None:
        """Takes back every guess, as the stream has ended or its role has changed."""
        self._is_writer = self._awaits_repaint = False
        self._link.lost()
        with contextlib.suppress(OSError):  # the terminal itself may be what went
            self._stop()

    def resized(self) -> None:
        """Terminals reflow in different ways, so the screen is no longer known."""
        if self._predictor and (self._predictor.knows_screen or self._resizing):
            self._stop()
            self._resizing = asyncio.get_running_loop().call_later(_RESIZE_SECONDS, self._ask_for_repaint)

    def type(self, keys: bytes) -> None:
        """Sends them as they are."""
        now = time.monotonic()
        if self._predictor and (guess := self._predictor.at_once(keys, now)):
            self._write(guess)
        is_timed = self._is_writer and self._predict == "auto" and self._link.wants_sample(now)
        predictor = self._predictor if self._is_wanted else None
        number = self._next_number() if is_timed or predictor else 0
        if predictor:
            self._show(predictor.type(keys, number, now))
        self._send(AttachInput(keys=keys, number=number))

    def received(self, number: int) -> None:
        self._received, now = number, time.monotonic()
        if self._link.received(number, now) and self._predict == "auto":
            self._send(AttachInput(number=self._next_number()))
        if self._predictor:
            self._predictor.received(number, now)
            self._set_expiry()
        self._adjust()

    def paint(self, data: bytes) -> None:
        predictor = self._predictor if self._is_wanted else None
        if predictor and not predictor.knows_screen and data.startswith(modes.FULL_PAINT):
            self._awaits_repaint = False
            predictor.start(*self._size(), self._number)
            predictor.received(self._received, time.monotonic())
        self.output(data)

    def output(self, data: bytes) -> None:
        self._link.output_bytes += len(data)
        if self._predictor:
            self._show(self._predictor.output(data, time.monotonic()))
        else:
            self._write(data)

    @property
    def _is_wanted(self) -> bool:
        return self._predict == "always" or (self._predict == "auto" and self._link.is_slow)

    def _next_number(self) -> int:
        self._number += 1
        if self._is_writer:
            self._link.sent(self._number, time.monotonic())
        return self._number

    def _adjust(self) -> None:
        if not self._is_writer:
            return
        if not self._is_wanted:
            self._awaits_repaint = False
            if self._predictor and self._predictor.knows_screen:
                self._stop()
        elif not self._loading:
            self._loading = asyncio.create_task(asyncio.to_thread(_load))
            self._loading.add_done_callback(self._loaded)
        elif self._predictor and not (self._predictor.knows_screen or self._awaits_repaint or self._resizing):
            self._ask_for_repaint()

    def _loaded(self, loading: "asyncio.Task[Predictor | None]") -> None:
        if not loading.cancelled():
            self._predictor = loading.result()
            self._adjust()

    def _ask_for_repaint(self) -> None:
        self._resizing, self._awaits_repaint = None, True
        self._send(AttachInput(repaint=Empty(), number=self._next_number()))

    def _stop(self) -> None:
        if self._resizing:
            self._resizing.cancel()
        self._resizing = None
        if self._expiry:
            self._expiry.cancel()
        if self._predictor:
            self._show(self._predictor.stop(self._size()[0]))

    def _show(self, data: bytes) -> None:
        if data:
            self._write(data)
        self._set_expiry()
        if self._predictor:
            self._predictor.prepare(time.monotonic())

    def _set_expiry(self) -> None:
        if self._expiry:
            self._expiry.cancel()
        self._expiry = None
        if self._predictor and (deadline := self._predictor.deadline) is not None:
            delay = deadline - time.monotonic()
            self._expiry = asyncio.get_running_loop().call_later(delay, self._expire, self._predictor)

    def _expire(self, predictor: "Predictor") -> None:
        self._show(predictor.refresh(time.monotonic()))
