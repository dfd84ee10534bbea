"""Where files go that no commit can hold, when their worktree is removed. Only `prune` empties it."""

import os
import shutil
import time
from pathlib import Path

from orca_machine.files import deleting, globbing, no_links
from orca_proto.names import check_name, shown
from orca_proto.v1.code_pb2 import TrashEntry
from orca_relay.worktrees import folders
from orca_relay.worktrees.losses import Losses
from orca_relay.worktrees.records import Worktree


class Trash:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def place_for(self, worktree: Worktree) -> Path:
        return self._folder / f"{worktree.name[:50]}-{worktree.id[:8]}"

    def take(self, worktree: Worktree, git_folder: Path, left: Losses) -> Path:
        """Safe to repeat: each step is a rename."""
        place = self.place_for(worktree)
        # Sorted, so that a folder goes before anything in it.
        paths = sorted(path for names in left.names.values() for path in names)
        inside = (path for path in paths if no_links.is_plain(worktree.path, (worktree.path / path).parent))
        moves = [
            (worktree.path / path, place / "files" / path) for path in inside if ".." not in Path(path).parts
        ]
        for source, target in [*moves, (git_folder / "modules", place / "modules")]:
            if os.path.lexists(source) and no_links.is_plain(self._folder, target.parent):
                source.rename(_free(target))
        return place

    def take_git_folder(self, worktree: Worktree, git_folder: Path) -> Path:
        """A copy, since the folder itself is the proof that the worktree is ours."""
        return shutil.copytree(
            git_folder, _free(self.place_for(worktree) / "git"), symlinks=True, ignore=_special
        )

    def entries(self) -> list[TrashEntry]:
        return [
            TrashEntry(
                name=place.name,
                path=shown(bytes(place)),
                size=folders.measure(place)[0],
                idle_seconds=time.time() - place.stat().st_mtime,
            )
            for place in sorted(globbing.glob(self._folder, "*"))
            if place.is_dir() and not place.is_symlink()
        ]

    def empty(self, name: str) -> None:
        if not (place := self._folder / check_name(name, "folder in the trash")).is_symlink():
            deleting.delete(place)


def _special(folder: str, names: list[str]) -> list[str]:
    """Pipes and sockets, which cannot be copied."""
    return [name for name in names if Path(folder, name).is_fifo() or Path(folder, name).is_socket()]


def _free(target: Path) -> Path:
    while os.path.lexists(target):
        target = target.with_name(f"{target.name}~")
    target.parent.mkdir(parents=True, exist_ok=True)
    return target
