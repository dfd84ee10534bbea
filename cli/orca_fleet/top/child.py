"""Running one call of the client in a process of its own, on a terminal of its own.

Work on a repository reads files and starts git, hooks, ssh and gpg. In the dashboard's process that would
hold up the keys, and whatever asked for a password would write across the screen.

The call arrives pickled on stdin. Stdout carries pickles back, each after its length: notices, progress,
and last the answer. Both ends are this program.
"""

import asyncio
import contextlib
import fcntl
import os
import pickle
import signal
import struct
import sys
import termios
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Literal, TypeVar

from orca_fleet.client.fleet import AsyncFleet
from orca_machine import programs
from orca_proto.errors import Code, FleetError

_Answer = TypeVar("_Answer")
Call = Callable[[AsyncFleet], Awaitable[_Answer]]
Kind = Literal["notice", "progress", "answer"]

_LENGTH = struct.Struct("!I")
# It fits a dialog at 80x24, and pinentry's box fits in it.
COLUMNS, ROWS = 72, 16
_READ_BYTES = 4096


class Child:
    def __init__(
        self, fleet: AsyncFleet, on_line: Callable[[Kind, str], None], on_output: Callable[[bytes], None]
    ) -> None:
        """`on_output` gets what is written to its terminal, which only a program that asks something does."""
        self._home = fleet.connection.given_home
        self._on_line, self._on_output = on_line, on_output
        self._terminal: int | None = None

    def type(self, keys: bytes) -> None:
        if self._terminal is not None:
            with contextlib.suppress(OSError):  # full, as nothing reads it
                os.write(self._terminal, keys)

    async def run(self, call: Call[_Answer]) -> _Answer:
        """If this is cancelled, it waits until the call has undone what it had begun."""
        loop = asyncio.get_running_loop()
        ours, theirs = os.openpty()
        try:
            termios.tcsetwinsize(ours, (ROWS, COLUMNS))
            os.set_blocking(ours, False)
            loop.add_reader(ours, lambda: self._on_output(os.read(ours, _READ_BYTES)))
            self._terminal = ours
            answer = await self._run_on(os.ttyname(theirs), call)
        finally:
            self._terminal = None
            loop.remove_reader(ours)
            os.close(ours)
            os.close(theirs)
        if isinstance(answer, FleetError):
            raise answer
        return answer  # type: ignore[no-any-return]

    async def _run_on(self, terminal: str, call: Call[Any]) -> Any:
        argv = [sys.executable, "-X", "utf8", "-Pm", __name__, terminal]
        # gpg's agent would otherwise ask on the dashboard's terminal.
        env = {**os.environ, "GPG_TTY": terminal, "TERM": "xterm"}
        request = pickle.dumps((self._home, call))
        async with programs.fed(argv, request, env=env, start_new_session=True) as running:
            errors = asyncio.create_task(running.stderr.read())
            reading = asyncio.create_task(self._read_answer(running.stdout))
            try:
                try:
                    answer = await asyncio.shield(reading)
                except asyncio.CancelledError:
                    running.process.terminate()
                    await asyncio.wait([reading])
                    # It may have been too late to stop it.
                    if reading.cancelled() or reading.exception():
                        raise
                    answer = reading.result()
                await running.wait()
                return answer
            except asyncio.IncompleteReadError:
                why = programs.Finished(await running.wait(), b"", await errors).complaint
                raise FleetError(Code.OUTCOME_UNKNOWN, f"it ended without an answer: {why}") from None
            finally:
                errors.cancel()

    async def _read_answer(self, stream: asyncio.StreamReader) -> Any:
        while True:
            (length,) = _LENGTH.unpack(await stream.readexactly(_LENGTH.size))
            kind, value = pickle.loads(await stream.readexactly(length))
            if kind == "answer":
                return value
            self._on_line(kind, value)


async def _serve(terminal: str) -> None:
    home, call = pickle.load(sys.stdin.buffer)
    replies = open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(2, 1)
    os.dup2(os.open(terminal, os.O_RDWR), 0)
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    def reply(kind: Kind, value: object) -> None:
        data = pickle.dumps((kind, value))
        with contextlib.suppress(BrokenPipeError):
            replies.write(_LENGTH.pack(len(data)) + data)
            replies.flush()

    fleet = AsyncFleet(home, on_notice=partial(reply, "notice"))
    fleet.connection.progress = partial(reply, "progress")
    work = asyncio.ensure_future(call(fleet))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, lambda: work.cancelling() or work.cancel())
    try:
        answer = await work
    except FleetError as error:
        answer = FleetError(error.code, error.message, error.hint)  # a subclass may not unpickle
    except OSError as error:
        answer = FleetError(Code.FAILED, str(error))
    except asyncio.CancelledError:
        answer = cancelled()
    await fleet.close()
    reply("answer", answer)


def cancelled() -> FleetError:
    return FleetError(Code.OUTCOME_UNKNOWN, "it was cancelled", "What had reached a host may still happen.")


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1]))
