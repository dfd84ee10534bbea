"""Whether the host has rebooted since the last relay ran, and for how long no relay has run."""

import asyncio
import time
from typing import NamedTuple

from orca_machine import processes
from orca_machine.files import atomic
from orca_relay.paths import RelayPaths

# The downtime is only ever compared with hours.
_NOTE_SECONDS = 300.0


class Boot(NamedTuple):
    is_new: bool = False
    # When a relay last ran. 0 if that is not known.
    last_alive: float = 0.0

    def downtime(self, otherwise_since: float = 0.0) -> float:
        """If no relay has left a note, it counts from `otherwise_since`, such as a job's start."""
        last_known = self.last_alive or otherwise_since
        return time.time() - last_known if last_known else 0.0


def read(paths: RelayPaths) -> Boot:
    try:
        noted, alive_at = paths.boot.read_text(), paths.boot.stat().st_mtime
    except FileNotFoundError:
        return Boot()
    return Boot(is_new=noted != processes.here().boot, last_alive=alive_at)


async def keep_noting(paths: RelayPaths) -> None:
    """Start it once all that depends on `read` has been stored."""
    while True:
        await asyncio.to_thread(atomic.write, paths.boot, processes.here().boot.encode(), flush=True)
        await asyncio.sleep(_NOTE_SECONDS)
