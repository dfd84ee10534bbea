"""Both ends of the upload of one attached file. It gets its name only once it is whole and on disk."""

import asyncio
import contextlib
import hashlib
import os
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import grpc

from orca_machine.files import disk
from orca_proto import rpc
from orca_proto.credit import MOST_FRAME
from orca_proto.errors import Code, FleetError
from orca_proto.v1.attachments_pb2 import Attachment, UploadFrame, UploadOpen
from orca_proto.v1.model_pb2 import Empty

Send = Callable[[UploadFrame], Awaitable[None]]
Chunks = AsyncIterator[bytes]


def _cut_short() -> FleetError:
    return FleetError(Code.OUTCOME_UNKNOWN, "the upload was cut short")


def sha256_of(path: Path) -> str:
    """Blocks."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


async def read(path: Path, file: Attachment) -> Chunks:
    left = file.size
    try:
        with path.open("rb") as source:
            while left and (data := await asyncio.to_thread(source.read, min(left, MOST_FRAME))):
                left -= len(data)
                yield data
    except OSError as error:
        raise FleetError(Code.NOT_FOUND, f"{file.name} cannot be read: {error.strerror}") from None
    if left:
        raise _changed(file)


async def send(
    call: "grpc.aio.StreamStreamCall[UploadFrame, UploadFrame]",
    opening: UploadOpen,
    chunks: Chunks,
    passed: Callable[[int], None] | None = None,
) -> str:
    """Reads `chunks` only if the receiver wants them. Returns what it says once it has the file."""

    async def write_all() -> None:
        async for data in chunks:
            if not await rpc.write(call, UploadFrame(data=data)):
                return

    try:
        await rpc.write(call, UploadFrame(open=opening))
        async with asyncio.TaskGroup() as group:
            async for frame in call:
                if frame.HasField("wanted"):
                    group.create_task(write_all())
                elif frame.HasField("passed") and passed:
                    passed(frame.passed)
                elif frame.HasField("error"):
                    raise rpc.from_wire(frame.error)
                elif frame.HasField("stored"):
                    return frame.stored
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    finally:
        call.cancel()
    raise _cut_short()


async def serve(
    frames: AsyncIterator[UploadFrame],
    write: Send,
    take: Callable[[UploadOpen, Chunks, Send], Awaitable[str]],
) -> None:
    """The sender is asked for the data when `take` first reads its chunks."""
    answer, opening = rpc.in_turn(write), (await rpc.first(frames)).open

    async def chunks() -> Chunks:
        await answer(UploadFrame(wanted=Empty()))
        left = opening.file.size
        while left:
            if not (frame := await anext(frames, None)) or len(frame.data) > left:
                raise _cut_short()
            left -= len(frame.data)
            yield frame.data

    try:
        await answer(UploadFrame(stored=await take(opening, chunks(), answer)))
    except (FleetError, OSError) as error:
        await answer(UploadFrame(error=rpc.to_wire(rpc.explain(error))))
        await asyncio.Event().wait()  # the sender hangs up


async def store(path: Path, file: Attachment, chunks: Chunks) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(prefix=".", dir=path.parent)
    digest = hashlib.sha256()
    try:
        with open(descriptor, "wb") as target:
            async for data in chunks:
                digest.update(data)
                await asyncio.to_thread(target.write, data)
        if digest.hexdigest() != file.sha256:
            raise _changed(file)
        await asyncio.to_thread(disk.flush_path, temporary)
        os.replace(temporary, path)
        await asyncio.to_thread(disk.flush_path, path.parent)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)


def _changed(file: Attachment) -> FleetError:
    return FleetError(Code.FAILED, f"{file.name} changed while it was being sent", "Try again.")
