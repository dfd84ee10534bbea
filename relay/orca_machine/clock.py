"""A clock for ages and freshness. `time.monotonic` stands still while a laptop sleeps; this does not."""

import sys
import time

if sys.platform == "linux":
    _CLOCK = time.CLOCK_BOOTTIME
else:
    _CLOCK = time.CLOCK_MONOTONIC  # counts sleep on macOS


def now() -> float:
    return time.clock_gettime(_CLOCK)
