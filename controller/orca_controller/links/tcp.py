"""Getting a TCP connection on which an SSH server has sent its greeting."""

import asyncio
import errno
import os
import socket
import sys

from orca_proto.errors import Code, FleetError

# While packets are being dropped the kernel tries ever more rarely, and would notice their return many
# seconds late. So a fresh attempt joins the older ones this often, and the first to be greeted wins.
_OVERLAP_SECONDS = 2.0
# A server that is slow to greet still gets this long.
DIAL_SECONDS = 12.0
_FAMILIES = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}


class NoGreeting(FleetError):
    """Something listens and says nothing. A port that SSH shares with HTTPS may wait for the client."""


class NoLocalNetwork(FleetError):
    """From version 15 on, macOS may keep a detached process from the local network, but not its own ssh.

    That looks just like a host that is off.
    """

    def __init__(self, reason: str) -> None:
        super().__init__(
            Code.UNREACHABLE,
            reason,
            "Check the address and the network, and that your terminal is allowed under "
            "System Settings > Privacy & Security > Local Network.",
        )


async def _greeted(family: int, address: tuple[object, ...], connected: asyncio.Event) -> socket.socket:
    loop = asyncio.get_running_loop()
    connection = socket.socket(family)
    try:
        connection.setblocking(False)
        await loop.sock_connect(connection, address)
        connected.set()
        readable = asyncio.Event()
        loop.add_reader(connection.fileno(), readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(connection.fileno())
        if not connection.recv(1, socket.MSG_PEEK):
            raise ConnectionError("the connection closed before any SSH greeting")
    except BaseException:
        connection.close()
        raise
    return connection


async def dial(host: str, port: int, family: str) -> socket.socket:
    attempts: set[asyncio.Task[socket.socket]] = set()
    connected = asyncio.Event()
    may_be_denied = False
    try:
        async with asyncio.timeout(DIAL_SECONDS):
            found = await asyncio.get_running_loop().getaddrinfo(
                host, port, family=_FAMILIES.get(family, 0), type=socket.SOCK_STREAM
            )
            addresses = [(entry[0], entry[4]) for entry in found]
            tried: dict[asyncio.Task[socket.socket], tuple[socket.AddressFamily, tuple[object, ...]]] = {}
            while True:
                address = addresses.pop(0)
                addresses.append(address)  # they take turns
                attempt = asyncio.create_task(_greeted(*address, connected))
                attempts.add(attempt)
                tried[attempt] = address
                done, _ = await asyncio.wait(
                    attempts, timeout=_OVERLAP_SECONDS, return_when="FIRST_COMPLETED"
                )
                for attempt in sorted(done, key=lambda each: each.exception() is not None):
                    attempts.remove(attempt)
                    may_be_denied |= getattr(attempt.exception(), "errno", 0) == errno.EHOSTUNREACH
                    addresses = [each for each in addresses if each != tried[attempt]]
                    if not attempt.exception() or not addresses:
                        return attempt.result()
    except socket.gaierror as error:
        reason = f"the name {host} cannot be looked up: {error.strerror}"
        may_be_denied = host.removesuffix(".").lower().endswith(".local")  # Bonjour is on the local network
    except TimeoutError:
        reason = f"{host}:{port} did not answer within {DIAL_SECONDS:g} s"
        if connected.is_set():
            raise NoGreeting(
                Code.UNREACHABLE, reason, "Check that it is the port of an SSH server."
            ) from None
    except OSError as error:
        reason = f"{host}:{port}: {os.strerror(error.errno) if error.errno else error}"
    finally:
        for attempt in attempts:
            if not attempt.cancel() and not attempt.exception():
                attempt.result().close()
    if may_be_denied and sys.platform == "darwin":
        raise NoLocalNetwork(reason)
    raise FleetError(Code.UNREACHABLE, reason, "Check the address and the network.")
