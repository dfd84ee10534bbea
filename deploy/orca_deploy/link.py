"""The way to a host. Every kind of link offers the same two calls."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from orca_proto.errors import FleetError


class Reader(Protocol):
    async def read(self, n: int = -1, /) -> bytes: ...

    async def readuntil(self, separator: bytes, /) -> bytes: ...

    def at_eof(self) -> bool: ...


class Writer(Protocol):
    def write(self, data: bytes, /) -> None: ...

    def write_eof(self) -> None: ...

    async def drain(self) -> None: ...


class Command(NamedTuple):
    stdin: Writer
    stdout: Reader
    stderr: Reader
    # The exit status. None if the link was lost first, which says nothing of how the command ended.
    wait: Callable[[], Awaitable[int | None]]


class ForwardingRefused(Exception):
    """The link cannot open sockets on this host. A command can stand in."""


class Link(Protocol):
    """A failure of the link itself is a FleetError with the code `unreachable`."""

    # False saves the try where `socket` could only refuse.
    opens_sockets: bool

    def shell(self) -> AbstractAsyncContextManager[Command]:
        """Starts `sh`, by way of whatever the host gives the user first."""

    def no_shell(self, said: str) -> FleetError:
        """What it means that this ended before `sh` had run."""

    def socket(self, path: str) -> AbstractAsyncContextManager[tuple[Reader, Writer]]:
        """Connects to a unix socket on the host."""

    def close(self) -> None:
        """Drops the link at once, and whatever has not been sent yet."""
