"""Copying files as a stream of frames. All of it blocks, so it runs in threads.

A sender is not trusted. Each entry goes into a folder that the same copy has made, so no path leads out and
no link is followed. The copy is written beside the target, and replaces it only once it is complete.

`within` is the folder of a sandbox, whose job may put a link in the way at any moment. No file outside it is
then read or written, and the copy is made where the job cannot change it.
"""

import asyncio
import contextlib
import errno
import os
import shutil
import stat
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from orca_machine.files import no_links
from orca_proto import rpc
from orca_proto.credit import MOST_FRAME
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable, shown
from orca_proto.v1.host_admin_pb2 import CopyFrame, CopyTotals, FileEntry
from orca_proto.v1.model_pb2 import Empty

Send = Callable[[CopyFrame], Awaitable[None]]

# Frames are read this much at a time: a trip to a thread for each would cost more than a small file does.
_BATCH_BYTES = 1 << 20
_BATCH_FRAMES = 256
_SCRATCH = ".orca-fleet-copy-"


def cut_short() -> FleetError:
    return FleetError(Code.OUTCOME_UNKNOWN, "the copy was cut short", "Run it again.")


@contextlib.asynccontextmanager
async def reporting(write: Send) -> AsyncIterator[Send]:
    """For a call whose caller may be writing: a failure goes as a frame, and the caller then hangs up."""
    send = rpc.in_turn(write)
    try:
        yield send
    except FleetError as error:
        await send(CopyFrame(error=rpc.to_wire(error)))
        await asyncio.Event().wait()


def name_of(source: bytes) -> bytes:
    """What its copy is called in a folder. As with cp, `folder/.` stands for what is in it."""
    name = os.path.basename(source.rstrip(b"/"))
    return b"" if name in (b".", b"..") or source.rstrip(b"/") == b"~" else name


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        codes = {errno.ENOENT: Code.NOT_FOUND, errno.ENOSPC: Code.NO_SPACE, errno.EDQUOT: Code.NO_SPACE}
        ours = not error.filename or _SCRATCH in str(error.filename)
        where = printable(shown(os.fsencode(path if ours else error.filename)))
        raise FleetError(codes.get(error.errno or 0, Code.FAILED), f"{where}: {error.strerror}") from None


def _walk(source: Path) -> Iterator[tuple[list[bytes], Path, os.stat_result]]:
    """A link that is named is followed, and those below it are not."""
    pending: list[tuple[list[bytes], Path]] = [([], source)]
    while pending:
        parts, path = pending.pop()
        found = path.lstat() if parts else path.stat()
        yield parts, path, found
        if stat.S_ISDIR(found.st_mode):
            names = (name for name in os.listdir(path) if not name.startswith(_SCRATCH))
            pending += [([*parts, os.fsencode(name)], path / name) for name in sorted(names, reverse=True)]


def _frames(source: Path, within: Path | None) -> Iterator[CopyFrame]:
    source = source.resolve() if within else source
    sizes = [found.st_size for _, _, found in _walk(source) if stat.S_ISREG(found.st_mode)]
    yield CopyFrame(expected=CopyTotals(files=len(sizes), bytes=sum(sizes)))
    skipped = 0
    for parts, path, found in _walk(source):
        entry = FileEntry(path=parts, mode=found.st_mode & 0o777, modified_ns=found.st_mtime_ns)
        if stat.S_ISDIR(found.st_mode):
            entry.folder.CopyFrom(Empty())
        elif stat.S_ISLNK(found.st_mode):
            entry.link = os.readlink(bytes(path))
        elif stat.S_ISREG(found.st_mode):
            entry.file.CopyFrom(Empty())
        elif parts:
            skipped += 1
            continue
        else:
            raise FleetError(Code.BAD_INPUT, f"{shown(bytes(path))} is neither a file nor a folder")
        yield CopyFrame(entry=entry)
        if entry.HasField("file"):
            with no_links.opened(within, path) if within else path.open("rb") as file:
                while data := file.read(MOST_FRAME):
                    yield CopyFrame(data=data)
    yield CopyFrame(sent=CopyTotals(skipped=skipped))


def _batch(frames: Iterator[CopyFrame]) -> list[CopyFrame]:
    batch, size = [], 0
    for frame in frames:
        batch.append(frame)
        size += len(frame.data)
        if size >= _BATCH_BYTES or len(batch) >= _BATCH_FRAMES:
            break
    return batch


async def read(source: Path, within: Path | None = None) -> AsyncIterator[CopyFrame]:
    frames = _frames(source, within)
    with _explained(source):
        while batch := await asyncio.to_thread(_batch, frames):
            for frame in batch:
                yield frame


async def write(
    target: bytes, name: bytes, frames: AsyncIterator[CopyFrame], within: Path | None = None
) -> CopyTotals:
    """As `cp -R` does: into `target` under `name` if that is a folder, and otherwise in its place."""
    path = Path(os.fsdecode(target))
    with _explained(path):
        if path.exists() and not path.is_dir() and not path.is_file():
            raise FleetError(Code.BAD_INPUT, f"{shown(target)} is neither a file nor a folder")
        if target.endswith(b"/") and not path.is_dir():
            raise FleetError(Code.NOT_FOUND, f"there is no folder {shown(target)}", "Make it first.")
        path = Path(os.path.realpath(path))  # a link that the user names is followed, and no other
        path = path / os.fsdecode(name) if path.is_dir() else path
        beside = path if _is_folder(path) else path.parent
        scratch = tempfile.mkdtemp(prefix=_SCRATCH, dir=within.parent if within else beside)
        receiver = _Receiver(Path(scratch, "copy"))
        try:
            batch, size = [], 0
            async for frame in frames:
                batch.append(frame)
                size += len(frame.data)
                if frame.HasField("sent"):
                    await asyncio.to_thread(receiver.take, batch)
                    await asyncio.to_thread(receiver.move_to, path, within)
                    receiver.totals.skipped = frame.sent.skipped
                    return receiver.totals
                if size >= _BATCH_BYTES or len(batch) >= _BATCH_FRAMES:
                    await asyncio.to_thread(receiver.take, batch)
                    batch, size = [], 0
            raise cut_short()
        finally:
            receiver.abandon()
            await asyncio.shield(asyncio.to_thread(shutil.rmtree, scratch, ignore_errors=True))


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


class _Receiver:
    def __init__(self, top: Path) -> None:
        self.totals = CopyTotals()
        self._top = top
        self._folders: dict[tuple[bytes, ...], FileEntry] = {}
        self._file: tuple[BinaryIO, FileEntry] | None = None
        self._abandoned = False

    def take(self, frames: Iterable[CopyFrame]) -> None:
        for frame in frames:
            if self._abandoned:
                return
            if frame.HasField("entry"):
                self._finish_file()
                self._make(frame.entry)
            elif frame.data and self._file:
                self._file[0].write(frame.data)
                self.totals.bytes += len(frame.data)

    def abandon(self) -> None:
        self._abandoned = True
        if self._file:
            with contextlib.suppress(OSError):
                self._file[0].close()

    def move_to(self, target: Path, within: Path | None) -> None:
        def held(folder: Path) -> contextlib.AbstractContextManager[Path]:
            return no_links.pinned(within, folder) if within else contextlib.nullcontext(folder)

        self._finish_file()
        moves = list(_moves(self._top, target))  # all of them first, so that a clash changes nothing
        merged = {parts for parts in self._folders if _is_folder(target.joinpath(*map(os.fsdecode, parts)))}
        for source, place in moves:
            _restrict_mode(source, place)
        for source, place in moves:
            with held(place.parent) as folder:
                source.replace(folder / place.name)
        for parts, entry in reversed(self._folders.items()):
            if parts not in merged:
                with held(target.joinpath(*map(os.fsdecode, parts))) as folder:
                    os.utime(folder, ns=(entry.modified_ns, entry.modified_ns))
                    folder.chmod(entry.mode & 0o777)

    def _make(self, entry: FileEntry) -> None:
        parts = tuple(entry.path)
        is_odd = any(part in (b"", b".", b"..") or b"/" in part or b"\0" in part for part in parts)
        is_link = entry.HasField("link")
        has_place = parts[:-1] in self._folders if parts else not is_link
        if is_odd or b"\0" in entry.link or not has_place:
            path = printable(shown(b"/".join(parts)))
            raise FleetError(Code.FAILED, f"the sender named {path!r}, which is no path inside the copy")
        place = self._top.joinpath(*map(os.fsdecode, parts))
        if entry.HasField("folder"):
            place.mkdir(0o700)
            self._folders[parts] = entry
        elif is_link:
            os.symlink(entry.link, bytes(place))
        else:
            self._file = place.open("xb"), entry
            self.totals.files += 1

    def _finish_file(self) -> None:
        if self._file:
            file, entry = self._file
            self._file = None
            with file:
                file.flush()
                os.fchmod(file.fileno(), entry.mode & 0o777)
                os.utime(file.fileno(), ns=(entry.modified_ns, entry.modified_ns))


def _restrict_mode(new: Path, old: Path) -> None:
    """A file that replaces another gives nobody a permission that either of them withheld."""
    if not all(each.is_file() and not each.is_symlink() for each in (new, old)):
        return
    ours, theirs = new.stat(), old.stat()
    mode = ours.st_mode & theirs.st_mode & 0o777
    if ours.st_gid != theirs.st_gid:
        try:
            os.chown(new, -1, theirs.st_gid)
        except OSError:  # we are not in that group, so ours gets what all others had
            mode &= ~0o070 | (mode & 0o007) << 3
    new.chmod(mode)


def _moves(source: Path, target: Path) -> Iterator[tuple[Path, Path]]:
    """Folders merge, and a file or a link replaces a file or a link."""
    if _is_folder(source) and _is_folder(target):
        for name in os.listdir(source):
            yield from _moves(source / name, target / name)
    elif os.path.lexists(target) and (_is_folder(source) or _is_folder(target)):
        copy, there = ("a folder", "is not") if _is_folder(source) else ("no folder", "is one")
        raise FleetError(
            Code.FAILED,
            f"the copy of {printable(shown(bytes(target)))} is {copy}, and what is there {there}",
            "Nothing was changed. Move that away, or copy to another place.",
        )
    else:
        yield source, target
