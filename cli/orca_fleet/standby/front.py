"""The entry point of the `orca-fleet` program."""

import contextlib
import os
import signal
import socket
import sys
from collections.abc import Callable
from pathlib import Path

from orca_fleet import utf8_mode
from orca_fleet.standby import handover
from orca_machine.daemon.paths import DaemonPaths, controller_paths, fleet_home
from orca_proto import job_variables
from orca_proto.verbs import VERBS

SWITCH = "ORCA_FLEET_STANDBY"
_FATAL = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_PASSED_ON = (*_FATAL, signal.SIGWINCH, signal.SIGCONT)
# A standby that has been stopped delays a command by no more than this.
_GREETING_SECONDS = 0.5
# Each takes some 70 MB.
_MOST_STANDBYS = 3


def main() -> None:
    utf8_mode.enter()
    if _may_use_standby() and (paths := _private_paths()):
        _hand_over(paths)
    from orca_fleet.commands.main import main as run_here

    run_here()


def _may_use_standby() -> bool:
    command = next((each for each in sys.argv[1:] if each != "--json"), "")
    command = "ps" if command == "ls" else command
    return (
        hasattr(os, "pidfd_open")  # Linux, but not every build of Python for it
        and hasattr(signal, "pidfd_send_signal")
        and command in VERBS
        and VERBS[command].standby
        and "--verbose" not in sys.argv  # its times count from the start of the process
        and os.environ.get(SWITCH) != "off"
        and job_variables.JOB not in os.environ
        # A fork has no controlling terminal, so it could not open this, nor be stopped for reading it.
        and not any("/dev/tty" in each for each in sys.argv)
        and not _is_in_background()
    )


def _is_in_background() -> bool:
    with contextlib.suppress(OSError):
        return os.tcgetpgrp(0) != os.getpgrp()
    return False


def _private_paths() -> DaemonPaths | None:
    """None if anything is wrong with the folders, which the command itself will report."""
    with contextlib.suppress(OSError, RuntimeError):
        paths = controller_paths(fleet_home())
        found = paths.runtime.lstat()
        return paths if (found.st_uid, found.st_mode) == (os.getuid(), 0o40700) else None
    return None


def _inherited() -> list[int]:
    """The open descriptors: the usual three, and those of a shell's `<(...)` or `3<`."""
    names = os.listdir("/proc/self/fd")
    return sorted(int(name) for name in names if os.path.lexists(f"/proc/self/fd/{name}"))


def _hand_over(paths: DaemonPaths) -> None:
    """Returns only if the command has not begun."""
    with contextlib.ExitStack() as stack:
        try:
            descriptors = _inherited()
            if descriptors[:3] != [0, 1, 2] or len(descriptors) > handover.MOST_DESCRIPTORS:
                return
            connection = stack.enter_context(socket.socket(socket.AF_UNIX))
            connection.settimeout(_GREETING_SECONDS)
            path = paths.runtime / f"standby-{handover.process_fingerprint()}.sock"
            if connection.connect_ex(str(path)):
                _start_standby(paths, path)
                return
            folder = os.open(".", os.O_PATH)
            stack.callback(os.close, folder)
            # Nothing is sent before this: a pipe that is on its way to a stopped process stays open.
            if not (pid := handover.read_number(connection)):
                return
            fork = os.pidfd_open(pid)
        except OSError:
            return
        connection.settimeout(None)
        _wait_for_fork(connection, fork, lambda: handover.send(connection, folder, descriptors))


def _start_standby(paths: DaemonPaths, path: Path) -> None:
    """Starts one for the next command. It starts as this process did, and so has the same fingerprint."""
    from orca_machine.daemon import lifecycle

    running = [lock for lock in paths.runtime.glob("standby-*.lock") if lifecycle.lock_owner(lock)]
    if len(running) < _MOST_STANDBYS and path.with_suffix(".lock") not in running:
        flags = sys.orig_argv[1 : -len(sys.argv)]
        boot = "from orca_fleet.standby.server import serve; serve()"
        # Python has changed its own copy, if it started in the C locale.
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        env = {name: value for name, _, value in (each.partition("=") for each in entries) if name}
        if controller := lifecycle.lock_owner(paths.lock):
            os.close(os.pidfd_open(controller))  # fails before Linux 5.3, as the standby would
            lifecycle.spawn([sys.executable, *flags, "-Pc", boot, str(path), str(controller)], paths, env)


def _wait_for_fork(connection: socket.socket, fork: int, begin: Callable[[], None]) -> None:
    received = []

    def pass_on(number: int, _: object = None) -> None:
        received.append(number)
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(fork, number)

    def suspend(*_: object) -> None:
        pass_on(signal.SIGSTOP)
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, suspend)
        pass_on(signal.SIGCONT)

    for number in (*_PASSED_ON, signal.SIGTSTP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, suspend if number == signal.SIGTSTP else pass_on)
    status = None
    with contextlib.suppress(OSError):
        begin()
        status = handover.read_number(connection)
    if status is not None:
        os._exit(status)
    # A signal has ended the fork, so this process ends by a signal too.
    cause = next((each for each in reversed(received) if each in _FATAL), signal.SIGKILL)
    if cause != signal.SIGKILL:
        signal.signal(cause, signal.SIG_DFL)
    signal.raise_signal(cause)
