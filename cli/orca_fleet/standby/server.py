"""The standby process. It ends with the controller, when its files change, or after a long idle time."""

import contextlib
import fcntl
import gc
import importlib
import io
import marshal
import os
import select
import signal
import socket
import sys
import time
from pathlib import Path
from typing import NoReturn, TextIO

from orca_fleet.standby import handover
from orca_fleet.terminal import console
from orca_machine.daemon import lifecycle

# What commands import late. gRPC starts no thread before its first channel, so a fork is still safe.
_PRELOADED = ("orca_fleet.client.fleet", "orca_fleet.terminal.attach", "platformdirs")
_IDLE_SECONDS = 8 * 3600


def serve() -> None:
    path, controller = Path(sys.argv[1]), int(sys.argv[2])
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # the controller has gone meanwhile
        if lifecycle.take_lock(path.with_suffix(".lock")):
            try:
                _serve(path, os.pidfd_open(controller))
            finally:
                path.unlink(missing_ok=True)
                path.with_suffix(".lock").unlink()
    os._exit(0)


def _serve(path: Path, controller: int) -> None:
    from orca_fleet.commands.main import warm_up

    for name in _PRELOADED:
        importlib.import_module(name)
    warm_up()
    files = [file for module in list(sys.modules.values()) if (file := getattr(module, "__file__", None))]
    loaded = _stamps(files)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.socket(socket.AF_UNIX)
    path.unlink(missing_ok=True)
    listener.bind(str(path))
    listener.listen()
    while select.select([listener.fileno(), controller], [], [], _IDLE_SECONDS)[0] == [listener.fileno()]:
        if _stamps(files) != loaded:
            return
        with listener.accept()[0] as connection:
            if not os.fork():
                listener.close()
                os.close(controller)
                _become_command(connection)


def _stamps(files: list[str]) -> list[tuple[int, int]]:
    with contextlib.suppress(OSError):
        return [(found.st_ino, found.st_mtime_ns) for found in map(os.stat, files)]
    return []


def _become_command(connection: socket.socket) -> NoReturn:
    from orca_fleet.commands.main import perform

    try:
        if front := _take_over(connection):
            status = perform()
            for descriptor in range(3):  # whoever reads them sees their end no later than the front's
                os.close(descriptor)
            front.sendall(status.to_bytes(handover.NUMBER_BYTES))
    finally:
        os._exit(0)


def _take_over(connection: socket.socket) -> socket.socket | None:
    """Takes on the front's arguments, environment and descriptors. None if it has stopped waiting."""
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGCHLD, signal.SIGQUIT, signal.SIGHUP, signal.SIGIO):
        signal.signal(number, signal.SIG_DFL)
    connection.sendall(os.getpid().to_bytes(handover.NUMBER_BYTES))
    length, descriptors, _, _ = socket.recv_fds(
        connection, handover.NUMBER_BYTES, handover.MOST_DESCRIPTORS + 1
    )
    if not length:
        return None
    folder, *passed = descriptors
    request = connection.recv(int.from_bytes(length), socket.MSG_WAITALL)
    argv, env, umask, places, console.front_pid = marshal.loads(request)
    os.fchdir(folder)
    os.close(folder)
    own = _move_above(connection.detach(), places[-1])
    inherit(argv, env, umask, dict(zip(places, passed, strict=True)))
    connection = socket.socket(fileno=own)
    # The front sends nothing more, so the next event is its death, and SIGIO then ends this process.
    fcntl.fcntl(connection, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)
    return None if select.select([connection], [], [], 0)[0] else connection


def inherit(argv: list[str], env: dict[bytes, bytes], umask: int, descriptors: dict[int, int]) -> None:
    """Gives a fork what a new process would start with. `descriptors` is keyed by the wanted numbers."""
    sys.argv = argv
    os.umask(umask)
    set_on_import = {name: value for name, value in os.environb.items() if name.startswith(b"GRPC_")}
    os.environb.clear()
    os.environb.update(env | set_on_import)
    time.tzset()
    # Each descriptor first moves above all the wanted numbers, so that none overwrites another.
    moved = {place: _move_above(each, max(descriptors)) for place, each in descriptors.items()}
    for place, descriptor in moved.items():
        os.dup2(descriptor, place)
        os.close(descriptor)
    sys.stdin, sys.stdout, sys.stderr = _reopened(sys.stdin), _reopened(sys.stdout), _reopened(sys.stderr)


def _move_above(descriptor: int, number: int) -> int:
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, number + 1)
    os.close(descriptor)
    return moved


def _reopened(old: TextIO) -> io.TextIOWrapper:
    """A stream caches whether its descriptor is a terminal and can seek, so it cannot be reused."""
    descriptor = old.fileno()
    binary = open(descriptor, "wb" if descriptor else "rb", closefd=False)  # noqa: SIM115
    return io.TextIOWrapper(binary, old.encoding, old.errors, "\n", descriptor == 2 or binary.isatty())
