"""Each machine has its own folder under a relay's root, since machines may share a home folder.

Earlier versions gave every Mac one name, and so one folder. Running jobs and worktrees hold its path, so
it stays where it is: the first Mac to serve from it keeps it, and any other gets a folder of its own.
"""

import contextlib
import hashlib
import os
import sys
from pathlib import Path

from orca_machine import processes

_OWNER = "owner"


def _folder(root: Path, name: str) -> Path:
    return root / f"machine-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def name_under(root: Path) -> str:
    """What this machine is called in the ids and the folders that belong to `root`."""
    own, shared = processes.machine(), _folder(root, processes.ANY_MAC)
    if sys.platform == "darwin" and shared.exists():
        owner = shared / _OWNER
        if not owner.is_symlink() or os.readlink(owner) == own:
            return processes.ANY_MAC
    return own


def folder_under(root: Path) -> Path:
    return _folder(root, name_under(root))


def keep(folder: Path) -> None:
    """Claims the folder that all Macs once shared. The caller holds the folder's lock."""
    if folder == _folder(folder.parent, processes.ANY_MAC):
        with contextlib.suppress(OSError):  # it is kept already, or the disk is full
            (folder / _OWNER).symlink_to(processes.machine())
