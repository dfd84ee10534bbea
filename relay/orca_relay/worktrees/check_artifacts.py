"""Untracked files that a check left, such as caches. Each counts as ignored until edited or added."""

import contextlib
import json
import os
from collections.abc import Iterable

from orca_machine.files import atomic
from orca_machine.git.run import Git

_FILE = "orca-byproducts"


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
    if not (file := await tree.own_folder() / _FILE).exists():
        return []
    noted = json.loads(file.read_text())
    times = _times(tree, noted.keys() & await untracked(tree))
    return [path for path, time in times.items() if time == noted[path]]


async def note(tree: Git, paths: Iterable[str]) -> None:
    """Replaces the earlier list."""
    atomic.write(await tree.own_folder() / _FILE, json.dumps(_times(tree, paths)).encode())
