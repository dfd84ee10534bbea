"""Disk space. Logs have a cap for the whole host; kept work has none, so starts stop at a floor."""

import contextlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from orca_proto.errors import Code, FleetError
from orca_relay.holder.files import JobFiles

# Leaves running jobs some room, and the relay enough to record a stop or a removal.
FREE_FLOOR = 32 << 20
# The logs of exited jobs together: sixteen full ones, or many thousands of the usual size.
EXITED_LOGS_LIMIT = 4 << 30


def check_floor(folder: Path) -> None:
    free = shutil.disk_usage(folder).free
    if free < FREE_FLOOR:
        raise FleetError(
            Code.NO_SPACE,
            f"only {free >> 20} MiB is free in {folder}, and a start needs {FREE_FLOOR >> 20}",
            "Free some space; `orca-fleet rm JOB` removes an exited job's log.",
        )


def cap_logs(newest_first: Sequence[JobFiles], limit: int = EXITED_LOGS_LIMIT) -> None:
    """Deletes the oldest output past the limit. Readers see a gap there."""
    total = 0
    for files in newest_first:
        for offset in reversed(files.segments()):
            with contextlib.suppress(FileNotFoundError):
                total += os.stat(files.segment(offset)).st_size
                if total > limit:
                    os.unlink(files.segment(offset))
