"""Reaching the servers that listen inside a sandbox."""

import asyncio
import contextlib
import ipaddress
import os
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

# Its init answers at once, unless the job has stopped it.
_LEND_SECONDS = 5.0
_LOOPBACKS = ("127.0.0.1", "::1")
# In /proc/net/tcp.
_LISTENING = "0A"


def _borrow(door: Path) -> list[socket.socket]:
    with socket.socket(socket.AF_UNIX) as init:
        init.settimeout(_LEND_SECONDS)
        init.connect(str(door))
        return [socket.socket(fileno=each) for each in socket.recv_fds(init, 1, len(_LOOPBACKS))[1]]


async def connect(door: Path, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Raises OSError if nothing listens there."""
    with contextlib.ExitStack() as unused:
        lent = [unused.enter_context(each) for each in await asyncio.to_thread(_borrow, door)]
        for each, address in zip(lent, _LOOPBACKS, strict=False):
            each.setblocking(False)
            with contextlib.suppress(OSError):
                await asyncio.get_running_loop().sock_connect(each, (address, port))
                return await asyncio.open_connection(sock=each.dup())
    raise ConnectionRefusedError


def listeners(pid: int) -> Iterator[tuple[str, int]]:
    """Blocks. The addresses on which a process listens. psutil sees only those of our own network."""
    held = set()
    with contextlib.suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                held.add(os.readlink(f"/proc/{pid}/fd/{name}"))
        for table in ("tcp", "tcp6"):
            for row in map(str.split, Path(f"/proc/{pid}/net/{table}").read_text().splitlines()[1:]):
                if row[3] == _LISTENING and f"socket:[{row[9]}]" in held:
                    address, port = row[1].split(":")
                    words = (int(address[at : at + 8], 16) for at in range(0, len(address), 8))
                    packed = b"".join(word.to_bytes(4, sys.byteorder) for word in words)
                    yield str(ipaddress.ip_address(packed)), int(port, 16)
