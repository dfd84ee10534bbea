"""Receipts: the lists of a worktree's commits that the user or the controller has confirmed having.

A client sends a new receipt before each call that relies on one, so it describes the caller's repository as
it is at that time. The controller's receipt is kept apart, and counts only for its own task or move.
"""

from pathlib import Path

from orca_machine.files import atomic
from orca_machine.git.run import Git
from orca_proto.v1.code_pb2 import Stored
from orca_relay.worktrees import folders
from orca_relay.worktrees.records import Worktree


def _file(folder: Path, *, handed_over: bool) -> Path:
    return folder / ("orca-handed-over" if handed_over else "orca-receipt")


def write(folder: Path, receipt: Stored) -> None:
    """`folder` is the worktree's git folder."""
    atomic.write(_file(folder, handed_over=receipt.handed_over), receipt.SerializeToString())


def read(folder: Path) -> Stored:
    return _read(_file(folder, handed_over=False))


def of_handover(bare: Git, worktree: Worktree) -> Stored:
    folder = folders.git_folder(bare, worktree)
    return _read(_file(folder, handed_over=True)) if folder else Stored()


def _read(file: Path) -> Stored:
    return Stored.FromString(file.read_bytes() if file.exists() else b"")
