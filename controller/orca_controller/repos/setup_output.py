"""Passing on what a worktree's setup command prints, while a start waits for it."""

import asyncio
import codecs
import contextlib
from collections.abc import AsyncIterator

from orca_controller.hosts.session import Session
from orca_machine.git.transfer import Say
from orca_proto.errors import FleetError
from orca_proto.v1.model_pb2 import LogRequest
from orca_proto.v1.relay_pb2 import StartJobRequest

# Often enough to feel live.
_POLL_SECONDS = 0.25
# A line that does not end is shown in pieces of this length.
_LINE_CHARACTERS = 4000


@contextlib.asynccontextmanager
async def relayed(session: Session, start: StartJobRequest, say: Say) -> AsyncIterator[None]:
    if not start.intent.new_worktree.setup:
        yield
        return
    ended = asyncio.Event()
    following = asyncio.create_task(_follow(session, start, say, ended))
    try:
        yield
        ended.set()
        await following
    finally:
        following.cancel()


async def _follow(session: Session, start: StartJobRequest, say: Say, ended: asyncio.Event) -> None:
    request, partial_line = LogRequest(job=start.job), ""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    last = False
    with contextlib.suppress(FleetError):  # the start reports a lost link
        while not last:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), _POLL_SECONDS)
            last = ended.is_set()
            chunk = await session.worktrees.ReadSetup(request)
            if chunk.offset > request.offset:
                say(f"{start.name}: setup: [{chunk.offset - request.offset} bytes are left out]")
            request.offset = chunk.offset + len(chunk.data)
            *lines, partial_line = (partial_line + decoder.decode(chunk.data)).split("\n")
            if partial_line and (last or len(partial_line) > _LINE_CHARACTERS):
                lines, partial_line = [*lines, partial_line], ""
            for line in lines:
                # A progress bar redraws its line, and only the last drawing is shown.
                say(f"{start.name}: setup: " + line.rstrip().rpartition("\r")[2])
