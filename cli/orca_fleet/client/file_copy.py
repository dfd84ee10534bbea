"""The stream of one `cp`. This machine sends the files, receives them, or watches two hosts do so."""

import asyncio
import os
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from pathlib import Path

from orca_fleet.client.login import Progress
from orca_fleet.client.models.hosts import Copied
from orca_machine.files import file_transfer
from orca_proto import request_ids, rpc
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable, shown
from orca_proto.v1.host_admin_pb2 import CopyFrame, CopyRequest, Location
from orca_proto.v1.host_admin_pb2_grpc import HostAdminStub


def requests(sources: Sequence[Location], target: Location, request_id: str | None) -> list[CopyRequest]:
    """One for each source. What can be told here is refused before the first is copied."""
    if not sources:
        raise FleetError(Code.BAD_INPUT, "there is nothing to copy", "Give a source, and then the target.")
    if not target.place and not all(each.place for each in sources):
        raise FleetError(
            Code.BAD_INPUT, "both paths are on this machine", "Write one as HOST:path or JOB:path."
        )
    if len(sources) == 1:
        return [
            CopyRequest(request_id=request_id or request_ids.generate(), source=sources[0], target=target)
        ]
    names: set[bytes] = set()
    for source in sources:
        path, name = printable(shown(source.path)), file_transfer.name_of(source.path)
        if not source.place and not os.path.exists(source.path):
            raise FleetError(Code.NOT_FOUND, f"there is no file or folder {path}", "Nothing was copied.")
        if name and name in names:
            fault = f"{path} has the name of an earlier source, and would replace its copy"
            raise FleetError(Code.BAD_INPUT, fault, "Copy it to another place.")
        names.add(name)
    folder = Location(place=target.place, path=target.path.removesuffix(b"/") + b"/")
    return [
        CopyRequest(
            request_id=request_ids.derive(request_id, str(number)) if request_id else request_ids.generate(),
            source=source,
            target=folder,
        )
        for number, source in enumerate(sources)
    ]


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
