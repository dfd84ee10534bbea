"""Starting a host's relay and reaching its socket."""

import contextlib
import shlex
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import NamedTuple

import msgspec

from orca_deploy import shell
from orca_deploy.link import ForwardingRefused, Link, Reader, Writer
from orca_machine import daemon
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable

# Gives the script that runs one of the relay's verbs.
Launcher = Callable[[str], str]

_NOT_INSTALLED = 91


class RelayStream(NamedTuple):
    reader: Reader
    writer: Writer
    bridged: bool


class _Started(msgspec.Struct):
    socket: str


def installed_at(root: str) -> Launcher:
    launcher = shlex.quote(f"{root}/current/relay")
    return lambda verb: f"[ -f {launcher} ] || exit {_NOT_INSTALLED}; exec sh {launcher} {verb}"


def from_this_python(root: Path) -> Launcher:
    """For this machine, which has the relay already."""
    return lambda verb: "exec " + shlex.join(daemon.python_command("orca_relay", verb, str(root)))


@contextlib.asynccontextmanager
async def reach(link: Link, launcher: Launcher) -> AsyncIterator[RelayStream]:
    """Starts the relay unless it runs, and connects to it."""
    finished = await shell.run(link, launcher("start"))
    if finished.status == _NOT_INSTALLED:
        raise FleetError(Code.WRONG_RELAY, "the relay is no longer installed there")
    try:
        socket = msgspec.json.decode(finished.output, type=_Started).socket
    except msgspec.DecodeError:
        raise FleetError(Code.UNREACHABLE, printable(finished.complaint)) from None
    async with contextlib.AsyncExitStack() as stack:
        try:
            stream = RelayStream(*await stack.enter_async_context(link.socket(socket)), bridged=False)
        except ForwardingRefused:
            bridge = await stack.enter_async_context(shell.start(link, launcher("bridge")))
            stream = RelayStream(bridge.stdout, bridge.stdin, bridged=True)
        yield stream
