"""A Python on Linux in which our code, psutil and platformdirs take their macOS branches.

All of their Python runs as it is. What stands in is below them: psutil's C extension, two calls of libSystem,
and what XNU does differently in fcntl and kqueue. As a program, this file takes the place of `python`.
"""

import builtins
import ctypes
import errno
import fcntl
import json
import os
import selectors
import shlex
import signal
import stat
import struct
import subprocess
import sys
import time
import types
from pathlib import Path

_POSING = ("orca_", "psutil", "platformdirs")
_SRUN, _SSTOP, _SZOMB = 2, 4, 5
_F_FULLFSYNC = 51
_BOOT_TIME = int(Path("/proc/stat").read_text().partition("btime")[2].split()[0])


class Mac:
    """Makes the lab's laptop a Mac, with the fleet in its usual place there."""

    def __init__(self, lab):
        self._lab = lab
        self.folder = lab.folder / "mac"
        self.folder.mkdir()
        self.python = self.folder / "python"
        command = shlex.join([sys.executable, "-I", "-X", "utf8", __file__, str(self.folder)])
        self.python.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        self.python.chmod(0o755)
        self.home = lab.laptop / "Library/Application Support/orca-fleet"
        lab.homes.append(self.home)
        self.facts = {"machine": "11" * 16, "boot": "FIRST-BOOT", "boot_time": _BOOT_TIME}
        self.change()

    def change(self, **facts):
        self.facts |= facts
        (self.folder / "draft").write_text(json.dumps(self.facts))
        (self.folder / "draft").replace(self.folder / "facts")

    def correct_clock(self, seconds):
        self.change(boot_time=self.facts["boot_time"] + seconds)

    def flushed(self):
        """The names of the files that F_FULLFSYNC was asked of."""
        return {Path(line).name for line in (self.folder / "flushed").read_text().splitlines()}

    def run(self, code, *arguments, status=0, env=None, **options):
        done = subprocess.run(
            [self.python, "-c", code, *map(str, arguments)],
            env=self._lab.env | {"ORCA_FLEET_HOME": ""} | (env or {}),
            cwd=self._lab.cwd,
            capture_output=True,
            text=True,
            timeout=120,
            **{"stdin": subprocess.DEVNULL} | options,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def cli(self, *arguments, **options):
        return self.run("from orca_fleet.standby.front import main; main()", *arguments, **options)

    def json(self, *arguments, **options):
        return json.loads(self.cli("--json", *arguments, **options))


def _facts():
    return json.loads(Path(_FOLDER, "facts").read_text())


def _proc(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except FileNotFoundError:
        raise ProcessLookupError(errno.ESRCH, "no such process") from None


def _kinfo(pid):
    """As psutil/arch/osx/proc.c gives it. XNU notes the start at the fork, and no later clock changes it."""
    name, _, rest = _proc(pid, "stat").partition(b"(")[2].rpartition(b")")
    fields = rest.split()
    started = _BOOT_TIME - 1 + int(fields[19]) / os.sysconf("SC_CLK_TCK") + pid % 9973 / 1e6
    state = {b"Z": _SZOMB, b"T": _SSTOP}.get(fields[0], _SRUN)
    return (
        int(fields[1]),
        *[os.getuid()] * 3,
        *[os.getgid()] * 3,
        int(fields[4]),
        started,
        state,
        name.decode(),
    )


def _environ(pid):
    """The kernel leaves it out for a restricted program. Here, all but Python are."""
    if pid != os.getpid() and b"python" not in _proc(pid, "cmdline").partition(b"\0")[0]:
        return ""
    return os.fsdecode(_proc(pid, "environ"))


def _extension():
    def version(name):
        """psutil checks it against its own, which it sets only after this import."""
        if name != "version":
            raise AttributeError(name)
        return int(sys.modules["psutil"].__version__.replace(".", ""))

    def absent(*_):
        raise NotImplementedError

    states = "CLOSED LISTEN SYN_SENT SYN_RECEIVED ESTABLISHED CLOSE_WAIT FIN_WAIT_1 CLOSING LAST_ACK FIN_WAIT_2 TIME_WAIT"  # noqa: E501
    module = types.ModuleType("psutil._psutil_osx")
    vars(module).update(
        {f"TCPS_{name}": number for number, name in enumerate(states.split())},
        **dict.fromkeys(("heap_info", "heap_trim", "disk_io_counters", "net_io_counters"), absent),
        **dict.fromkeys(("net_if_addrs", "cpu_times", "per_cpu_times", "set_debug"), absent),
        SIDL=1,
        SRUN=_SRUN,
        SSLEEP=3,
        SSTOP=_SSTOP,
        SZOMB=_SZOMB,
        AF_LINK=18,
        PSUTIL_CONN_NONE=128,
        __getattr__=version,
        ZombieProcessError=type("ZombieProcessError", (Exception,), {}),
        getpagesize=lambda: 16384,
        has_cpu_freq=lambda: False,
        check_pid_range=lambda pid: None,
        boot_time=lambda: float(_facts()["boot_time"]),
        virtual_mem=lambda: (16 << 30, 4 << 30, 4 << 30, 2 << 30, 6 << 30, 0),
        pids=lambda: [int(name) for name in os.listdir("/proc") if name.isdigit()],
        proc_kinfo_oneshot=_kinfo,
        proc_is_zombie=lambda pid: False,
        proc_environ=_environ,
        proc_cmdline=lambda pid: os.fsdecode(_proc(pid, "cmdline")).split("\0")[:-1],
    )
    return module


class _LibSystem:
    def gethostuuid(self, uuid, timespec):
        uuid.raw = bytes.fromhex(_facts()["machine"])
        return 0

    def sysctlbyname(self, name, value, size, new, new_size):
        if name != b"kern.bootsessionuuid" or not _facts()["boot"]:
            ctypes.set_errno(errno.EPERM)
            return -1
        value.value = _facts()["boot"].encode()
        return 0


def _fcntl(descriptor, command, argument=0, linux=fcntl.fcntl):
    if command == _F_FULLFSYNC:
        with open(f"{_FOLDER}/flushed", "a") as flushed:
            print(os.readlink(f"/proc/self/fd/{descriptor}"), file=flushed)
        return 0
    if command == fcntl.F_GETLK:  # the order of struct flock in XNU's sys/fcntl.h
        start, length, pid, kind, whence = struct.unpack("qqihh", argument)
        answer = linux(descriptor, command, struct.pack("hhqqi4x", kind, whence, start, length, pid))
        kind, whence, start, length, pid = struct.unpack("hhqqi4x", answer)
        return struct.pack("qqihh", start, length, pid, kind, whence)
    return linux(descriptor, command, argument)


class _Kqueue(selectors.PollSelector):
    """A file is ready only short of its end, and /dev/null and /dev/tty are refused."""

    def register(self, fileobj, events, data=None):
        found = os.fstat(self._fileobj_lookup(fileobj))
        if stat.S_ISCHR(found.st_mode) and found.st_rdev in (os.makedev(1, 3), os.makedev(5, 0)):
            raise OSError(errno.EINVAL, "Invalid argument")
        return super().register(fileobj, events, data)

    def select(self, timeout=None):
        def is_at_end(descriptor):
            found = os.fstat(descriptor)
            return stat.S_ISREG(found.st_mode) and os.lseek(descriptor, 0, os.SEEK_CUR) == found.st_size

        return [(key, events) for key, events in super().select(timeout) if not is_at_end(key.fd)]


class _DarwinSys:
    """The standard library and the compiled libraries go on seeing Linux."""

    def __getattr__(self, name):
        return "darwin" if name == "platform" else getattr(sys, name)

    def __setattr__(self, name, value):
        setattr(sys, name, value)


def _pose():
    usual_import, library = builtins.__import__, ctypes.CDLL

    def importing(name, globals=None, locals=None, fromlist=(), level=0):
        if name == "sys" and (globals or {}).get("__name__", "").startswith(_POSING):
            return _DarwinSys()
        if (globals or {}).get("__name__") == "psutil._psosx" and "psutil._psutil_osx" not in sys.modules:
            sys.modules["psutil._psutil_osx"] = _extension()
        return usual_import(name, globals, locals, fromlist, level)

    class Library(library):
        def __new__(cls, name, *arguments, **options):
            return _LibSystem() if "libSystem" in str(name) else super().__new__(cls)

    builtins.__import__, ctypes.CDLL = importing, Library
    fcntl.fcntl, fcntl.F_FULLFSYNC = _fcntl, _F_FULLFSYNC
    selectors.DefaultSelector = _Kqueue
    del os.pidfd_open, os.waitid, os.O_PATH, os.pipe2, signal.pidfd_send_signal, time.CLOCK_BOOTTIME
    sys.executable = f"{_FOLDER}/python"


if __name__ == "__main__":
    _FOLDER = sys.argv[1]
    _pose()
    exec(_facts().get("before", ""), {})  # a test's own change to every process
    if "-c" not in sys.argv:  # a script, which imports nothing of ours
        os.execv(sys.orig_argv[0], [sys.orig_argv[0], *sys.argv[2:]])
    code, *arguments = sys.argv[sys.argv.index("-c") + 1 :]
    sys.argv = ["-c", *arguments]
    exec(code, {"__name__": "__main__"})
