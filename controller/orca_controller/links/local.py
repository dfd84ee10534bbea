"""The link to this machine."""

import asyncio
import contextlib
import os
import sys
from collections.abc import AsyncIterator
from fnmatch import fnmatchcase

from orca_controller.links.base import HostLink, Transport, shell_through
from orca_deploy.link import Command, Reader, Writer
from orca_machine.daemon.inheritance import NO_LOGIN_VARIABLE
from orca_proto.errors import Code, FleetError

# What belongs to the user's session, and the two paths that the relay itself may need. The rest belongs to
# whichever shell happened to start the controller, and would otherwise reach every later job.
_PASSED_ON = (
    *("HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_*", "XDG_*", "PATH", "LD_LIBRARY_PATH"),
    *("SSH_AUTH_SOCK", "DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS", "WSL*", "ORCA_FLEET_HOME"),
)
_READ_BYTES = 256 << 10
# From unistd.h: the private folder that macOS gives each of a user's logins as TMPDIR.
_CS_DARWIN_USER_TEMP_DIR = 65537


class LocalLink(HostLink):
    transport = Transport.LOCAL
    opens_sockets = True

    @contextlib.asynccontextmanager
    async def shell(self) -> AsyncIterator[Command]:
        env = {
            name: value for name, value in os.environ.items() if any(fnmatchcase(name, p) for p in _PASSED_ON)
        }
        env.pop("LC_ALL", None)  # scripts set it for one command
        env[NO_LOGIN_VARIABLE] = "1"
        if sys.platform == "darwin":
            with contextlib.suppress(OSError):
                env["TMPDIR"] = os.confstr(_CS_DARWIN_USER_TEMP_DIR) or "/tmp"
        async with shell_through(["/bin/sh"], env) as command:
            yield command

    @contextlib.asynccontextmanager
    async def socket(self, path: str) -> AsyncIterator[tuple[Reader, Writer]]:
        try:
            reader, writer = await asyncio.open_unix_connection(path, limit=_READ_BYTES)
        except OSError as error:
            raise FleetError(Code.UNREACHABLE, f"the relay's socket: {error.strerror}") from None
        try:
            yield reader, writer
        finally:
            writer.transport.abort()

    async def connect(self, path: str, protocol: asyncio.Protocol) -> None:
        try:
            await asyncio.get_running_loop().create_unix_connection(lambda: protocol, path)
        except OSError as error:
            raise FleetError(Code.UNREACHABLE, f"the relay's socket: {error.strerror}") from None
