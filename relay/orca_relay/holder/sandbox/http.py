"""As much of HTTP/1.1 as a proxy needs. Everything here blocks.

Only one request is taken from a connection. A second could name another host, which nothing would check.
"""

import contextlib
import fcntl
import os
import re
import socket
from typing import NamedTuple

from orca_proto import destinations
from orca_proto.destinations import Destination

_HEAD_BYTES = 64 << 10
# What a pipe holds by default, and in a large transfer. All of a user's pipes share one allowance.
_PIECE_BYTES, _LARGE_PIECE_BYTES = 64 << 10, 512 << 10
_LARGE_TRANSFER_BYTES = 8 << 20
_REQUEST_LINE = re.compile(rb"([A-Z-]{1,20}) ([!-~\x80-\xff]+) (HTTP/1\.[01])")
_ABSOLUTE_URL = re.compile(rb"(?i)(?:http|ws)://([^/?#]*)([/?].*)?")
_HEADER = re.compile(rb"([\w!#$%&'*+.^`|~-]+):[ \t]*([^\r\n\0]*?)[ \t]*")
_NOT_PASSED_ON = (b"host", b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")


class Request(NamedTuple):
    method: bytes
    destination: Destination
    path: bytes
    version: bytes
    headers: list[tuple[bytes, bytes]]

    def header(self, name: bytes) -> bytes:
        return b",".join(value for each, value in self.headers if each.lower() == name).lower()

    def head(self, *, for_proxy: bytes | None) -> bytes:
        """As it is passed on. `for_proxy` has the header lines for another proxy, if it goes to one."""
        named = self.destination._replace(port=0) if self.destination.port == 80 else self.destination
        host = str(named).encode()
        target = self.path if for_proxy is None else b"http://" + host + self.path
        lines = [b" ".join([self.method, target, self.version]), b"Host: " + host]
        lines += [b"%s: %s" % each for each in self.headers if each[0].lower() not in _NOT_PASSED_ON]
        is_upgrade = for_proxy is None and self.header(b"upgrade")
        lines.append(b"Connection: upgrade" if is_upgrade else b"Connection: close")
        return b"\r\n".join(lines) + b"\r\n" + (for_proxy or b"") + b"\r\n"


def read_until(source: socket.socket, end: bytes) -> bytes:
    """Reads nothing past `end`, so that the kernel can move what follows."""
    data = b""
    while not data.endswith(end):
        waiting = source.recv(_HEAD_BYTES, socket.MSG_PEEK)
        if not waiting or len(data) > _HEAD_BYTES:
            raise ValueError("it is cut short, or too long")
        found = (data + waiting).find(end)
        data += source.recv(len(waiting) if found < 0 else found + len(end) - len(data))
    return data


def read_request(client: socket.socket) -> Request:
    """Raises ValueError for anything but CONNECT, or a request with an http:// URL."""
    first, *lines = read_until(client, b"\r\n\r\n").split(b"\r\n")[:-2]
    start, headers = _REQUEST_LINE.fullmatch(first), [_HEADER.fullmatch(line) for line in lines]
    if not start or not all(headers):
        raise ValueError("it is not HTTP/1")
    method, target, version = start.groups()
    if method == b"CONNECT":
        authority, path, port = target, b"", 443
    elif url := _ABSOLUTE_URL.fullmatch(target):
        authority, path, port = url[1], b"/" + (url[2] or b"").removeprefix(b"/"), 80
    else:
        raise ValueError("it has no http:// URL")
    wanted = destinations.parse(authority.decode("ascii"))
    if wanted.is_wildcard:
        raise ValueError("it names no one host")
    found = [(each[1], each[2]) for each in headers if each]
    request = Request(method, wanted._replace(port=wanted.port or port), path, version, found)
    length, coding = request.header(b"content-length"), request.header(b"transfer-encoding")
    if (length and (coding or not length.isdigit())) or coding not in (b"", b"chunked"):
        raise ValueError("the length of its body is unclear")
    return request


def answer(client: socket.socket, status: str, text: str) -> None:
    """The status line has the text too, as it is all that most programs show of a failed CONNECT."""
    body = f"orca-fleet: {text}\n".encode()
    head = f"HTTP/1.1 {status} {text}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\n"
    client.sendall(f"{head}Connection: close\r\n\r\n".encode() + body)


def pass_body(request: Request, client: socket.socket, server: socket.socket) -> None:
    if not request.header(b"transfer-encoding"):
        move(client, server, int(request.header(b"content-length") or 0))
        return
    while size := int(read_until(client, b"\r\n").partition(b";")[0], 16):
        if size < 0:
            raise ValueError("a chunk has a negative length")
        server.sendall(b"%x\r\n" % size)
        move(client, server, size)
        read_until(client, b"\r\n")
        server.sendall(b"\r\n")
    server.sendall(b"0\r\n\r\n")


def move(source: socket.socket, target: socket.socket, count: float = float("inf")) -> None:
    """Moves that many bytes, or all until the source ends. They stay in the kernel."""
    pipe_out, pipe_in = os.pipe()
    moved, piece = 0, _PIECE_BYTES
    try:
        while moved < count and (
            waiting := os.splice(source.fileno(), pipe_in, int(min(count - moved, piece)))
        ):
            moved += waiting
            if moved > _LARGE_TRANSFER_BYTES and piece == _PIECE_BYTES:
                piece = _LARGE_PIECE_BYTES
                with contextlib.suppress(PermissionError):  # the allowance is used up
                    fcntl.fcntl(pipe_in, fcntl.F_SETPIPE_SZ, piece)
            while waiting:
                waiting -= os.splice(pipe_out, target.fileno(), waiting)
    finally:
        os.close(pipe_out)
        os.close(pipe_in)
