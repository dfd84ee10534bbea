"""Passing on what a worktree's setup command prints, while a start waits for it."""

import asyncio
import codecs
import contextlib
from collections.abc import AsyncIterator

from orca_controller.hosts.session import Session
from orca_machine.git.transfer import Say
from orca_proto.errors import FleetError
from orca_proto.v1.code_pb2_grpc import RelayWorktreesStub
from orca_proto.v1.model_pb2 import LogRequest
from orca_proto.v1.relay_pb2 import StartJobRequest

# Often enough to feel live.
_LOOK_SECONDS = 0.25
# A line that does not end is shown in pieces of this length.
_LINE_CHARACTERS = 4000


@contextlib.asynccontextmanager
async def shown(session: Session, order: StartJobRequest, say: Say) -> AsyncIterator[None]:
    if not order.intent.new_worktree.setup:
        yield
        return
    ended = asyncio.Event()
    following = asyncio.create_task(_follow(session, order, say, ended))
    try:
        yield
        ended.set()
        await following
    finally:
        following.cancel()


async def _follow(session: Session, order: StartJobRequest, say: Say, ended: asyncio.Event) -> None:
    request, held = LogRequest(job=order.job), ""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    last = False
    with contextlib.suppress(FleetError), session.calling():  # the start reports a lost link
        while not last:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), _LOOK_SECONDS)
            last = ended.is_set()
            chunk = await RelayWorktreesStub(session.channel).ReadSetup(request, metadata=session.metadata)
            if chunk.offset > request.offset:
                say(f"{order.name}: setup: [{chunk.offset - request.offset} bytes are left out]")
            request.offset = chunk.offset + len(chunk.data)
            *lines, held = (held + decoder.decode(chunk.data)).split("\n")
            if held and (last or len(held) > _LINE_CHARACTERS):
                lines, held = [*lines, held], ""
            for line in lines:
                # Of a progress bar, only the last drawing.
                say(f"{order.name}: setup: " + line.rstrip().rpartition("\r")[2])
