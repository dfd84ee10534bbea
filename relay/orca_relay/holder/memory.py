"""A capped job's cgroup. The holder stays outside it, to record how the job ended."""

import contextlib
import os


def _write(cgroup: str, name: str, value: int) -> None:
    with open(f"{cgroup}/{name}", "w") as file:
        file.write(str(value))


def prepare(cgroup: str, limit: int) -> None:
    if cgroup:
        os.makedirs(cgroup, exist_ok=True)
        _write(cgroup, "memory.max", limit)
        # Swapping would only slow the host down, and a job with one process missing is of no use.
        # A kernel may lack either file.
        for name, value in (("memory.swap.max", 0), ("memory.oom.group", 1)):
            with contextlib.suppress(OSError):
                _write(cgroup, name, value)


def enter(cgroup: str) -> None:
    if cgroup:
        _write(cgroup, "cgroup.procs", os.getpid())


def has_killed(cgroup: str) -> bool:
    """Whether the cap killed a process. `oom_kill` alone also counts kills when the whole host runs out."""
    if cgroup:
        with contextlib.suppress(OSError), open(f"{cgroup}/memory.events") as events:
            counts = dict(line.split() for line in events)
            return all(counts.get(name, "0") != "0" for name in ("oom", "oom_kill"))
    return False


def kills() -> int:
    """How many processes the kernel has killed for lack of memory, under any limit. It does not say which."""
    with contextlib.suppress(OSError, ValueError), open("/proc/vmstat", "rb", buffering=0) as counts:
        return int(counts.read().partition(b"\noom_kill ")[2].partition(b"\n")[0])
    return 0


def release(cgroup: str) -> None:
    if cgroup:
        with contextlib.suppress(OSError):
            os.rmdir(cgroup)
