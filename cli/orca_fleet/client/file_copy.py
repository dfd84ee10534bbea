"""The stream of one `cp`. This machine sends the files, receives them, or watches two hosts do so."""

import asyncio
import os
from collections.abc import AsyncIterator
from pathlib import Path

from orca_fleet.client.login import Progress
from orca_fleet.client.models.hosts import Copied
from orca_machine.files import file_transfer
from orca_proto import rpc
from orca_proto.v1.host_admin_pb2 import CopyFrame, CopyRequest
from orca_proto.v1.host_admin_pb2_grpc import HostAdminStub


class FileCopy:
    def __init__(self, channel: rpc.Channel, request: CopyRequest, progress: Progress | None) -> None:
        self._call = HostAdminStub(channel).Copy()
        self._request = request
        self._progress = progress
        self._done = self._total = 0

    async def run(self) -> Copied:
        request, frames = self._request, self._frames()
        try:
            await rpc.write(self._call, CopyFrame(request=request))
            async with asyncio.TaskGroup() as group:
                async for frame in frames:
                    if frame.HasField("begin") and not request.source.place:
                        group.create_task(self._upload())
                    elif frame.HasField("expected") and not request.target.place:
                        totals = await file_transfer.write(
                            request.target.path, file_transfer.name_of(request.source.path), frames
                        )
                        await rpc.write(self._call, CopyFrame(received=totals))
                    elif frame.HasField("received"):
                        totals = frame.received
                        return Copied(files=totals.files, bytes=totals.bytes, skipped=totals.skipped)
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        finally:
            self._call.cancel()
        raise file_transfer.cut_short()

    async def _frames(self) -> AsyncIterator[CopyFrame]:
        async for frame in self._call:
            if frame.HasField("error"):
                raise rpc.from_wire(frame.error)
            self._total = frame.expected.bytes or self._total
            self._done = frame.passed or self._done + len(frame.data)
            if self._progress:
                self._progress("Copying", self._done, self._total)
            yield frame

    async def _upload(self) -> None:
        async for frame in file_transfer.read(Path(os.fsdecode(self._request.source.path))):
            if not await rpc.write(self._call, frame):
                return
