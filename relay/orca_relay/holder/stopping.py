"""The stages of a stop. The holder runs them, and the relay does where the holder cannot."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterable

# How often a stop looks at what is left.
TICK_SECONDS = 0.05


class Stop:
    """SIGTERM at once; SIGHUP at half the grace, for shells, which ignore SIGTERM; then SIGKILL."""

    def __init__(self, now: float, grace: float) -> None:
        self._stages = [(now, signal.SIGTERM), (now + grace / 2, signal.SIGHUP)]
        self.kill_at = now + grace

    def advance(self, now: float, members: Callable[[], Iterable[int]]) -> None:
        if now >= self.kill_at:
            _send(members(), signal.SIGKILL)  # again on every tick: a member may have forked meanwhile
        elif self._stages and now >= self._stages[0][0]:
            # A stopped process acts on no other signal until it continues.
            _send(members(), self._stages.pop(0)[1], signal.SIGCONT)


def _send(pids: Iterable[int], *numbers: int) -> None:
    for pid in sorted(pids):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            for number in numbers:
                os.kill(pid, number)
