"""What the front and the standby say to each other. Both are the same files, so there are no versions."""

import hashlib
import marshal
import os
import resource
import socket
import sys

# Linux passes at most 253 in one message.
MOST_DESCRIPTORS = 64
# The fork sends its pid, the front the length of its request and then that, and the fork its exit status.
NUMBER_BYTES = 4

_NAMESPACES = ("mnt", "net", "pid", "user")
_LIMITS = (resource.RLIMIT_AS, resource.RLIMIT_CPU, resource.RLIMIT_DATA, resource.RLIMIT_FSIZE)
_CONFINEMENT = (b"Uid", b"Gid", b"Groups", b"CapEff", b"NoNewPrivs", b"Seccomp", b"Cpus_allowed:")
# An interpreter, or a library as it loads, reads these once.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "GRPC_", "PROTOCOL_BUFFERS_")


def circumstances() -> str:
    """A digest of what a process cannot take over from another. Each has a standby of its own."""
    with open("/proc/self/status", "rb") as status:
        confinement = [line for line in status if line.startswith(_CONFINEMENT)]
    facts = (
        (sys.executable, __file__, tuple(sys.flags)),
        [os.readlink(f"/proc/self/ns/{name}") for name in _NAMESPACES],
        [resource.getrlimit(limit) for limit in _LIMITS],
        (confinement, os.stat("/").st_ino, os.nice(0)),
        sorted(item for item in os.environ.items() if item[0].startswith(_READ_AT_START)),
    )
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def send(line: socket.socket, folder: int, descriptors: list[int]) -> None:
    """The folder goes as a descriptor too, as it may have been renamed or deleted."""
    os.umask(umask := os.umask(0o077))
    data = marshal.dumps((sys.argv, dict(os.environb), umask, descriptors))
    socket.send_fds(line, [len(data).to_bytes(NUMBER_BYTES)], [folder, *descriptors])
    line.sendall(data)


def number(line: socket.socket) -> int | None:
    data = line.recv(NUMBER_BYTES, socket.MSG_WAITALL)
    return int.from_bytes(data) if len(data) == NUMBER_BYTES else None
