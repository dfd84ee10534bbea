"""A sandbox's only way to the network. It is a fork of the holder, so it outlasts the relay.

- It reads the list of what is allowed for each connection, so an addition counts at once.
- A name is looked up only once it is allowed, or the lookup itself would carry data out.
- Whoever controls an allowed name controls its address. So a name may not lead to the host's loopback or to
  a link-local address, where a cloud serves its credentials, unless /etc/hosts says so.
"""

import _thread
import contextlib
import ipaddress
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

from orca_proto import destinations
from orca_proto.destinations import Destination
from orca_relay.holder.sandbox import http

# For a client to send its request, and for a server or another proxy to accept the connection.
_CONNECT_SECONDS = 30.0
# Each takes up to six descriptors, of the 1,024 that a process may have on most hosts. More have to wait.
_MOST_CONNECTIONS = 160
_START_SECONDS = 30.0
_FULL_SECONDS = 0.05
_STACK_BYTES = 512 << 10


class Settings(NamedTuple):
    # Its own port, inside the sandbox.
    port: int
    # The ports of the host's loopback that appear on the sandbox's own, each with its name on the host.
    loopback: dict[int, str]
    # Files with a destination a line. It adds to the second.
    allowed: str
    refused: str
    # What is refused once with no note, in the first moments, as the agent always asks for it then.
    expected: list[str]
    # The host's own proxies, by "http" and "https": a name, a port, and the header lines that they need.
    upstream: dict[str, tuple[str, int, bytes]]
    # The host's NO_PROXY.
    direct: list[str]


class _Refused(Exception):
    pass


def _lines(path: str) -> list[str]:
    with contextlib.suppress(FileNotFoundError), open(path, errors="replace") as file:
        return file.read().splitlines()
    return []


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _is_local(name: str) -> bool:
    address = _address(name)
    if address is None:
        return f".{name}".endswith(".localhost")
    return address.is_loopback or address.is_link_local or address.is_unspecified


def is_direct(wanted: Destination, no_proxy: list[str]) -> bool:
    """Reads NO_PROXY as curl does, and takes a port as Go does."""
    address = _address(wanted.name)
    for entry in no_proxy:
        with contextlib.suppress(ValueError):
            if address and address in ipaddress.ip_network(entry, strict=False):
                return True
        suffix = "." + entry.lstrip("*.")
        if entry == "*" or f".{wanted.name}".endswith(suffix) or f".{wanted}".endswith(suffix):
            return True
    return _is_local(wanted.name)


def _connect(wanted: Destination) -> socket.socket:
    names = {name for line in _lines("/etc/hosts") for name in line.partition("#")[0].lower().split()[1:]}
    may_be_local = _is_local(wanted.name) or wanted.name in names
    failure: Exception = _Refused(f"{wanted.name} leads to a local address of the host")
    if wanted.name.endswith(".localhost"):  # not every resolver knows these
        wanted = wanted._replace(name="localhost")
    for *_, address in socket.getaddrinfo(wanted.name.encode(), wanted.port, type=socket.SOCK_STREAM):
        if may_be_local or not _is_local(str(address[0])):
            try:
                return _dial(str(address[0]), wanted.port)
            except OSError as error:
                failure = error
    raise failure


def _dial(name: str, port: int) -> socket.socket:
    server = socket.create_connection((name, port), _CONNECT_SECONDS)
    server.settimeout(None)
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return server


def _both_ways(client: socket.socket, server: socket.socket, send: Callable[[], None]) -> None:
    """`send` moves the client's bytes. A client that has gone ends the wait for a silent server."""

    def outwards() -> None:
        try:
            send()
            hung_up = select.poll()
            hung_up.register(client, 0)
            hung_up.poll()
        except (OSError, ValueError):
            with contextlib.suppress(OSError):
                server.shutdown(socket.SHUT_RDWR)
        finally:
            sending.release()

    sending = _thread.allocate_lock()
    sending.acquire()
    _thread.start_new_thread(outwards, ())
    with contextlib.suppress(OSError):
        http.move(server, client)
    for each in (client, server):
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
    sending.acquire()


def _tunnel(client: socket.socket, server: socket.socket) -> None:
    def send() -> None:
        http.move(client, server)
        server.shutdown(socket.SHUT_WR)

    _both_ways(client, server, send)


class Proxy:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._started_by = time.monotonic() + _START_SECONDS
        self._expected = set(settings.expected)
        self._connections: set[socket.socket] = set()
        self._noting = _thread.allocate_lock()

    def serve(self, listeners: dict[int, int], init: int) -> None:
        """Returns once init has closed its end of the socket `init`."""
        _thread.stack_size(_STACK_BYTES)
        by_descriptor = {each: (port, socket.socket(fileno=each)) for port, each in listeners.items()}
        poll = select.poll()
        poll.register(init, 0)
        for descriptor in by_descriptor:
            poll.register(descriptor, select.POLLIN)
        while init not in (ready := dict(poll.poll())):
            for port, listener in map(by_descriptor.__getitem__, ready):
                if len(self._connections) >= _MOST_CONNECTIONS or not self._accept(port, listener):
                    time.sleep(_FULL_SECONDS)

    def _accept(self, port: int, listener: socket.socket) -> bool:
        try:
            client = listener.accept()[0]
        except OSError:
            return False
        self._connections.add(client)
        try:
            _thread.start_new_thread(self._handle, (port, client))
        except RuntimeError:  # the user has as many threads as the host allows
            self._connections.remove(client)
            client.close()
        return True

    def _handle(self, port: int, client: socket.socket) -> None:
        try:
            with client, contextlib.suppress(OSError, RuntimeError):
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if port == self._settings.port:
                    self._take_request(client)
                else:
                    with _dial(self._settings.loopback[port], port) as server:
                        _tunnel(client, server)
        finally:
            self._connections.remove(client)

    def _take_request(self, client: socket.socket) -> None:
        client.settimeout(_CONNECT_SECONDS)
        try:
            request = http.read_request(client)
        except ValueError as error:
            http.answer(client, "400", f"the sandbox's proxy cannot read the request: {error}")
            return
        client.settimeout(None)
        wanted, is_tunnel = request.destination, request.method == b"CONNECT"
        upstream = self._settings.upstream.get("https" if is_tunnel else "http")
        upstream = None if is_direct(wanted, self._settings.direct) else upstream
        try:
            self._check(wanted)
            server = _dial(*upstream[:2]) if upstream else _connect(wanted)
        except _Refused as error:
            http.answer(client, "403", str(error))
            return
        except OSError as error:
            whom = "the host's proxy" if upstream else wanted
            http.answer(client, "502", f"{whom} cannot be reached: {error.strerror or error}")
            return
        with server:
            if is_tunnel and upstream:
                self._tunnel_through(client, server, wanted, upstream[2])
            elif is_tunnel:
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                _tunnel(client, server)
            else:
                server.sendall(request.head(for_proxy=upstream[2] if upstream else None))
                if request.header(b"upgrade") and not upstream:
                    _tunnel(client, server)
                else:
                    _both_ways(client, server, lambda: http.pass_body(request, client, server))

    def _tunnel_through(
        self, client: socket.socket, upstream: socket.socket, wanted: Destination, headers: bytes
    ) -> None:
        """After a refusal, the client's next bytes would be a request of its own to that proxy."""
        upstream.sendall(f"CONNECT {wanted} HTTP/1.1\r\nHost: {wanted}\r\n".encode() + headers + b"\r\n")
        try:
            status = http.read_until(upstream, b"\r\n\r\n").split()[1].decode()
        except (ValueError, IndexError):
            status = "nothing"
        if status.startswith("2"):
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            _tunnel(client, upstream)
        else:
            http.answer(client, "502", f"the host's proxy answered {status} for {wanted}")

    def _check(self, wanted: Destination) -> None:
        if destinations.is_allowed(wanted, _lines(self._settings.allowed)):
            return
        with self._noting, contextlib.suppress(OSError):
            noted = _lines(self._settings.refused)
            if str(wanted) in self._expected and time.monotonic() < self._started_by:
                self._expected.remove(str(wanted))
            elif str(wanted) not in noted and len(noted) < destinations.MOST_REFUSED:
                with open(self._settings.refused, "a") as file:
                    file.write(f"{wanted}\n")
        raise _Refused(f"the sandbox does not allow {wanted}. Its user has been told, and can allow it")


def fork(settings: Settings, listeners: dict[int, int], init: int) -> None:
    """Takes the listeners' descriptors over. A stop must not cut a job off while it cleans up."""
    if os.fork():
        for descriptor in listeners.values():
            os.close(descriptor)
        return
    try:
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_IGN)
        with open("/proc/self/comm", "w") as name:
            name.write("orca-proxy")
        for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, init, *listeners.values()}:
            with contextlib.suppress(OSError):
                os.close(descriptor)
        Proxy(settings).serve(listeners, init)
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(0)
