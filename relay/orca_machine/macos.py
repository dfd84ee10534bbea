"""What macOS says of itself and its processes. Each call returns the true value or raises OSError."""

import ctypes
import os

import psutil

# IOKit has the UUID from early in the boot, so this wait is never used up.
_UUID_SECONDS = 5
_UUID_BYTES = 16
# Room for a UUID as text.
_BOOT_BYTES = 64
_system = ctypes.CDLL("/usr/lib/libSystem.B.dylib", use_errno=True)


def _check(result: int, what: str) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), what)


def machine() -> str:
    """The hardware's UUID. A Mac's host name changes with the network."""
    uuid, timespec = ctypes.create_string_buffer(_UUID_BYTES), (ctypes.c_long * 2)(_UUID_SECONDS, 0)
    _check(_system.gethostuuid(uuid, timespec), "gethostuuid")
    return uuid.raw.hex()


def boot() -> str:
    name = "kern.bootsessionuuid"
    value, size = ctypes.create_string_buffer(_BOOT_BYTES), ctypes.pointer(ctypes.c_size_t(_BOOT_BYTES))
    _check(_system.sysctlbyname(name.encode(), value, size, None, ctypes.c_size_t(0)), name)
    return value.value.decode()


def start_time(process: psutil.Process) -> float:
    """As the kernel noted it at the fork, and never changes it.

    `create_time()` adds to that whatever kern.boottime has moved by, as it does in a sleep or when the clock
    is set. psutil has no public call for the kernel's own value, so pyproject.toml caps its version.
    """
    return float(process._proc.create_time(monotonic=True))  # type: ignore[attr-defined]
