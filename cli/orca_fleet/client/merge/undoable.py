"""Changing checkouts wholly or not at all, whether git fails half way or the user presses Ctrl-C."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import logging
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from orca_machine.git.run import Git
from orca_proto.errors import Code, FleetError

log = logging.getLogger(__name__)

_Answer = TypeVar("_Answer")
# In the git folder: the index, and what tells git that a merge is under way.
_STATE = ("index", "MERGE_HEAD", "MERGE_MODE", "MERGE_MSG", "SQUASH_MSG", "AUTO_MERGE")
_PREFIX = "orca-undo-"


async def change(
    touched: Sequence[tuple[Git, Sequence[str]]], work: Callable[[], Awaitable[_Answer]]
) -> _Answer:
    """Runs `work`, which changes only these paths, the index and HEAD of each checkout, by a detached git.

    The outermost checkout comes first. The work has a thread and a loop of its own, which no cancellation
    reaches. Neither this call nor the program ends before it does.
    """
    cancelled, ended = threading.Event(), threading.Event()
    outcome: concurrent.futures.Future[_Answer] = concurrent.futures.Future()
    wait = partial(wait_through_ctrl_c, ended)

    def run() -> None:
        try:
            outcome.set_result(asyncio.run(_with_backups(touched, work, cancelled)))
        except BaseException as error:
            outcome.set_exception(error)
        finally:
            ended.set()
            atexit.unregister(wait)

    # Python's own wait for a thread ends at a Ctrl-C.
    atexit.register(wait)
    threading.Thread(target=run, daemon=True).start()
    running = asyncio.wrap_future(outcome)
    while not running.done():
        try:
            await asyncio.wait([running])
        except asyncio.CancelledError:
            cancelled.set()
            log.debug("what git is writing is undone once it has ended")
    return running.result()  # which raises after a cancellation, unless the change was complete already


def wait_through_ctrl_c(event: threading.Event) -> None:
    with contextlib.ExitStack() as stack:
        if not event.is_set() and threading.current_thread() is threading.main_thread():
            # It may not log: a handler that interrupts a write to the same stream raises.
            before = signal.signal(signal.SIGINT, lambda *_: None)
            stack.callback(signal.signal, signal.SIGINT, before)
            log.debug("waiting for the merge to end")
        event.wait()


async def left_behind(git: Git) -> list[Path]:
    """The backups of changes that were neither completed nor undone."""
    return sorted((await git.own_folder()).glob(f"{_PREFIX}*"))


async def _with_backups(
    touched: Sequence[tuple[Git, Sequence[str]]],
    work: Callable[[], Awaitable[_Answer]],
    cancelled: threading.Event,
) -> _Answer:
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=await touched[0][0].detached().own_folder()))
    backups = []
    try:
        for number, (git, paths) in enumerate(touched):
            place = folder / f"submodule-{number}-{git.folder.name}" if number else folder
            backups.append(await _Backup.make(git.detached(), paths, place))
        answer = await work()
        if cancelled.is_set():
            raise asyncio.CancelledError
    except BaseException:
        try:
            for backup in reversed(backups):
                await backup.restore()
        except (OSError, FleetError) as error:
            raise FleetError(
                Code.FAILED,
                f"the merge stopped half way, and could not be undone: {error}",
                f"{folder} has the files that are not back yet, as they were before.",
            ) from None
        shutil.rmtree(folder, ignore_errors=True)
        raise
    shutil.rmtree(folder, ignore_errors=True)
    return answer


class _Files:
    """Git replaces a file and never writes into it, so a second link keeps the old one at no cost."""

    def __init__(self, top: Path, paths: Sequence[str], folder: Path) -> None:
        self._top = top.resolve()
        self._paths = sorted(paths)
        self._kept: dict[str, Path] = {}
        parents = {parent for path in paths for parent in (Path(path), *Path(path).parents)}
        self._new_folders = sorted((each for each in parents if not self._is_folder(each)), reverse=True)
        for path in self._files():
            if os.path.lexists(copy := folder / path):  # a second spelling, where case does not count
                continue
            copy.parent.mkdir(parents=True, exist_ok=True)
            self._kept[path] = copy
            try:
                os.link(self._top / path, copy, follow_symlinks=False)
            except OSError:  # another file system, or one without links
                shutil.copy2(self._top / path, copy, follow_symlinks=False)

    def restore(self) -> None:
        for path in self._files():
            # The rest are replaced in one step.
            if path not in self._kept or os.path.islink(self._top / path):
                (self._top / path).unlink()
        for folder in filter(self._is_folder, self._new_folders):
            with contextlib.suppress(OSError):
                (self._top / folder).rmdir()
        for path, copy in self._kept.items():
            (self._top / path).parent.mkdir(parents=True, exist_ok=True)
            if os.path.isdir(self._top / path):  # `move` would put the file inside it
                (self._top / path).rmdir()
            shutil.move(copy, self._top / path)

    def _is_folder(self, path: Path) -> bool:
        """False if the path goes through a link, which a merge may have put there."""
        return (self._top / path).resolve() == self._top / path and (self._top / path).is_dir()

    def _files(self) -> list[str]:
        folders = set(filter(self._is_folder, {Path(path).parent for path in self._paths}))
        there = {path: self._top / path for path in self._paths if Path(path).parent in folders}
        return [path for path, file in there.items() if os.path.islink(file) or os.path.isfile(file)]


@dataclass(frozen=True)
class _Backup:
    git: Git
    head: str
    branch: str | None
    files: list[_Files]

    @classmethod
    async def make(cls, git: Git, paths: Sequence[str], folder: Path) -> "_Backup":
        own = await git.own_folder()
        files = [_Files(git.folder, paths, folder / "files"), _Files(own, _STATE, folder / "state")]
        return cls(git, await git("rev-parse", "HEAD"), await git.branch(), files)

    async def restore(self) -> None:
        for files in self.files:
            files.restore()
        if self.branch != await self.git.branch():
            await self.git("symbolic-ref", "HEAD", f"refs/heads/{self.branch}")
        if self.head != await self.git("rev-parse", "HEAD"):
            await self.git("update-ref", "-m", "orca-fleet merge: undone", "HEAD", self.head)
        await self.git.attempt("update-index", "-q", "--refresh")
