"""Starting a host's relay and reaching its socket."""

import asyncio
import contextlib
import shlex
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import NamedTuple

import msgspec

from orca_deploy import shell
from orca_deploy.link import ForwardingRefused, Link, Reader, Writer
from orca_machine.daemon import lifecycle
from orca_machine.programs import Finished
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable

# Returns the script that runs one of the relay's verbs.
Launcher = Callable[[str], str]

_NOT_INSTALLED = 91


class Started(msgspec.Struct, frozen=True):
    socket: str
    # The SSH_AUTH_SOCK of the login that started it.
    ssh_agent: str = ""
    # The install has started this relay, in place of another or of none.
    replaced: bool = False


class RelayStream(NamedTuple):
    reader: Reader
    writer: Writer
    bridged: bool
    started: Started


def installed_at(root: str) -> Launcher:
    launcher = shlex.quote(f"{root}/current/relay")
    return lambda verb: f"[ -f {launcher} ] || exit {_NOT_INSTALLED}; exec sh {launcher} {verb}"


def from_this_python(root: Path) -> Launcher:
    """For this machine, which has the relay already."""
    return lambda verb: "exec " + shlex.join(lifecycle.python_command("orca_relay", verb, str(root)))


def _started(finished: Finished) -> Started:
    if finished.status == _NOT_INSTALLED:
        raise FleetError(Code.WRONG_RELAY, "the relay is no longer installed there")
    try:
        return msgspec.json.decode(finished.output, type=Started)
    except msgspec.DecodeError:
        raise FleetError(Code.UNREACHABLE, printable(finished.complaint).rpartition("\n")[2]) from None


async def start(link: Link, launcher: Launcher, verb: str = "start") -> Started:
    return _started(await shell.run(link, launcher(verb)))


@contextlib.asynccontextmanager
async def reach(link: Link, launcher: Launcher, started: Started | None = None) -> AsyncIterator[RelayStream]:
    """Starts the relay unless it runs, and connects to it. `started` skips the start."""
    async with contextlib.AsyncExitStack() as stack:
        stream = None
        if link.opens_sockets:
            started = started or await start(link, launcher)
            with contextlib.suppress(ForwardingRefused):
                stream = RelayStream(
                    *await stack.enter_async_context(link.socket(started.socket)), False, started
                )
        if stream is None:
            bridge = await stack.enter_async_context(shell.start(link, launcher("bridge")))
            try:
                finished = Finished(0, await bridge.stdout.readuntil(b"\n"), b"")
            except (asyncio.IncompleteReadError, asyncio.LimitOverrunError):
                errors, status = await shell.read_all(bridge.stderr), await bridge.wait()
                if status is None:
                    raise shell.lost() from None
                finished = Finished(status, b"", errors)
            stream = RelayStream(bridge.stdout, bridge.stdin, True, _started(finished))
        yield stream
