"""Joining the two ends of a copy, each of which is the caller or a relay. The files are not looked at."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator

from orca_controller.hosts import places
from orca_controller.parts import Parts
from orca_controller.store.requests import Placement
from orca_machine.files import file_transfer
from orca_machine.files.file_transfer import Send
from orca_proto import rpc
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.host_admin_pb2 import CopyFrame, CopyRequest, CopyTarget, CopyTotals, Location
from orca_proto.v1.host_admin_pb2_grpc import RelayAdminStub
from orca_proto.v1.model_pb2 import Empty

Frames = AsyncIterator[CopyFrame]


async def copy(parts: Parts, frames: Frames, send: Send) -> None:
    """At most once: a second copy of a folder would land inside the first."""
    request = (await rpc.first(frames)).request
    joining: list[asyncio.Task[CopyTotals]] = []

    async def place() -> Placement:
        return []

    async def work(_: Placement) -> Listing:
        joining.append(asyncio.create_task(_join(parts, request, frames, send)))
        await asyncio.wait(joining)
        if joining[0].cancelled():
            raise file_transfer.cut_short()
        return Listing(other=joining[0].result().SerializeToString())

    try:
        answer = await parts.requests.once(request.request_id, request, place, work)
    finally:
        for task in joining:  # unlike other requests, it cannot go on without its caller
            task.cancel()
    await send(CopyFrame(received=CopyTotals.FromString(answer.other)))


async def _join(parts: Parts, request: CopyRequest, frames: Frames, send: Send) -> CopyTotals:
    async with contextlib.aclosing(_read(parts, request.source, frames, send)) as source:
        if request.target.place:
            return await _write(parts, request, source, send)
        async for frame in source:
            await send(frame)
    async for frame in frames:
        return frame.received
    raise file_transfer.cut_short()


async def _read(
    parts: Parts, source: Location, frames: Frames, send: Send
) -> AsyncGenerator[CopyFrame, None]:
    """Up to and with `sent`, and nothing that only we may say."""
    with contextlib.ExitStack() as stack:
        if source.place:
            session, job = await places.reach(parts, source.place)
            stack.enter_context(session.calling())
            call = RelayAdminStub(session.channel).ReadFiles(
                Location(place=job, path=source.path), metadata=session.metadata
            )
            stack.callback(call.cancel)
            frames = aiter(call)
        else:
            await send(CopyFrame(begin=Empty()))
        async for frame in frames:
            if frame.WhichOneof("kind") in ("expected", "entry", "data", "sent"):
                yield frame
            if frame.HasField("sent"):
                return
    raise file_transfer.cut_short()


async def _write(parts: Parts, request: CopyRequest, source: Frames, send: Send) -> CopyTotals:
    session, job = await places.reach(parts, request.target.place)
    location = Location(place=job, path=request.target.path)
    totals = CopyTotals()

    async def pass_on() -> None:
        target = CopyTarget(location=location, name=file_transfer.name_of(request.source.path))
        is_open, passed = await rpc.write(call, CopyFrame(target=target)), 0
        while is_open and (frame := await anext(source, None)):
            if frame.HasField("expected"):
                await send(frame)
            for piece in [CopyFrame(data=each) for each in session.credit.frames(frame.data)] or [frame]:
                await session.credit.spend(piece.ByteSize())
                is_open = is_open and await rpc.write(call, piece)
            if frame.data:
                passed += len(frame.data)
                await send(CopyFrame(passed=passed))

    async def hear() -> None:
        with session.calling():
            async for answer in call:
                if answer.HasField("error"):
                    raise rpc.from_wire(answer.error)
                totals.CopyFrom(answer.received)
                return
        raise file_transfer.cut_short()

    with session.calling():
        call = RelayAdminStub(session.channel).WriteFiles(metadata=session.metadata)
    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(pass_on())
            group.create_task(hear())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    finally:
        call.cancel()
    return totals
