"""Where `merge --clean` puts what a pull cannot carry. Only `prune` empties it."""

import os
import time
from pathlib import Path

from orca_machine.git import Git, failure
from orca_proto.names import check_name, shown
from orca_proto.v1.code_pb2 import TrashEntry
from orca_relay.worktrees import folders
from orca_relay.worktrees.records import Worktree
from orca_relay.worktrees.safety import Findings, Kind

_PATHS = (Kind.IGNORED, Kind.REPOSITORIES, Kind.SUBMODULE_COMMITS, Kind.SUBMODULE_CHANGES)


class Trash:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    async def take(self, worktree: Worktree, tree: Git, admin: Path, found: Findings) -> Path:
        """Safe to repeat: each step is a rename, or writes a file anew."""
        place = self._folder / f"{worktree.name[:50]}-{worktree.id[:8]}"
        place.mkdir(parents=True, exist_ok=True)
        if Kind.STAGED in found.losses:
            await _patch(tree, place / "staged.patch", "diff-index", "--cached", "HEAD")
        for stash in (name.partition(" ")[0] for name in found.losses.get(Kind.STASHES, ())):
            await _patch(tree, place / f"stash-{stash}.patch", "diff-tree", f"{stash}^", stash)
            if await tree.commit_of(f"{stash}^3"):
                await _patch(
                    tree, place / f"stash-{stash}-untracked.patch", "diff-tree", "--root", f"{stash}^3"
                )
        # Sorted, so that a folder goes before anything in it.
        paths = sorted(path for kind in _PATHS for path in found.losses.get(kind, ()))
        moves = [(worktree.path / path, place / "files" / path) for path in paths]
        for source, target in [*moves, (admin / "modules", place / "modules")]:
            if os.path.lexists(source):
                free = target
                while os.path.lexists(free):
                    free = free.with_name(f"{free.name}~")
                free.parent.mkdir(parents=True, exist_ok=True)
                source.rename(free)
        return place

    def entries(self) -> list[TrashEntry]:
        return [
            TrashEntry(
                name=place.name,
                path=shown(bytes(place)),
                size=folders.measure(place)[0],
                idle_seconds=time.time() - place.stat().st_mtime,
            )
            for place in sorted(self._folder.glob("*"))
            if place.is_dir() and not place.is_symlink()
        ]

    def empty(self, name: str) -> None:
        if not (place := self._folder / check_name(name, "folder in the trash")).is_symlink():
            folders.delete(place)


async def _patch(tree: Git, file: Path, verb: str, *arguments: str) -> None:
    finished = await tree.attempt(verb, "--patch", "--binary", *arguments)
    if finished.status:
        raise failure(verb, finished)
    file.write_bytes(finished.output)
