"""The host's limits. Old logs are deleted to fit, but jobs and work never are, so new starts are refused."""

import contextlib
import os
import resource
import shutil
from collections.abc import Iterable
from pathlib import Path

from orca_proto.errors import Code, FleetError
from orca_relay.holder.files import JobFiles

# Leaves running jobs some room, and the relay enough to record a stop or a removal.
FREE_FLOOR = 32 << 20
# For all logs of exited jobs together: sixteen full ones, or many thousands of the usual size.
EXITED_LOGS_LIMIT = 4 << 30
# Half of the terminals that Linux gives by default.
MOST_RUNNING = 2000
# A job takes one of the relay's descriptors, and more while it is watched.
_DESCRIPTORS_PER_JOB = 4
# Two of the largest plans, and half of what a controller takes from a host.
MOST_LISTED = 50_000


def check_counts(*, running: int, listed: int) -> None:
    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // _DESCRIPTORS_PER_JOB
    if running >= min(allowed, MOST_RUNNING):
        message = f"{running:,} jobs are running on the host, which is as many as it takes"
        hint = "Stop some."
        if allowed < MOST_RUNNING:
            hint += " A higher `ulimit -Hn` there allows more."
        raise FleetError(Code.NO_SPACE, message, hint)
    if listed >= MOST_LISTED:
        raise FleetError(
            Code.NO_SPACE,
            f"the host lists {listed:,} jobs, which is as many as it keeps",
            "`orca-fleet rm JOB` and `tasks rm PLAN` remove those that have ended.",
        )


def check_floor(folder: Path) -> None:
    free = shutil.disk_usage(folder).free
    if free < FREE_FLOOR:
        raise FleetError(
            Code.NO_SPACE,
            f"only {free >> 20} MiB is free in {folder}, and a start needs {FREE_FLOOR >> 20}",
            "Free some space; `orca-fleet rm JOB` removes an exited job's log.",
        )


def cap_logs(newest_first: Iterable[JobFiles], limit: int = EXITED_LOGS_LIMIT) -> None:
    """Deletes the oldest output past the limit. Readers see a gap there."""
    total = 0
    for files in newest_first:
        with contextlib.suppress(OSError):  # one job's folder must not leave the others without a cap
            for offset in reversed(files.segments()):
                total += os.stat(files.segment(offset)).st_size
                if total > limit:
                    os.unlink(files.segment(offset))
