"""Whose program is at the other end of a TCP connection on this machine's loopback."""

import contextlib
import os
import socket
import struct
import sys
from enum import Enum, auto
from typing import NamedTuple

Address = tuple[str, int]

# From linux/netlink.h, sock_diag.h and inet_diag.h.
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_ALL_ONES = 0xFFFFFFFF
_HEADER = struct.Struct("=IHHII")
_REQUEST = struct.Struct("=BBxxI2s2s16s16sIII")
_ANSWER = struct.Struct("=6x2s56xII")
# More than the kernel says about one socket.
_ANSWER_BYTES = 8192


class Peer(Enum):
    # This user, root, or Windows as seen from WSL.
    OWN = auto()
    OTHER_USER = auto()
    # It has closed its socket, and the system no longer says whose that was.
    GONE = auto()


class _Socket(NamedTuple):
    uid: int
    is_open: bool


def can_tell(listening: Address) -> bool:
    """WSL 1 and some sandboxes do not answer questions about sockets."""
    if sys.platform != "linux":
        return True
    try:
        return _find(listening, ("0.0.0.0", 0)) is not None
    except OSError:
        return False


def identify(ours: Address, theirs: Address) -> Peer:
    """Blocks."""
    if sys.platform != "linux":
        return Peer.OWN if _is_in_own_process(theirs, ours) else Peer.OTHER_USER
    if found := _find(theirs, ours):
        if not found.is_open:  # a closed socket reads as root's
            return Peer.GONE
        return Peer.OWN if found.uid in (0, os.geteuid()) else Peer.OTHER_USER
    # Under WSL's mirrored networking, a Windows program has no socket here. Nor has one that reset the
    # connection, but then ours has gone too.
    return Peer.OWN if _is_wsl() and _find(ours, theirs) else Peer.GONE


def _is_wsl() -> bool:
    return "microsoft" in os.uname().release.lower()


def _find(local: Address, remote: Address) -> _Socket | None:
    """Asks Linux for one socket. /proc/net/tcp would list all, and skips some while others come and go."""
    local_port, remote_port = (port.to_bytes(2) for _, port in (local, remote))
    ends = (local_port, remote_port, socket.inet_aton(local[0]), socket.inet_aton(remote[0]))
    request = _REQUEST.pack(socket.AF_INET, socket.IPPROTO_TCP, _ALL_ONES, *ends, 0, _ALL_ONES, _ALL_ONES)
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(header + request)
        answer = kernel.recv(_ANSWER_BYTES, socket.MSG_DONTWAIT)
    if _HEADER.unpack_from(answer)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    connected_to, uid, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    # With no such connection, it answers with whatever listens on the local port.
    return _Socket(uid, is_open=bool(inode)) if connected_to == remote_port else None


def _is_in_own_process(local: Address, remote: Address) -> bool:
    """macOS shows a user the sockets of that user's processes alone. The newest are looked at first."""
    import psutil

    for pid in reversed(psutil.pids()):
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.uids().effective != os.geteuid():
                continue
            for each in process.net_connections("tcp"):
                if (_plain(each.laddr), _plain(each.raddr)) == (local, remote):
                    return True
    return False


def _plain(address: Address | tuple[()]) -> Address | None:
    """An IPv6 socket may reach an IPv4 address, as Java's do."""
    return (address[0].removeprefix("::ffff:").removeprefix("::"), address[1]) if address else None
