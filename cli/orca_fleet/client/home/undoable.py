"""Changing checkouts wholly or not at all, whether git fails half way or the user presses Ctrl-C."""

import asyncio
import contextlib
import logging
import os
import shutil
import tempfile
import threading
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TypeVar

from orca_machine.git import Git

log = logging.getLogger(__name__)

_Answer = TypeVar("_Answer")
# In the git folder: the index, and what tells git that a merge is under way.
_STATE = ("index", "MERGE_HEAD", "MERGE_MODE", "MERGE_MSG", "SQUASH_MSG", "AUTO_MERGE")


async def change(
    touched: Sequence[tuple[Git, Sequence[str]]], work: Callable[[], Awaitable[_Answer]]
) -> _Answer:
    """Runs `work`, which changes only these paths, the index and HEAD of each checkout, by a detached git.

    It has a thread and a loop of its own, which no cancellation reaches, and which Python waits for at exit.
    """
    cancelled = threading.Event()

    async def guarded() -> _Answer:
        async with contextlib.AsyncExitStack() as stack:
            backups = [await _Backup.make(git.detached(), paths, stack) for git, paths in touched]
            try:
                answer = await work()
                if cancelled.is_set():
                    raise asyncio.CancelledError
                return answer
            except BaseException:
                for backup in reversed(backups):
                    await backup.restore()
                raise

    running = asyncio.ensure_future(asyncio.to_thread(lambda: asyncio.run(guarded())))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        cancelled.set()
        log.debug("what git is writing is undone once it has ended")
        return await running  # which raises, unless the change was complete already


class _Files:
    """Git replaces a file and never writes into it, so a second link keeps the old one at no cost."""

    def __init__(self, top: Path, paths: Sequence[str], folder: Path) -> None:
        self._top = top.resolve()
        self._paths = sorted(paths)
        self._kept = {path: folder / str(number) for number, path in enumerate(self._files())}
        parents = {parent for path in paths for parent in (Path(path), *Path(path).parents)}
        self._new_folders = sorted((each for each in parents if not self._is_folder(each)), reverse=True)
        folder.mkdir()
        for path, copy in self._kept.items():
            try:
                os.link(self._top / path, copy, follow_symlinks=False)
            except OSError:  # another file system, or one without links
                shutil.copy2(self._top / path, copy, follow_symlinks=False)

    def restore(self) -> None:
        for path in self._files():
            if path not in self._kept or os.path.islink(
                self._top / path
            ):  # the rest are replaced in one step
                (self._top / path).unlink()
        for folder in filter(self._is_folder, self._new_folders):
            with contextlib.suppress(OSError):
                (self._top / folder).rmdir()
        for path, copy in self._kept.items():
            (self._top / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(copy, self._top / path)

    def _is_folder(self, path: Path) -> bool:
        """Not by way of a link, which a merge may have put there."""
        return (self._top / path).resolve() == self._top / path and (self._top / path).is_dir()

    def _files(self) -> list[str]:
        folders = set(filter(self._is_folder, {Path(path).parent for path in self._paths}))
        there = (path for path in self._paths if Path(path).parent in folders)
        return [
            path for path in there if os.path.islink(self._top / path) or os.path.isfile(self._top / path)
        ]


class _Backup:
    def __init__(self, git: Git, head: str, branch: str | None, files: list[_Files]) -> None:
        self._git, self._head, self._branch, self._files = git, head, branch, files

    @classmethod
    async def make(cls, git: Git, paths: Sequence[str], stack: contextlib.AsyncExitStack) -> "_Backup":
        own = await git.own_folder()
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="orca-undo-", dir=own)))
        files = [_Files(git.folder, paths, folder / "files"), _Files(own, _STATE, folder / "state")]
        return cls(git, await git("rev-parse", "HEAD"), await git.branch(), files)

    async def restore(self) -> None:
        for files in self._files:
            files.restore()
        if self._branch != await self._git.branch():
            await self._git("symbolic-ref", "HEAD", f"refs/heads/{self._branch}")
        if self._head != await self._git("rev-parse", "HEAD"):
            await self._git("update-ref", "-m", "orca-fleet merge: undone", "HEAD", self._head)
        await self._git.attempt("update-index", "-q", "--refresh")
