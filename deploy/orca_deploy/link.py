"""The interface of a link to a host. Every kind of link offers the same two calls."""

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
    """The link cannot open sockets on this host. A bridge command is used instead."""


class Link(Protocol):
    """A failure of the link itself is a FleetError with the code `unreachable`."""

    # False if `socket` could only refuse, which saves trying it.
    opens_sockets: bool

    def shell(self) -> AbstractAsyncContextManager[Command]:
        """Starts `sh`, through the login shell if the host has one."""

    def no_shell(self, said: str) -> FleetError:
        """The error for a command that ended before `sh` had run."""

    def socket(self, path: str) -> AbstractAsyncContextManager[tuple[Reader, Writer]]:
        """Connects to a unix socket on the host."""

    def close(self) -> None:
        """Drops the link at once, and whatever has not been sent yet."""
