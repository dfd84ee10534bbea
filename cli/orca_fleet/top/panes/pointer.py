"""What the mouse does among the panes."""

import time
from collections.abc import Callable
from typing import Protocol

from orca_fleet.top.panes import titles
from orca_fleet.top.panes.board import Board
from orca_fleet.top.panes.pane import Pane
from orca_fleet.top.panes.splits import Split
from orca_fleet.top.panes.tokens import Mouse

_WHEEL_ROWS = 3
_DOUBLE_CLICK_SECONDS = 0.5


class Commands(Protocol):
    def type_in(self, pane: Pane) -> None: ...

    def close_pane(self, pane: Pane) -> None: ...

    def zoom_pane(self) -> None: ...

    def arrange(self) -> None: ...

    def copy(self, text: str) -> None: ...


class Pointer:
    def __init__(self, board: Board, commands: Commands) -> None:
        self._board, self._commands = board, commands
        # What gets the events until the button is let go.
        self._drag: Callable[[Mouse], None] | None = None
        self._last_click = (0, 0, 0.0)
        self._clicks = 0

    def take(self, mouse: Mouse) -> bool:
        """Says whether the event was among the panes."""
        if (drag := self._drag) and (mouse.released or (mouse.moved and mouse.button != 3)):
            if mouse.released:
                self._drag = None
            drag(mouse)
            return True
        if not self._board.room.contains(mouse.x, mouse.y):
            return False
        pane = self._board.at(mouse.x, mouse.y)
        if mouse.pressed:
            self._count_click(mouse)
            self._drag = self._press(pane, mouse)
        elif pane and mouse.wheel:
            self._turn_wheel(pane, mouse)
        elif pane and pane.picture.has_keys and pane.picture.region.contains(mouse.x, mouse.y):
            _forward(pane, mouse)
        return True

    def _count_click(self, mouse: Mouse) -> None:
        x, y, then = self._last_click
        now = time.monotonic()
        again = (x, y) == (mouse.x, mouse.y) and now - then < _DOUBLE_CLICK_SECONDS
        self._clicks, self._last_click = self._clicks % 3 + 1 if again else 1, (mouse.x, mouse.y, now)

    def _press(self, pane: Pane | None, mouse: Mouse) -> Callable[[Mouse], None] | None:
        if pane and pane.picture.region.contains(mouse.x, mouse.y):
            return self._press_inside(pane, mouse)
        if mouse.button:
            return None
        if pane and mouse.x >= self._board.placed[pane].right - len(titles.CLOSE):
            self._commands.close_pane(pane)
            return None
        if pane:
            self._commands.type_in(pane)
            if self._clicks == 2:
                self._commands.zoom_pane()
                return None
        for split, room in reversed(self._board.edges.items()):
            if split.edge(room).contains(mouse.x, mouse.y):
                return lambda later: self._move_edge(split, later)
        return None

    def _press_inside(self, pane: Pane, mouse: Mouse) -> Callable[[Mouse], None] | None:
        had_keys = pane.picture.has_keys
        self._commands.type_in(pane)
        if _is_for_the_job(pane, mouse):
            if not had_keys:  # a click that only chooses the pane must not press a button of the job's
                return None
            _forward(pane, mouse)
            return lambda later: _forward(pane, later)
        if mouse.button:
            return None
        picture, start = pane.picture, _in_history(pane, mouse)
        picture.history.unselect()
        if self._clicks > 1:
            (picture.history.select_word if self._clicks == 2 else picture.history.select_line)(*start)
        picture.repaint()
        return lambda later: self._select(pane, start, later)

    def _select(self, pane: Pane, start: tuple[int, int], mouse: Mouse) -> None:
        picture = pane.picture
        if mouse.released:
            if text := picture.history.selected_text():
                self._commands.copy(text)
        elif picture.region:
            if beyond := min(0, mouse.y - picture.region.y) or max(0, mouse.y + 1 - picture.region.bottom):
                picture.scroll(beyond)
            # The emulator moves a selection along with its text.
            selection = picture.history.selection
            picture.history.select(selection[0] if selection else start, _in_history(pane, mouse))
            picture.repaint()

    def _move_edge(self, split: Split, mouse: Mouse) -> None:
        if mouse.moved and (room := self._board.edges.get(split)):
            split.move_edge(room, mouse.x, mouse.y)
            self._commands.arrange()

    @staticmethod
    def _turn_wheel(pane: Pane, mouse: Mouse) -> None:
        rows = _WHEEL_ROWS if mouse.button % 2 else -_WHEEL_ROWS
        if mouse.button >= 2 and pane.picture.is_cut:
            pane.picture.scroll(0, across=rows)
        elif _is_for_the_job(pane, mouse):
            _forward(pane, mouse)
        elif mouse.button >= 2:
            return
        elif pane.screen.is_alternate and not mouse.with_shift_or_alt and not pane.ended:
            pane.reply(pane.screen.arrow(up=rows < 0) * _WHEEL_ROWS)  # as terminals do, for `less`
        else:
            pane.picture.scroll(rows)


def _is_for_the_job(pane: Pane, mouse: Mouse) -> bool:
    return pane.screen.wants_mouse and not mouse.with_shift_or_alt and not pane.picture.history.rows_back


def _forward(pane: Pane, mouse: Mouse) -> None:
    x, y = pane.picture.point(mouse.x, mouse.y)
    pane.reply(pane.screen.mouse_report(mouse._replace(x=x, y=y)))


def _in_history(pane: Pane, mouse: Mouse) -> tuple[int, int]:
    x, y = pane.picture.point(mouse.x, mouse.y)
    return x, pane.picture.history.top + y
