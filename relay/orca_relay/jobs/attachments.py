"""The files that a person has given to jobs: attachments/FOLDER/DIGEST/NAME, outside every worktree.

FOLDER is the id of the job that had them first. The jobs that take over from it use the same folder, so the
paths in a conversation stay right. It is deleted with the last of those jobs.
"""

import asyncio
import contextlib
import shutil
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from orca_machine.files import disk, globbing, uploads
from orca_proto import attachments
from orca_proto.errors import Code, FleetError
from orca_proto.v1.attachments_pb2 import Attachment
from orca_proto.v1.model_pb2 import JobRecord
from orca_relay.paths import RelayPaths

# Files come before their job does, and its code may take this long to follow over a slow link.
_UNCLAIMED_SECONDS = 3600.0


def folder_id(record: JobRecord) -> str:
    return record.attachments or record.id


def folder_of(paths: RelayPaths, record: JobRecord) -> Path:
    return paths.attachments / folder_id(record)


async def receive(folder: Path, file: Attachment, chunks: uploads.Chunks) -> Path:
    """If any job on this host has the file already, it does not cross the link again."""
    path = folder / attachments.reference(attachments.check(file))
    known = await asyncio.to_thread(_find_copy, folder.parent, file)
    if known != path:
        await uploads.store(path, file, uploads.read(known, file) if known else chunks)
    return path


def _find_copy(top: Path, file: Attachment) -> Path | None:
    for path in globbing.glob(top, f"*/{attachments.reference(file)}"):
        with contextlib.suppress(OSError):
            if path.is_file() and uploads.sha256_of(path) == file.sha256:
                return path
    return None


def of_prompt(folder: Path, prompt: str) -> tuple[str, list[Path]]:
    """Its text and its files. If it lists one that the job does not have, all of it is text."""
    text, references = attachments.split(prompt)
    files = [folder / each for each in references]
    return (text, files) if all(map(Path.is_file, files)) else (prompt, [])


async def delete_if_unused(
    paths: RelayPaths, removed: JobRecord, records: Callable[[], Iterable[JobRecord]]
) -> None:
    folder = folder_of(paths, removed)
    if folder.exists() and folder.name not in map(folder_id, records()):
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


async def delete_unclaimed(paths: RelayPaths, records: Callable[[], Iterable[JobRecord]]) -> None:
    """Those of starts that failed, and what a crash has left."""
    if folders := await asyncio.to_thread(lambda: list(globbing.glob(paths.attachments, "*"))):
        used = set(map(folder_id, records()))
        for folder in (each for each in folders if each.name not in used):
            with contextlib.suppress(OSError):
                is_old = time.time() - folder.stat().st_mtime > _UNCLAIMED_SECONDS
                if is_old and not (paths.jobs / folder.name).exists():
                    await asyncio.to_thread(shutil.rmtree, folder)


def for_move(folder: Path) -> dict[str, Path]:
    """Blocks. By the names that they travel under, which have to be ASCII."""
    return {
        f"{attachments.IN_MOVE}/{path.parent.name}/{path.name.encode().hex()}": path
        for path in globbing.glob(folder, "*/*")
        if attachments.REFERENCE.fullmatch(f"{path.parent.name}/{path.name}") and path.is_file()
    }


def take_from_move(arrived: Path, folder: Path) -> bool:
    """Blocks. Says whether there were any."""
    paths = list(globbing.glob(arrived / attachments.IN_MOVE, "*/*"))
    for path in paths:
        reference = ""
        with contextlib.suppress(ValueError):
            reference = f"{path.parent.name}/{bytes.fromhex(path.name).decode()}"
        if not attachments.REFERENCE.fullmatch(reference):
            raise FleetError(Code.BAD_INPUT, f"{path.name!r} is not the name of an attached file")
        (folder / reference).parent.mkdir(0o700, parents=True, exist_ok=True)
        shutil.move(path, folder / reference)
        disk.flush_path(folder / reference)
    return bool(paths)
