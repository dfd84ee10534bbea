"""Restarts a daemon on a host after a crash, with nobody connected: the relay, or a remote controller."""

import abc
import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from orca_machine.daemon import inheritance, lifecycle
from orca_machine.daemon.paths import DaemonPaths
from orca_relay import login_session
from orca_relay.paths import RelayPaths

# The pause before a restart doubles while the daemon keeps crashing.
_FIRST_PAUSE_SECONDS = 0.1
# A daemon that ran this long was healthy.
_HEALTHY_SECONDS = 10.0


class Supervisor(abc.ABC):
    name: str
    longest_pause: float

    def __init__(self, root: Path, paths: DaemonPaths, lock: Path, daemon_lock: Path) -> None:
        """`root` is the folder that the daemon is installed in. `lock` is the supervisor's own."""
        self.root = root
        self.paths = paths
        self.lock = lock
        self.daemon_lock = daemon_lock

    @abc.abstractmethod
    def ensure(self, tries: int = 3) -> None:
        """Starts a supervisor if there is none, and returns once the daemon answers."""

    @abc.abstractmethod
    def daemon_command(self) -> list[str]: ...

    @abc.abstractmethod
    def is_installed(self) -> bool: ...

    def should_restart(self) -> bool:
        """Asked after each crash."""
        return True

    def note_crash(self, status: int) -> None:
        self._log(f"the {self.name} ended with status {status}; restarting it")

    def remove_stale_files(self) -> None:
        self.paths.socket.unlink(missing_ok=True)

    def stop(self) -> None:
        lifecycle.stop(self.lock)
        lifecycle.stop(self.daemon_lock)

    def run(self) -> None:
        inheritance.reset()
        if not lifecycle.take_lock(self.lock):
            return
        lifecycle.keep_from_cleaners(self.paths.runtime)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        try:
            self._supervise()
        finally:
            # Raised inside the interpreter's own exit, SystemExit would be logged as a crash.
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def _supervise(self) -> None:
        while lifecycle.lock_owner(self.daemon_lock):  # a daemon that outlived its supervisor
            time.sleep(_FIRST_PAUSE_SECONDS)
        self.remove_stale_files()
        pause = _FIRST_PAUSE_SECONDS
        lock = lifecycle.inode(self.lock)
        while True:
            began = time.monotonic()
            status = self._run_daemon()
            if lifecycle.inode(self.lock) != lock:  # /tmp was emptied, so nobody can find or stop us
                if self.is_installed():
                    self.ensure()
                return
            if status == 0 or not self.should_restart():
                return
            healthy = time.monotonic() - began > _HEALTHY_SECONDS
            pause = _FIRST_PAUSE_SECONDS if healthy else min(pause * 2, self.longest_pause)
            self.note_crash(status)
            time.sleep(pause)

    def _run_daemon(self) -> int:
        try:
            daemon = subprocess.Popen(self.daemon_command(), process_group=0)
        except OSError as error:  # as when the machine is out of memory, which may be what ended the last
            self._log(f"the {self.name} cannot be started: {error}")
            return 1
        try:
            if sys.platform == "linux":
                # Until it is reaped, its process group's id cannot be reused.
                os.waitid(os.P_PID, daemon.pid, os.WEXITED | os.WNOWAIT)
            else:
                daemon.wait()  # macOS has waitid only from Python 3.13 on
        except SystemExit:
            lifecycle.stop(self.daemon_lock, lifecycle.STOP_SECONDS + 1)
            raise
        finally:
            # A git that it left would race with the next daemon's repairs. Holders are not in this group.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(daemon.pid, signal.SIGKILL)
            daemon.wait()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # Popen.__del__ would swallow SystemExit
        status = daemon.returncode
        del daemon
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        return status

    def _log(self, text: str) -> None:
        with contextlib.suppress(OSError):
            lifecycle.trim(self.paths.crash_log)
            os.write(2, os.fsencode(f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {text}\n"))


class RelaySupervisor(Supervisor):
    name = "relay"
    longest_pause = 30.0
    paths: RelayPaths

    def __init__(self, paths: RelayPaths) -> None:
        super().__init__(paths.root, paths, paths.lock, paths.serving_lock)

    def ensure(self, tries: int = 3) -> None:
        self.paths.make()  # also proves that the socket is ours, and not one that another user put there
        if not lifecycle.answers(self.paths.socket):
            command = lifecycle.python_command("orca_relay", "supervise", str(self.root))
            lifecycle.ensure(self.name, [*login_session.scope(), *command], self.paths, os.environ, tries)

    def daemon_command(self) -> list[str]:
        return lifecycle.python_command("orca_relay", "serve", str(self.root))

    def is_installed(self) -> bool:
        return self.paths.database.exists()

    def should_restart(self) -> bool:
        """Not a relay that has never served. Whoever is waiting for it reports why it cannot start."""
        return self.paths.build.exists()

    def remove_stale_files(self) -> None:
        super().remove_stale_files()
        self.paths.build.unlink(missing_ok=True)
