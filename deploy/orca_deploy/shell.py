"""Running our scripts on a host, whatever its login shell is and whatever its start-up files print.

The login shell parses only the word `sh`. The script is that shell's input, as one quoted command, so none
of it runs unless all of it arrives. Nothing more is sent until its marker has come back, as `sh` reads ahead.
"""

import asyncio
import contextlib
import os
import shlex
from collections.abc import AsyncIterator, Callable, Iterable

from orca_deploy.link import Command, Link, Reader
from orca_machine.programs import Finished
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable, shown

# Start-up files on a busy cluster can be slow. Ones that wait for input never finish.
LOGIN_SECONDS = 30.0
# Our scripts answer in a few lines. A host that says more than this is not running them.
_ANSWER_BYTES = 1 << 20
# sshd frees a session a moment after it has closed, which matters under MaxSessions 1.
SESSION_RETRIES = (0.05, 0.5, 2.0)
# What OpenSSH's client then says.
_SESSION_REFUSED = "Session open refused by peer"


async def read_all(reader: Reader) -> bytes:
    """The last _ANSWER_BYTES of what it gives."""
    kept = b""
    while data := await reader.read(_ANSWER_BYTES):
        kept = (kept + data)[-_ANSWER_BYTES:]
    return kept


@contextlib.asynccontextmanager
async def start(link: Link, script: str) -> AsyncIterator[Command]:
    """Starts a POSIX sh script. Whatever the login printed before it has been skipped."""
    for pause in (*SESSION_RETRIES, None):
        async with link.shell() as command:
            try:
                await _begin(link, command, script)
            except FleetError as error:
                if pause is None or _SESSION_REFUSED not in error.message:
                    raise
            else:
                yield command
                return
        await asyncio.sleep(pause)


async def _begin(link: Link, command: Command, script: str) -> None:
    marker = f"orca-fleet-{os.urandom(8).hex()}"
    # Quoted in two parts: a command that echoes its input must not pass for one that has run it.
    whole = shlex.quote(f"echo {marker[:4]}''{marker[4:]}\n{script}")
    with contextlib.suppress(ConnectionError):
        command.stdin.write(os.fsencode(f"eval {whole}; exit\n"))
    try:
        async with asyncio.timeout(LOGIN_SECONDS):
            await _skip_to(link, command, f"{marker}\n".encode())
    except TimeoutError:
        raise FleetError(
            Code.UNREACHABLE,
            f"the login shell did not run our command within {LOGIN_SECONDS:g} s",
            "A start-up file there may be waiting for input.",
        ) from None


async def _skip_to(link: Link, command: Command, marker: bytes) -> None:
    while True:
        try:
            await command.stdout.readuntil(marker)
            return
        except asyncio.LimitOverrunError as noise:
            await command.stdout.read(noise.consumed)
        except asyncio.IncompleteReadError as ended:
            if not command.stdout.at_eof():
                continue  # asyncssh raises this for a full buffer too
            said = printable(shown((ended.partial + await read_all(command.stderr))[-300:])).strip()
            if await command.wait() is None:
                raise lost(said) from None
            raise link.no_shell(said) from None


def lost(said: str = "") -> FleetError:
    return FleetError(Code.UNREACHABLE, "the connection was lost" + (f": {said}" if said else ""))


async def run(
    link: Link, script: str, data: Iterable[bytes] = (), sent: Callable[[int], None] = lambda _: None
) -> Finished:
    """Runs a script to its end with `data` as its input. `sent` is told the size of each piece."""

    async def feed(command: Command) -> None:
        # A script that ends early says why in its own answer.
        with contextlib.suppress(ConnectionError):
            for piece in data:
                command.stdin.write(piece)
                await command.stdin.drain()
                sent(len(piece))
            command.stdin.write_eof()

    async with start(link, script) as command:
        feeding = asyncio.create_task(feed(command))
        try:
            output, errors = await asyncio.gather(read_all(command.stdout), read_all(command.stderr))
        finally:
            feeding.cancel()
        status = await command.wait()
    if status is None:
        raise lost()
    return Finished(status, output, errors)
