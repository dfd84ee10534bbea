"""A worktree's folders on disk: proving that they are ours, measuring them and deleting them."""

import contextlib
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from orca_machine.files import no_links
from orca_machine.git.run import Git, pointer
from orca_relay.worktrees import sandboxed_git
from orca_relay.worktrees.records import Worktree

_READY = "orca-ready"


def git_folder(bare: Git, worktree: Worktree) -> Path | None:
    """The worktree's git folder. Version 0.1 made linked worktrees, which have theirs inside `bare`."""
    if worktree.git_folder.exists():
        return worktree.git_folder
    for lock in (bare.folder / "worktrees").glob("*/locked"):
        if lock.read_bytes() == f"orca-fleet {worktree.id}".encode():
            return lock.parent
    linked = (bare.folder / "worktrees").glob("*/gitdir")
    return next((file.parent for file in linked if pointer(file) == worktree.path / ".git"), None)


def _leads_to(path: Path, folder: Path | None) -> bool:
    target = pointer(path / ".git")
    return bool(folder and target and target.resolve() == folder.resolve())


def is_ours(bare: Git, worktree: Worktree) -> bool:
    """Whether the worktree's `.git` file leads to the git folder that we made for it."""
    if worktree.sandbox:  # its job cannot replace the folder, and our git does not read that file
        return worktree.path.is_dir() and not worktree.path.is_symlink()
    return not worktree.path.is_symlink() and _leads_to(worktree.path, git_folder(bare, worktree))


def move(bare: Git, worktree: Worktree, source: Path) -> None:
    """Moves the worktree's files from `source` to its path, if `source` is where they still are."""
    sandbox = worktree.sandbox
    folder = sandboxed_git.view_of(sandbox) if sandbox else git_folder(bare, worktree)
    if folder and _leads_to(source, folder) and not os.path.lexists(worktree.path):
        if (folder / "gitdir").exists():
            (folder / "gitdir").write_bytes(bytes(worktree.path / ".git") + b"\n")
        source.rename(worktree.path)


def mark_ready(folder: Path) -> None:
    """Records a time, by the file system's coarse clock, that is later than that of every file so far."""
    marker = folder / _READY
    no_links.write(folder, marker, b"")
    first = marker.lstat().st_mtime_ns
    while marker.lstat().st_mtime_ns == first:
        time.sleep(0.001)
        os.utime(marker, follow_symlinks=False)


def ready_at(folder: Path) -> int:
    return (folder / _READY).stat().st_mtime_ns if (folder / _READY).exists() else 0


def walk(top: str | Path) -> Iterator[tuple[str, os.stat_result]]:
    """Every file and link under `top`, or `top` itself. No link is followed."""
    pending = [str(top)]
    while pending:
        path = pending.pop()
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            facts = os.lstat(path)
            if stat.S_ISDIR(facts.st_mode) and os.access(path, os.R_OK | os.X_OK):
                pending += (f"{path}/{name}" for name in os.listdir(path))
            else:
                yield path, facts


def is_newer(facts: os.stat_result, since: int) -> bool:
    # Package managers link files from a cache, and each further link changes the ctime of all.
    return (facts.st_mtime_ns if facts.st_nlink > 1 else facts.st_ctime_ns) >= since


def measure(top: Path) -> tuple[int, float]:
    """The bytes that it takes on disk, and when a file in it last changed."""
    size, newest = 0, 0.0
    for _, facts in walk(top):
        size, newest = size + 512 * facts.st_blocks, max(newest, facts.st_mtime)
    return size, newest
