"""The layout of the panes, kept for the next `top`."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from orca_fleet.top.panes.board import Board
from orca_fleet.top.panes.pane import Pane
from orca_fleet.top.panes.splits import Split, Tree
from orca_machine.files import atomic


class _Pane(msgspec.Struct, tag="pane"):
    job: str
    name: str
    current: bool


class _Split(msgspec.Struct, tag="split"):
    beside: bool
    share: float
    first: "_Split | _Pane"
    second: "_Split | _Pane"


class _Layout(msgspec.Struct):
    tree: _Split | _Pane | None
    zoomed: bool


class SavedLayout:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._stored: _Layout | None = None

    def restore(self, board: Board, reopen: Callable[[str, str], Pane | None]) -> None:
        """`reopen` is given a job's id and name, and makes no pane for one that has gone.

        Raises OSError or msgspec.DecodeError.
        """

        def build(part: _Split | _Pane) -> Tree | None:
            if isinstance(part, _Split):
                first, second = build(part.first), build(part.second)
                return Split(part.beside, first, second, part.share) if first and second else first or second
            pane = reopen(part.job, part.name)
            if pane and (part.current or not board.current):
                board.current = pane
            return pane

        try:
            layout = msgspec.json.decode(self._file.read_bytes(), type=_Layout)
            board.tree = build(layout.tree) if layout.tree else None
            board.zoomed = layout.zoomed and bool(board.tree)
        except FileNotFoundError:
            pass
        finally:
            self._stored = _described(board)

    def save(self, board: Board) -> None:
        """Only a change is written, so a `top` that merely looks leaves another's layout. Raises OSError."""
        layout = _described(board)
        if self._stored and layout != self._stored:
            self._stored = layout
            atomic.write(self._file, msgspec.json.encode(layout), mode=0o600)


def _described(board: Board) -> _Layout:
    def describe(part: Tree) -> _Split | _Pane:
        if isinstance(part, Split):
            return _Split(part.beside, part.share, describe(part.first), describe(part.second))
        return _Pane(part.job_id, part.name, part is board.current)

    return _Layout(describe(board.tree) if board.tree else None, board.zoomed)
