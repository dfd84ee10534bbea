"""What all of the controller's servicers share."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from orca_proto import rpc
from orca_proto.rpc import Context
from orca_proto.v1.code_pb2 import Report

_Answer = TypeVar("_Answer")

# Progress beyond this many unsent lines is dropped: the caller is not reading, or has gone.
_BACKLOG = 10_000


class Servicer:
    """Each method whose name starts with a capital answers that call: see `rpc.served`."""

    def __init_subclass__(cls) -> None:
        for name, method in list(vars(cls).items()):
            if name[0].isupper():
                setattr(cls, name, rpc.served(method))


async def with_progress(
    context: Context, work: Callable[[Callable[[str], None]], Coroutine[Any, Any, _Answer]]
) -> _Answer:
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
