"""Running another program from an event loop."""

import asyncio
import contextlib
import os
import subprocess
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

# Time for git, once told to end, to remove its lock files.
_GRACE_SECONDS = 2.0
# A tool answers in a moment, unless it waits for a network.
_QUERY_SECONDS = 10.0
_READ_BYTES = 256 << 10
# The loop holds tasks and readers only weakly. A task that nobody awaits any more, as when another in its
# `gather` has failed, would be collected in the middle of a read, and leave its program behind.
_OPEN_READERS: set[asyncio.StreamReader] = set()


class Finished(NamedTuple):
    status: int
    output: bytes
    errors: bytes

    @property
    def complaint(self) -> str:
        """The last lines of its stderr."""
        lines = self.errors.decode(errors="replace").strip().splitlines()[-6:]
        return "\n".join(lines) or f"it exited with status {self.status}"


@dataclass(frozen=True)
class Running:
    process: "subprocess.Popen[bytes]"
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader

    async def wait(self) -> int:
        """For a program whose output has ended, and so is about to exit."""
        pause = 0.0002
        while self.process.poll() is None:
            pause = min(pause * 2, 0.05)
            await asyncio.sleep(pause)
        return self.process.returncode


@dataclass(frozen=True)
class Program(Running):
    stdin: asyncio.StreamWriter


def _for_loop(pipe: IO[bytes] | None) -> IO[bytes] | None:
    """uvloop closes a pipe's descriptor and then its file object, and in between another thread may have
    been given that number. So it gets a file object that closes nothing."""
    if pipe is None or isinstance(asyncio.get_running_loop(), asyncio.BaseEventLoop):
        return pipe
    with pipe:
        return open(os.dup(pipe.fileno()), pipe.mode, 0, closefd=False)


@contextlib.asynccontextmanager
async def reading(pipe: IO[bytes] | None) -> AsyncIterator[asyncio.StreamReader]:
    reader = asyncio.StreamReader(_READ_BYTES)
    protocol = asyncio.StreamReaderProtocol(reader)
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, _for_loop(pipe))
    _OPEN_READERS.add(reader)
    try:
        yield reader
    finally:
        _OPEN_READERS.remove(reader)
        transport.close()


@contextlib.asynccontextmanager
async def writing(pipe: IO[bytes] | None) -> AsyncIterator[asyncio.StreamWriter]:
    loop = asyncio.get_running_loop()
    protocol = asyncio.StreamReaderProtocol(asyncio.StreamReader())
    transport, _ = await loop.connect_write_pipe(lambda: protocol, _for_loop(pipe))
    with contextlib.closing(asyncio.StreamWriter(transport, protocol, None, loop)) as writer:
        yield writer


def _unnamed_file() -> IO[bytes]:
    """In memory where possible, as `rm` has to work when the disk is full."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("input"), "w+b")
    return tempfile.TemporaryFile()


@contextlib.contextmanager
def whole_input(data: bytes) -> Iterator[int]:
    """A descriptor that already holds all of a program's input.

    If we died while writing to a running program, it would take the part for the whole: `crontab -` would
    empty the user's table, and `git update-ref --stdin` commit half of a transaction.
    """
    out, into = os.pipe()
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, out)
        try:
            os.set_blocking(into, False)
            fits = os.write(into, data) == len(data)
        finally:
            os.close(into)
        if not fits:
            file = stack.enter_context(_unnamed_file())
            file.write(data)
            file.seek(0)
        yield out if fits else file.fileno()


@contextlib.asynccontextmanager
async def _running(argv: Sequence[str], stdin: int, options: Mapping[str, Any]) -> AsyncIterator[Running]:
    """Runs a program, and ends it if it outlives the block. `options` are Popen's.

    uvloop's own subprocesses come from a full fork that runs Python code in the child, which is slow
    in a large process and unsafe beside gRPC's threads. Popen uses vfork.
    """
    pipe = subprocess.PIPE
    process = subprocess.Popen(argv, stdin=stdin, stdout=pipe, stderr=pipe, bufsize=0, **options)
    try:
        async with reading(process.stdout) as stdout, reading(process.stderr) as stderr:
            yield Running(process, stdout, stderr)
    finally:
        if process.poll() is None:
            await asyncio.to_thread(_end, process)


@contextlib.asynccontextmanager
async def started(argv: Sequence[str], **options: Any) -> AsyncIterator[Program]:
    """Runs a program whose input the caller streams."""
    async with _running(argv, subprocess.PIPE, options) as running, writing(running.process.stdin) as stdin:
        yield Program(running.process, running.stdout, running.stderr, stdin)


@contextlib.asynccontextmanager
async def fed(argv: Sequence[str], data: bytes, **options: Any) -> AsyncIterator[Running]:
    """Runs a program with `data` as all of its input."""
    with whole_input(data) as stdin:
        async with _running(argv, stdin, options) as running:
            yield running


def _end(process: "subprocess.Popen[bytes]") -> None:
    process.terminate()
    try:
        process.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


async def run(argv: Sequence[str], *, stdin: bytes = b"", **options: Any) -> Finished:
    async with fed(argv, stdin, **options) as program:
        output, errors = await asyncio.gather(program.stdout.read(), program.stderr.read())
        return Finished(await program.wait(), output, errors)


async def query(
    argv: Sequence[str], env: Mapping[str, str] | None, cwd: Path | None = None
) -> Finished | None:
    """Runs a tool that should answer at once. None if it is not installed."""
    try:
        async with asyncio.timeout(_QUERY_SECONDS):
            return await run(argv, cwd=cwd, env=env)
    except TimeoutError:
        return Finished(1, b"", b"it does not answer")
    except OSError:
        return None
