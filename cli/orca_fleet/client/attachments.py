"""Sending files of this machine to a job: for a start, for a prompt, or for a paste into its terminal."""

import asyncio
import os
import stat
from collections.abc import Callable, Sequence
from pathlib import Path

from orca_fleet.client import sources
from orca_fleet.client.connection import Connection
from orca_machine.files import uploads
from orca_proto import attachments, capabilities, request_ids, rpc
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable, shown
from orca_proto.v1.attachments_pb2 import Attachment, UploadOpen
from orca_proto.v1.attachments_pb2_grpc import AttachmentsStub

File = str | os.PathLike[str]


def measure(path: Path) -> int:
    """Its size. Raises unless it is a file that can be attached."""
    name = printable(shown(bytes(path)))
    try:
        found = path.stat()
        if stat.S_ISREG(found.st_mode):
            path.open("rb").close()
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not a path"
        raise FleetError(Code.NOT_FOUND, f"{name} cannot be read: {cause}", "Check its path.") from None
    if stat.S_ISDIR(found.st_mode):
        raise FleetError(Code.BAD_INPUT, f"{name} is a folder", "`orca-fleet cp` copies one.")
    if not stat.S_ISREG(found.st_mode):
        raise FleetError(Code.BAD_INPUT, f"{name} is not a regular file", "Save its content to one first.")
    attachments.check_size(name, found.st_size)
    return found.st_size


def checked(files: Sequence[File]) -> list[Path]:
    """Refuses what cannot be attached, before anything is sent."""
    if isinstance(files, str | os.PathLike):
        raise FleetError(Code.BAD_INPUT, "`files` is a list of paths")
    paths = list(dict.fromkeys(Path(os.path.expanduser(each)) for each in files))
    attachments.check_count(len(paths))
    for path in paths:
        measure(path)
    return paths


async def keep_for(connection: Connection, request_id: str, files: Sequence[File]) -> list[Attachment]:
    """Sends them to the controller, for the request that is about to name them."""
    described = []
    for path in checked(files):
        file = await _describe(path)
        file.upload = request_ids.derive(request_id, file.sha256)
        await _upload(connection, path, UploadOpen(file=file), None)
        described.append(file)
    return described


async def give(connection: Connection, job: str, path: Path, passed: Callable[[int], None]) -> str:
    """Returns what to paste so that the job takes the file. `passed` is told how many bytes have gone."""
    return await _upload(connection, path, UploadOpen(file=await _describe(path), job=job), passed)


def name_of(path: Path) -> str:
    """What it is called on a host."""
    return attachments.plain_name(shown(os.fsencode(path.name)))


async def _describe(path: Path) -> Attachment:
    size, name = measure(path), name_of(path)
    try:
        return Attachment(name=name, size=size, sha256=await asyncio.to_thread(uploads.sha256_of, path))
    except OSError as error:
        raise FleetError(Code.NOT_FOUND, f"{name} cannot be read: {error.strerror}") from None


async def _upload(
    connection: Connection, path: Path, opening: UploadOpen, passed: Callable[[int], None] | None
) -> str:
    async def send(channel: rpc.Channel) -> str:
        chunks = uploads.read(path, opening.file)
        return await uploads.send(AttachmentsStub(channel).Upload(), opening, chunks, passed)

    if connection.in_job:
        hint = "Put the file in the worktree, or its text in the prompt."
        raise FleetError(Code.NOT_ALLOWED, "this runs inside a job, which may not attach files", hint)
    await sources.check_controller(connection, [capabilities.FILES])
    return await connection.call(send)
