"""Untracked files that a check left, such as caches. Each counts as ignored until edited or added."""

import asyncio
import contextlib
import json
import os
import time
from collections.abc import Iterable
from pathlib import Path

from orca_machine.files import atomic
from orca_machine.git.run import Git

_FILE = "orca-byproducts"
# While a check runs: when it began, and the untracked files that were there before it.
_BEFORE_FILE = "orca-before-check"


async def untracked(tree: Git) -> set[str]:
    listed = await tree.entries("ls-files", "--others", "--exclude-standard")
    return {path for path in listed if not path.endswith("/")}


def _times(tree: Git, paths: Iterable[str]) -> dict[str, int]:
    times = {}
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            times[path] = os.lstat(tree.folder / path).st_mtime_ns
    return times


async def current(tree: Git) -> list[str]:
    try:
        noted = dict(json.loads(tree.read(await tree.own_folder() / _FILE)))
    except (ValueError, TypeError):  # there is none, or the job has written it
        return []
    times = _times(tree, noted.keys() & await untracked(tree))
    return [path for path, changed_at in times.items() if changed_at == noted[path]]


async def begin(tree: Git, *, is_quiet: bool) -> None:
    """Unless nothing else is writing there, no file will count as the check's."""
    file = await tree.own_folder() / _BEFORE_FILE
    if is_quiet:
        before = await untracked(tree) - set(await current(tree))
        await _write(file, [time.time(), sorted(before)])
    else:
        file.unlink(missing_ok=True)


async def end(tree: Git, last_work: float) -> None:
    """`last_work` is when a job last began to work there. If that was during the check, nothing is noted."""
    folder = await tree.own_folder()
    with contextlib.suppress(ValueError, TypeError):  # there is none, or the job has written it
        began, before = json.loads(tree.read(folder / _BEFORE_FILE))
        if last_work < began:
            await _write(folder / _FILE, _times(tree, await untracked(tree) - set(before)))
        (folder / _BEFORE_FILE).unlink()


async def _write(file: Path, content: object) -> None:
    await asyncio.to_thread(atomic.write, file, json.dumps(content).encode(), flush=True)
