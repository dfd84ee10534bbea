"""Attached files on their way to a host.

A file for a terminal passes straight through. One for a start or a prompt comes first and is kept here, as
its hosts may be unchosen or away. It is deleted once its request is over and no deferred prompt needs it.
"""

import asyncio
import contextlib
import time
import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from orca_controller.hosts.session import Session
from orca_controller.replicas.job_replicas import JobReplicas
from orca_machine.files import globbing, uploads
from orca_machine.files.uploads import Chunks, Send
from orca_proto import attachments, capabilities, names
from orca_proto.errors import Code, FleetError
from orca_proto.v1.attachments_pb2 import Attachment, UploadFrame, UploadOpen

# A request that failed may be repeated, such as a start once its code has been sent.
_UNCLAIMED_SECONDS = 3600.0
_TIDY_SECONDS = 600.0


class Uploads:
    def __init__(self, folder: Path, replicas: JobReplicas) -> None:
        self._folder = folder
        self._replicas = replicas
        # By host and content. The jobs of a group take turns, so that only the first one's file is sent.
        self._sending: weakref.WeakValueDictionary[tuple[str, str], asyncio.Lock] = (
            weakref.WeakValueDictionary()
        )

    async def take(self, opening: UploadOpen, chunks: Chunks, answer: Send) -> str:
        file = attachments.check(opening.file)
        if not opening.job:
            await uploads.store(self._path(file), file, chunks)
            return ""

        async def reported() -> Chunks:
            passed = 0
            async for data in chunks:
                yield data
                passed += len(data)
                await answer(UploadFrame(passed=passed))

        entry = self._replicas.resolve(opening.job)
        return await _send(await entry.host.reach(), UploadOpen(file=file, job=entry.record.id), reported())

    def check_kept(self, files: Sequence[Attachment]) -> None:
        attachments.check_count(len(files))
        for file in map(attachments.check, files):
            if not self._path(file).exists():
                raise FleetError(
                    Code.NOT_FOUND, f"the controller no longer has {file.name}", "Send it again."
                )

    async def send(
        self, session: Session, job_id: str, files: Sequence[Attachment], *, before_start: bool = False
    ) -> None:
        """Gives the job files that are kept here."""
        for file in files:
            opening = UploadOpen(file=file, job=job_id, before_start=before_start)
            async with self._sending.setdefault((session.host, file.sha256), asyncio.Lock()):
                await _send(session, opening, uploads.read(self._path(file), file))

    def delete(self, files: Iterable[Attachment], needed: Collection[str] = ()) -> None:
        for file in files:
            if file.upload not in needed:
                self._path(file).unlink(missing_ok=True)

    async def keep_tidy(self, needed: Callable[[], Collection[str]]) -> None:
        while True:
            for path in globbing.glob(self._folder, "*"):
                with contextlib.suppress(FileNotFoundError):
                    if time.time() - path.stat().st_mtime > _UNCLAIMED_SECONDS and path.name not in needed():
                        path.unlink()
            await asyncio.sleep(_TIDY_SECONDS)

    def _path(self, file: Attachment) -> Path:
        if not names.is_job_id(file.upload):
            raise FleetError(Code.BAD_INPUT, f"{file.upload[:40]!r} is not the id of an upload")
        return self._folder / file.upload


async def _send(session: Session, opening: UploadOpen, chunks: Chunks) -> str:
    async def within_credit() -> Chunks:
        async for data in chunks:
            for piece in session.credit.frames(data):
                await session.credit.spend(len(piece))
                yield piece

    session.require_capabilities([capabilities.FILES])
    with session.translating_errors():
        return await uploads.send(session.attachments.Upload(), opening, within_credit())
