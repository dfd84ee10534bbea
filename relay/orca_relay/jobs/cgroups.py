"""Where a job's memory can be capped: in a cgroup v2 below the one that the relay was given."""

import contextlib
import os
import sys
from pathlib import Path

from orca_proto.errors import Code, FleetError

_MOUNT = Path("/sys/fs/cgroup")
# A cgroup that enables a controller for its children may hold no process, so its processes move to this one.
_LEAF = "orca-fleet"
# A process that forks during the move leaves a child behind, so the move is repeated.
_MOVES = 5


def _refusal(reason: str, fix: str) -> FleetError:
    return FleetError(Code.FAILED, f"memory cannot be capped here: {reason}", fix)


def delegated() -> Path:
    """The relay's cgroup, if it may cap memory below it. Raises otherwise, and changes nothing."""
    if sys.platform != "linux" or not (_MOUNT / "cgroup.controllers").exists():
        raise _refusal("the host has no cgroup v2", "Leave --memory out, or use a Linux host that has it.")
    own = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    folder = _MOUNT / own
    folder = folder.parent if folder.name == _LEAF else folder
    fix = (
        "Under systemd, run `loginctl enable-linger` there and then `orca-fleet hosts upgrade NAME --force`. "
        "A container needs a cgroup that it may write to."
    )
    if not all(os.access(path, os.W_OK) for path in (folder, folder / "cgroup.subtree_control")):
        raise _refusal(f"the relay may not change its cgroup, {folder}", fix)
    if "memory" not in (folder / "cgroup.controllers").read_text().split():
        raise _refusal(f"{folder} was not given the memory controller", fix)
    return folder


def for_job(job_id: str) -> Path:
    """A path that the job's holder can make into a cgroup with a cap."""
    folder = delegated()
    control = folder / "cgroup.subtree_control"
    for move in range(_MOVES + 1):
        try:
            if "memory" not in control.read_text():
                if move:
                    _move_processes(folder)
                control.write_text("+memory")
            return folder / f"orca-fleet-{job_id}"
        except OSError as error:
            reason = f"{control}: {error.strerror}"
    raise _refusal(reason, "Leave --memory out.")


def _move_processes(folder: Path) -> None:
    (folder / _LEAF).mkdir(exist_ok=True)
    for pid in (folder / "cgroup.procs").read_text().split():
        with contextlib.suppress(ProcessLookupError):
            (folder / _LEAF / "cgroup.procs").write_text(pid)
