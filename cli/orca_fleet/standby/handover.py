"""The protocol between the front and the standby. Both run the same files, so it has no versions."""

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


def process_fingerprint() -> str:
    """A digest of what a fork cannot take over from the front. Each digest has its own standby."""
    with open("/proc/self/status", "rb") as status:
        confinement = [entry for entry in status if entry.startswith(_CONFINEMENT)]
    facts = (
        (sys.executable, __file__, tuple(sys.flags)),
        [os.readlink(f"/proc/self/ns/{name}") for name in _NAMESPACES],
        [resource.getrlimit(limit) for limit in _LIMITS],
        (confinement, os.stat("/").st_ino, os.nice(0)),
        sorted(item for item in os.environ.items() if item[0].startswith(_READ_AT_START)),
    )
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def send(connection: socket.socket, folder: int, descriptors: list[int]) -> None:
    """The folder goes as a descriptor too, as it may have been renamed or deleted."""
    umask = os.umask(0o077)  # the only way to read it is to set it
    os.umask(umask)
    data = marshal.dumps((sys.argv, dict(os.environb), umask, descriptors, os.getpid()))
    socket.send_fds(connection, [len(data).to_bytes(NUMBER_BYTES)], [folder, *descriptors])
    connection.sendall(data)


def read_number(connection: socket.socket) -> int | None:
    data = connection.recv(NUMBER_BYTES, socket.MSG_WAITALL)
    return int.from_bytes(data) if len(data) == NUMBER_BYTES else None
