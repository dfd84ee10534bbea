"""What the controller asks of a link, beyond what a deploy does."""

import abc
import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from enum import StrEnum

from orca_deploy.link import Command, ForwardingRefused, Reader, Writer
from orca_deploy.relay import Launcher, Started
from orca_machine import programs
from orca_proto.errors import Code, FleetError

# What ssh and wsl.exe exit with when the failure is their own.
_OWN_FAILURE = 255


class Transport(StrEnum):
    LOCAL = "local"
    ASYNCSSH = "asyncssh"
    OPENSSH = "openssh"
    EXEC = "exec"
    WSL = "wsl"


class HostLink:
    transport: Transport
    opens_sockets = False
    # The user's config asks for their ssh-agent on the host.
    forwards_agent = False
    # Notices for the user about how it was made.
    notes: Sequence[str] = ()
    # The relay, if it has just been started over this link.
    started: Started | None = None

    @abc.abstractmethod
    def shell(self) -> AbstractAsyncContextManager[Command]:
        """Runs `sh` on the host."""

    def socket(self, path: str) -> AbstractAsyncContextManager[tuple[Reader, Writer]]:
        raise ForwardingRefused

    async def connect(self, path: str, protocol: asyncio.Protocol) -> None:
        """As `socket`, with callbacks in place of a reader. The protocol closes its transport."""
        raise ForwardingRefused

    def no_shell(self, said: str) -> FleetError:
        return FleetError(
            Code.UNSUPPORTED_HOST,
            f"the login did not run `sh`{f', and said: {said}' if said else ''}",
            "The account needs a shell, with no ForceCommand in the way.",
        )

    @property
    def is_logged_in(self) -> bool:
        """Whether it holds a login that is worth keeping while the relay restarts."""
        return False

    async def forbids(self, port: int) -> bool:
        """Whether the host's administrator allows no forwarding to this port."""
        return False

    async def keep_awake(self, launcher: Launcher) -> None:
        """For a host that stops by itself while nothing here is using it."""

    def close(self) -> None:
        """Drops the link at once, and whatever has not been sent yet."""


@contextlib.asynccontextmanager
async def shell_through(argv: Sequence[str], env: Mapping[str, str] | None = None) -> AsyncIterator[Command]:
    """Runs a program on this machine whose stdio is that of a shell on the host."""

    async def wait() -> int | None:
        status = await program.wait()
        return None if status < 0 or status == _OWN_FAILURE else status

    async with contextlib.AsyncExitStack() as stack:
        try:
            program = await stack.enter_async_context(programs.started(argv, env=env))
        except OSError as error:
            raise FleetError(
                Code.UNSUPPORTED_HOST,
                f"{argv[0]} cannot be run here: {error.strerror}",
                "Install it, or give its full path. The PATH is the one that the controller started with.",
            ) from None
        yield Command(program.stdin, program.stdout, program.stderr, wait)
