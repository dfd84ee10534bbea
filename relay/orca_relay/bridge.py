"""Joins standard input and output to the relay's socket, for links that cannot forward one."""

import contextlib
import os
import socket
import sys
import threading
from pathlib import Path
from typing import NoReturn

_READ_BYTES = 256 << 10


def run(path: Path) -> NoReturn:
    relay = socket.socket(socket.AF_UNIX)
    relay.connect(str(path))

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
