"""Starting, finding and stopping a daemon. Only one runs at a time, detached from whoever started it."""

import contextlib
import errno
import fcntl
import gc
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from orca_machine.daemon.paths import DaemonPaths
from orca_proto.errors import Code, FleetError

# A first start compiles every module, on what may be a small and busy machine.
START_SECONDS = 60.0
# How long a daemon may take to stop. Then it logs what is unfinished, and exits anyway.
STOP_SECONDS = 5.0
# A daemon that fails again within this time of its own restart would only go on failing.
_RESTART_SECONDS = 30.0
_RESTARTED = "ORCA_FLEET_RESTARTED_AT"
_POLL_SECONDS = 0.01
_CRASH_LOG_BYTES = 1 << 20
_TAIL_BYTES = 256 << 10


def module_path() -> list[str]:
    return [entry for entry in sys.path if os.path.isabs(entry)]


def python_command(module: str, *arguments: str) -> list[str]:
    """Runs one of our modules from the same files as this process, whatever the user's PYTHON* say."""
    boot = (
        "import sys; sys.path[:] = sys.argv.pop().split(':'); "
        "__import__(sys.argv.pop(1) + '.__main__', fromlist='_').main()"
    )
    path = ":".join(module_path())
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", boot, module, *arguments, path]


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Hides what is imported from the garbage collector, which speeds up both the imports and the exit.

    Otherwise a full collection would also wait until new objects were a quarter as many as the imported ones.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def take_lock(path: Path) -> bool:
    """Takes the lock for the rest of this process's life. No child inherits it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        if error.errno in (errno.EAGAIN, errno.EACCES):
            return False
        raise FleetError(
            Code.FAILED, f"cannot lock {path}: {error.strerror}", "It has to be on a local file system."
        ) from None
    return True


def claim(path: Path) -> None:
    """Takes a second lock, beside a daemon's data, in case the first was deleted or is in another /tmp.

    It waits for a daemon that is stopping. Where locks fail, as on some NFS, the first has to do.
    """
    deadline = time.monotonic() + 2 * STOP_SECONDS
    while True:
        try:
            if take_lock(path):
                return
        except (FleetError, OSError):
            return
        if time.monotonic() > deadline:
            raise FleetError(
                Code.FAILED,
                f"{path.parent} is in use by a process that was started with another /tmp",
                "Reach the host the way that one did, or add it with another --dir.",
            )
        time.sleep(10 * _POLL_SECONDS)


def inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None


def keep_from_cleaners(folder: Path) -> None:
    """systemd-tmpfiles ages nothing out of a folder while some process holds a BSD lock on it."""
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)


def lock_owner(path: Path) -> int | None:
    """The pid that holds the lock, from the kernel. The owner must not call this: it would lose the lock."""
    try:
        descriptor = os.open(path, os.O_RDWR)
    except FileNotFoundError:
        return None
    try:
        if sys.platform == "linux":
            asked = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0)
            kind, _, _, _, pid = struct.unpack("hhqqi4x", fcntl.fcntl(descriptor, fcntl.F_GETLK, asked))
        else:
            asked = struct.pack("qqihh", 0, 0, 0, fcntl.F_WRLCK, 0)
            _, _, pid, kind, _ = struct.unpack("qqihh", fcntl.fcntl(descriptor, fcntl.F_GETLK, asked))
    finally:
        os.close(descriptor)
    return None if kind == fcntl.F_UNLCK or pid <= 0 else int(pid)


def answers(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        return probe.connect_ex(str(path)) == 0


def trim(crash_log: Path) -> None:
    """Empties it in place once it is large: running processes hold it open, so it cannot rotate."""
    if crash_log.exists() and crash_log.stat().st_size > _CRASH_LOG_BYTES:
        os.truncate(crash_log, 0)


def spawn(
    command: Sequence[str], paths: DaemonPaths, env: Mapping[str, str], pass_fds: Sequence[int] = ()
) -> None:
    trim(paths.crash_log)
    with paths.crash_log.open("ab") as output:
        # The shell's exit orphans the daemon, so a long-lived caller is left with no zombie.
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", *command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            env=env,
            start_new_session=True,
            pass_fds=pass_fds,
            check=True,
        )


def _spawn_and_watch(
    command: Sequence[str], paths: DaemonPaths, env: Mapping[str, str], deadline: float
) -> None:
    """Returns once it answers or has exited. On a slow machine, even taking its lock may take long."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            spawn(command, paths, env, [theirs.fileno()])
        ours.settimeout(_POLL_SECONDS)
        while not answers(paths.socket) and time.monotonic() < deadline:
            with contextlib.suppress(TimeoutError):
                ours.recv(1)  # nothing is sent, so this returns only when the daemon's end closes
                return


def ensure(
    name: str, command: Sequence[str], paths: DaemonPaths, env: Mapping[str, str], tries: int = 3
) -> None:
    """Returns once the daemon answers. Callers may race: a daemon that finds the lock taken exits."""
    paths.make()
    deadline = time.monotonic() + START_SECONDS
    next_start = 0.0
    starts = 0
    while not answers(paths.socket):
        now = time.monotonic()
        idle = now >= next_start and lock_owner(paths.lock) is None
        if now > deadline or (idle and starts == tries):
            message = f"the {name} did not start"
            if logged := (tail(paths.crash_log) or tail(paths.log)).strip():
                message += f": {logged.splitlines()[-1]}"
            raise FleetError(Code.FAILED, message, f"See {paths.crash_log} and {paths.log}.")
        if idle:
            _spawn_and_watch(command, paths, env, deadline)
            starts += 1
            next_start = now + 2
        else:
            time.sleep(_POLL_SECONDS)


def restart() -> None:
    """Starts this process afresh. If it was itself just restarted, the next command has to do that."""
    if time.monotonic() > float(os.environ.get(_RESTARTED, "-inf")) + _RESTART_SECONDS:
        os.execve(sys.executable, sys.orig_argv, {**os.environ, _RESTARTED: str(time.monotonic())})


def stop(lock: Path, patience: float = STOP_SECONDS + 3) -> bool:
    """Stops the lock's owner, by force if it misses its deadline. Returns whether there was one."""
    pid = lock_owner(lock)
    if pid is None:
        return False
    for number, seconds in ((signal.SIGTERM, patience), (signal.SIGKILL, STOP_SECONDS)):
        try:
            os.kill(pid, number)
        except ProcessLookupError:
            return True
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if lock_owner(lock) != pid:
                return True
            time.sleep(_POLL_SECONDS)
    raise FleetError(Code.TIMEOUT, f"process {pid} did not end, even when killed", "It may wait on a disk.")


def tail(path: Path) -> str:
    """The last whole lines of one of our own logs."""
    try:
        with path.open("rb") as file:
            start = file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
            if start:
                file.readline()
            return file.read().decode(errors="replace")
    except FileNotFoundError:
        return ""


def logs(paths: DaemonPaths) -> str:
    """What a daemon has logged lately, and what it printed as it crashed, if it ever did."""
    printed = tail(paths.crash_log)
    return tail(paths.log) + (f"--- {paths.crash_log} ---\n{printed}" if printed else "")
