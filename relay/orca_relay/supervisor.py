"""Restarts the relay after a crash, with no controller present."""

import contextlib
import os
import signal
import subprocess
import sys
import time

from orca_machine.daemon import inheritance, lifecycle
from orca_relay import login_session
from orca_relay.paths import RelayPaths

# The pause before a restart doubles from the first to the second while the relay keeps crashing.
_PAUSE_SECONDS = (0.1, 30.0)
# A relay that ran this long was healthy.
_HEALTHY_SECONDS = 10.0


def ensure(paths: RelayPaths, tries: int = 3) -> None:
    paths.make()  # also proves that the socket is ours, and not another user's bait
    if not lifecycle.answers(paths.socket):
        command = lifecycle.python_command("orca_relay", "supervise", str(paths.root))
        lifecycle.ensure("relay", [*login_session.scope(), *command], paths, os.environ, tries)


def stop(paths: RelayPaths) -> None:
    lifecycle.stop(paths.lock)
    lifecycle.stop(paths.serving_lock)


def _say(paths: RelayPaths, text: str) -> None:
    with contextlib.suppress(OSError):
        lifecycle.trim(paths.crash_log)
        os.write(2, os.fsencode(f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {text}\n"))


def _serve_once(paths: RelayPaths) -> int:
    command = lifecycle.python_command("orca_relay", "serve", str(paths.root))
    try:
        relay = subprocess.Popen(command, process_group=0)
    except OSError as error:  # as when the machine is out of memory, which may be what ended the last
        _say(paths, f"the relay cannot be started: {error}")
        return 1
    try:
        if sys.platform == "linux":
            os.waitid(os.P_PID, relay.pid, os.WEXITED | os.WNOWAIT)  # unreaped, its group's id stays ours
        else:
            relay.wait()  # macOS has waitid only from Python 3.13 on
    except SystemExit:
        lifecycle.stop(paths.serving_lock, lifecycle.STOP_SECONDS + 1)
        raise
    finally:
        # A git that it left would race with the next relay's repairs. Holders are not in this group.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(relay.pid, signal.SIGKILL)
        relay.wait()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # Popen.__del__ would swallow the SystemExit
    status = relay.returncode
    del relay
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    return status


def run(paths: RelayPaths) -> None:
    inheritance.reset()
    if not lifecycle.take_lock(paths.lock):
        return
    lifecycle.keep_from_cleaners(paths.runtime)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        _supervise(paths)
    finally:
        # Raised inside the interpreter's own exit, SystemExit would be logged as a crash.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _supervise(paths: RelayPaths) -> None:
    while lifecycle.lock_owner(paths.serving_lock):  # a relay that outlived its supervisor
        time.sleep(_PAUSE_SECONDS[0])
    paths.socket.unlink(missing_ok=True)
    paths.build.unlink(missing_ok=True)
    pause = _PAUSE_SECONDS[0]
    has_served = False
    lock = lifecycle.inode(paths.lock)
    while True:
        began = time.monotonic()
        status = _serve_once(paths)
        if lifecycle.inode(paths.lock) != lock:  # /tmp was emptied, so nobody can find or stop this process
            if paths.database.exists():
                ensure(paths)
            return
        has_served = has_served or paths.build.exists()
        if status == 0 or not has_served:
            return  # asked to stop, or unable to start: whoever is waiting for it reports why
        healthy = time.monotonic() - began > _HEALTHY_SECONDS
        pause = _PAUSE_SECONDS[0] if healthy else min(pause * 2, _PAUSE_SECONDS[1])
        _say(paths, f"the relay ended with status {status}; restarting it")
        time.sleep(pause)
