"""Streaming the progress of a long call."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from orca_machine.git.transfer import Say
from orca_proto.rpc import Context
from orca_proto.v1.code_pb2 import Report

_Answer = TypeVar("_Answer")

# Progress beyond this many unsent lines is dropped: the caller is not reading, or has gone.
_BACKLOG = 10_000


async def with_progress(context: Context, work: Callable[[Say], Coroutine[Any, Any, _Answer]]) -> _Answer:
    """Writes a Report for each line that `work` says, and returns its result."""
    lines: asyncio.Queue[str | None] = asyncio.Queue()

    def say(line: str) -> None:
        if lines.qsize() < _BACKLOG:
            lines.put_nowait(line)

    task = asyncio.create_task(work(say))
    task.add_done_callback(lambda _: lines.put_nowait(None))
    try:
        while (line := await lines.get()) is not None:
            await context.write(Report(progress=line))
    finally:
        task.cancel()
    return task.result()
