"""The stream of one `cp`. This machine sends the files, receives them, or watches two hosts do so."""

import asyncio
import os
from collections.abc import AsyncIterable, AsyncIterator
from pathlib import Path

from orca_fleet.client.login import Progress
from orca_fleet.client.models.hosts import Copied
from orca_machine.files import file_transfer
from orca_proto import rpc
from orca_proto.v1.host_admin_pb2 import CopyFrame, CopyRequest
from orca_proto.v1.host_admin_pb2_grpc import HostAdminStub


async def run(channel: rpc.Channel, request: CopyRequest, progress: Progress | None) -> Copied:
    call = HostAdminStub(channel).Copy()
    frames = _frames(call, progress)

    async def upload() -> None:
        async for frame in file_transfer.read(Path(os.fsdecode(request.source.path))):
            if not await rpc.write(call, frame):
                return

    try:
        await rpc.write(call, CopyFrame(request=request))
        async with asyncio.TaskGroup() as group:
            async for frame in frames:
                if frame.HasField("begin") and not request.source.place:
                    group.create_task(upload())
                elif frame.HasField("expected") and not request.target.place:
                    name = file_transfer.name_of(request.source.path)
                    totals = await file_transfer.write(request.target.path, name, frames)
                    await rpc.write(call, CopyFrame(received=totals))
                elif frame.HasField("received"):
                    totals = frame.received
                    return Copied(files=totals.files, bytes=totals.bytes, skipped=totals.skipped)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    finally:
        call.cancel()
    raise file_transfer.cut_short()


async def _frames(call: AsyncIterable[CopyFrame], progress: Progress | None) -> AsyncIterator[CopyFrame]:
    done = total = 0
    async for frame in call:
        if frame.HasField("error"):
            raise rpc.from_wire(frame.error)
        total = frame.expected.bytes or total
        done = frame.passed or done + len(frame.data)
        if progress:
            progress("Copying", done, total)
        yield frame
