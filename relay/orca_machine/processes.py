"""Which process is which. Holders import this, so on Linux it needs the standard library alone.

A pid names a process only together with its start time, the boot, the pid namespace and the machine.
"""

import contextlib
import functools
import os
import sys
from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

# The machine in the identities that earlier versions stored on a Mac.
ANY_MAC = "Darwin"
# Ticks on macOS are microseconds of wall-clock time.
_MAC_TICKS_A_SECOND = 1_000_000
# macOS gives out pids in turn, and cannot go through all 99,999 in this time.
_PID_UNUSED_SECONDS = 10.0


class Place(NamedTuple):
    """Where a pid has its meaning."""

    machine: str
    boot: str
    namespace: str


class Identity(NamedTuple):
    machine: str
    boot: str
    namespace: str
    pid: int
    ticks: int


class Status(NamedTuple):
    parent: int
    ticks: int
    zombie: bool


class Finding(Enum):
    RUNNING = "its process is running"
    ZOMBIE = "its process is a zombie"
    ABSENT = "its process is gone"
    REUSED = "its pid now belongs to another process"
    REBOOTED = "the host has restarted since it began"
    ELSEWHERE = "it was started on another machine or in another pid namespace"
    UNREADABLE = "its process cannot be inspected"

    @property
    def proves_exit(self) -> bool:
        return self in (Finding.ZOMBIE, Finding.ABSENT, Finding.REUSED, Finding.REBOOTED)


def _read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(descriptor, 4096), b""))
    finally:
        os.close(descriptor)


if sys.platform == "linux":

    @functools.cache
    def machine() -> str:
        name = b""
        with contextlib.suppress(FileNotFoundError):
            name = _read("/etc/machine-id").strip()
        return name.decode() or os.uname().nodename

    @functools.cache
    def here() -> Place:
        boot = _read("/proc/sys/kernel/random/boot_id").strip().decode()
        if os.path.isdir("/run/WSL"):
            # A distribution restarts on a kernel that goes on, so its boot is that of its own init.
            with contextlib.suppress(OSError):
                if init := status(1):
                    boot += f"/{init.ticks}"
        return Place(machine(), boot, os.readlink("/proc/self/ns/pid"))

    def status(pid: int) -> Status | None:
        try:
            # The command's name comes first, and may itself hold spaces and brackets.
            fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
        except (FileNotFoundError, ProcessLookupError):
            return None
        # A process whose first thread has ended shows as a zombie while its other threads run.
        return Status(int(fields[1]), int(fields[19]), fields[0] in b"ZX" and int(fields[17]) <= 1)

    def _pids() -> list[int]:
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]

    def _has_variable(pid: int, name: str, value: str) -> bool:
        return f"{name}={value}".encode() in _read(f"/proc/{pid}/environ").split(b"\0")

    def started_at(pid: int) -> float:
        """In wall-clock time. Raises psutil's errors."""
        import psutil

        return psutil.Process(pid).create_time()

    def left_in_session(leader: Identity, ended_at: float | None) -> set[int]:
        """A holder adopts its job's orphans here, so `family` finds them."""
        return set()

else:
    import psutil

    from orca_machine import macos

    machine = functools.cache(macos.machine)

    @functools.cache
    def here() -> Place:
        return Place(machine(), macos.boot(), "")

    def status(pid: int) -> Status | None:
        try:
            process = psutil.Process(pid)
            with process.oneshot():
                ticks = round(macos.start_time(process) * _MAC_TICKS_A_SECOND)
                return Status(process.ppid(), ticks, process.status() == psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            return None
        except psutil.AccessDenied as error:
            raise PermissionError(str(error)) from None

    def _pids() -> list[int]:
        return psutil.pids()

    def _has_variable(pid: int, name: str, value: str) -> bool:
        try:
            return psutil.Process(pid).environ().get(name) == value
        except (psutil.Error, OSError, SystemError):  # psutil raises the last if sysctl sets no errno
            return False

    def started_at(pid: int) -> float:
        """In wall-clock time. Raises psutil's errors."""
        return macos.start_time(psutil.Process(pid))

    def left_in_session(leader: Identity, ended_at: float | None) -> set[int]:
        """The processes in the session of `leader`, which ended at that time if it has.

        launchd adopts every orphan, and the kernel hides the environment of restricted programs. A
        session's id is used again only once the session is empty, so it is still the leader's own if some
        member began while the leader ran, or just after.
        """
        finding = examine(leader)
        if finding not in (Finding.RUNNING, Finding.ZOMBIE, Finding.ABSENT):
            return set()
        starts = {}
        for pid in _pids():
            with contextlib.suppress(OSError, psutil.Error):
                if pid and os.getsid(pid) == leader.pid:
                    starts[pid] = started_at(pid)
        began_at = leader.ticks / _MAC_TICKS_A_SECOND
        until = (ended_at or began_at) + _PID_UNUSED_SECONDS
        is_its_own = any(began_at <= start <= until for start in starts.values())
        if finding is Finding.ABSENT and not is_its_own:
            return set()
        return set(starts)


def identify(pid: int) -> Identity:
    """The identity of this process or of a child that it has not reaped."""
    found = status(pid)
    if found is None:
        raise ProcessLookupError(pid)
    return Identity(*here(), pid, found.ticks)


def judge(identity: Identity, place: Place, found: Status | None) -> Finding:
    """What `found`, seen at `place` under the same pid, says of the process `identity`."""
    if identity.machine != place.machine:
        return Finding.ELSEWHERE
    if identity.boot != place.boot:
        return Finding.REBOOTED
    if identity.namespace != place.namespace:
        return Finding.ELSEWHERE
    if found is None:
        return Finding.ABSENT
    if found.ticks != identity.ticks:
        return Finding.REUSED
    return Finding.ZOMBIE if found.zombie else Finding.RUNNING


def restated(identity: Identity, place: Place, found: Status | None, booted: int) -> Identity:
    """Converts a stored identity of ANY_MAC to the current form, on a Mac that booted at `booted`.

    Its ticks may be late by any number of whole seconds, and were cut where they are now rounded.
    """
    if identity.boot != place.boot and identity.ticks > booted:
        return identity  # it began during this boot but not in it, so on another Mac
    if found and (identity.ticks - found.ticks + 1) % _MAC_TICKS_A_SECOND <= 2:
        identity = identity._replace(ticks=found.ticks)
    return identity._replace(machine=place.machine)


def examine(identity: Identity) -> Finding:
    try:
        found = status(identity.pid)
        if sys.platform == "darwin" and identity.machine == ANY_MAC and (launchd := status(1)):
            identity = restated(identity, here(), found, launchd.ticks)
        finding = judge(identity, here(), found)
        if finding is Finding.ABSENT:
            # /proc mounted with hidepid hides a job that has changed its user, as sudo does.
            os.kill(identity.pid, 0)
            return Finding.UNREADABLE
    except ProcessLookupError:
        return Finding.ABSENT
    except OSError:
        return Finding.UNREADABLE
    return finding


def family(roots: Iterable[int], variable: tuple[str, str] | None = None) -> set[int]:
    """The running processes among `roots`, those started with `variable`, and all their descendants."""
    children: dict[int, list[int]] = {}
    running = set()
    pending = list(roots)
    for pid in _pids():
        with contextlib.suppress(PermissionError, FileNotFoundError, ProcessLookupError):
            if found := status(pid):
                children.setdefault(found.parent, []).append(pid)
                if not found.zombie:
                    running.add(pid)
                if variable and _has_variable(pid, *variable):
                    pending.append(pid)
    members = set()
    while pending:
        pid = pending.pop()
        members.add(pid)
        pending += children.pop(pid, ())
    return (members & running) - {os.getpid()}
