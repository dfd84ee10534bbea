"""Receipts: the lists of a worktree's commits that the user or the controller has confirmed having.

A client sends a new receipt before each call that relies on one, so it describes the caller's repository as
it is at that time. The controller's receipt is kept apart, and counts only for its own task or move.
"""

from pathlib import Path

from google.protobuf.message import DecodeError

from orca_machine.files import atomic, no_links
from orca_machine.git.run import Git
from orca_proto.v1.code_pb2 import Stored
from orca_relay.worktrees import folders
from orca_relay.worktrees.records import Worktree

_FROM_USER = "orca-receipt"
_FROM_CONTROLLER = "orca-handed-over"


def write(folder: Path, receipt: Stored) -> None:
    """`folder` is the worktree's git folder."""
    name = _FROM_CONTROLLER if receipt.handed_over else _FROM_USER
    atomic.write(folder / name, receipt.SerializeToString())


def read(folder: Path, name: str = _FROM_USER) -> Stored:
    try:
        return Stored.FromString(no_links.read(folder, folder / name))
    except DecodeError:  # with no receipt, nothing is deleted
        return Stored()


def of_handover(bare: Git, worktree: Worktree) -> Stored:
    folder = folders.git_folder(bare, worktree)
    return read(folder, _FROM_CONTROLLER) if folder else Stored()
