"""Joining the two ends of a copy, each of which is the caller or a relay. The files are not looked at."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator

from orca_controller.replicas.catalog import Catalog
from orca_controller.store.requests import Placement, Requests
from orca_machine.files import file_transfer
from orca_machine.files.file_transfer import Send
from orca_proto import rpc
from orca_proto.v1.host_admin_pb2 import CopyFrame, CopyRequest, CopyTarget, CopyTotals, Location
from orca_proto.v1.model_pb2 import Empty

Frames = AsyncIterator[CopyFrame]


async def copy(catalog: Catalog, requests: Requests, frames: Frames, send: Send) -> None:
    """At most once: a second copy of a folder would land inside the first."""
    request = (await rpc.first(frames)).request
    copying: asyncio.Task[CopyTotals] | None = None

    async def work(_: Placement) -> CopyTotals:
        nonlocal copying
        copying = asyncio.create_task(_join(catalog, request, frames, send))
        await asyncio.wait([copying])
        if copying.cancelled():
            raise file_transfer.cut_short()
        return copying.result()

    try:
        totals = await requests.once(request.request_id, request, CopyTotals, work)
    finally:
        if copying:  # unlike other requests, it cannot go on without its caller
            copying.cancel()
    await send(CopyFrame(received=totals))


async def _join(catalog: Catalog, request: CopyRequest, frames: Frames, send: Send) -> CopyTotals:
    async with contextlib.aclosing(_read(catalog, request.source, frames, send)) as source:
        if request.target.place:
            return await _write(catalog, request, source, send)
        async for frame in source:
            await send(frame)
    async for frame in frames:
        return frame.received
    raise file_transfer.cut_short()


async def _read(
    catalog: Catalog, source: Location, frames: Frames, send: Send
) -> AsyncGenerator[CopyFrame, None]:
    """The source's frames, up to and including `sent`. Kinds that only we may send are dropped."""
    with contextlib.ExitStack() as stack:
        if source.place:
            session, job = await catalog.reach_host_or_job(source.place)
            call = session.admin.ReadFiles(Location(place=job, path=source.path))
            frames = aiter(stack.enter_context(session.stream(call)))
        else:
            await send(CopyFrame(begin=Empty()))
        async for frame in frames:
            if frame.WhichOneof("kind") in ("expected", "entry", "data", "sent"):
                yield frame
            if frame.HasField("sent"):
                return
    raise file_transfer.cut_short()


async def _write(catalog: Catalog, request: CopyRequest, source: Frames, send: Send) -> CopyTotals:
    session, job = await catalog.reach_host_or_job(request.target.place)
    location = Location(place=job, path=request.target.path)
    call = session.admin.WriteFiles()

    async def write_frames() -> None:
        target = CopyTarget(location=location, name=file_transfer.name_of(request.source.path))
        is_open, passed = await rpc.write(call, CopyFrame(target=target)), 0
        while is_open and (frame := await anext(source, None)):
            if frame.HasField("expected"):
                await send(frame)
            pieces = [CopyFrame(data=each) for each in session.credit.frames(frame.data)]
            for piece in pieces or [frame]:
                await session.credit.spend(piece.ByteSize())
                is_open = is_open and await rpc.write(call, piece)
            if frame.data:
                passed += len(frame.data)
                await send(CopyFrame(passed=passed))

    async def read_totals() -> CopyTotals:
        with session.translating_errors():
            async for answer in call:
                if answer.HasField("error"):
                    raise rpc.from_wire(answer.error)
                return answer.received
        raise file_transfer.cut_short()

    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(write_frames())
            totals = group.create_task(read_totals())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    finally:
        call.cancel()
    return totals.result()
