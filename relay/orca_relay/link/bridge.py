"""Joins standard input and output to the relay's socket, for links that cannot forward one."""

import contextlib
import fcntl
import os
import socket
import sys
import threading
from typing import NoReturn

from orca_relay.paths import RelayPaths

_READ_BYTES = 256 << 10


def run(paths: RelayPaths) -> NoReturn:
    fcntl.flock(os.open(paths.bridge_lock, os.O_RDONLY | os.O_CREAT, 0o600), fcntl.LOCK_SH)
    relay = socket.socket(socket.AF_UNIX)
    relay.connect(str(paths.socket))

    def inward() -> None:
        with contextlib.suppress(OSError):
            while data := os.read(0, _READ_BYTES):
                relay.sendall(data)
        os._exit(0)

    threading.Thread(target=inward).start()
    with contextlib.suppress(OSError):
        while data := relay.recv(_READ_BYTES):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
    os._exit(0)
