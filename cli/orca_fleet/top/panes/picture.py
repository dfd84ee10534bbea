"""The part of a pane's screen that is in view, and when it is painted.

An agent's terminal has a least size, so it may be larger than its pane. The view then follows the cursor.
"""

import asyncio
import time
from collections.abc import Callable, Iterator

from textual.geometry import Offset, Region

from orca_fleet.top.panes import rows
from orca_fleet.top.panes.history import History
from orca_fleet.top.panes.screen import PaneScreen

# Painting gives way to the rest of the loop this often, so that a busy pane holds up no other pane's echo.
_SLICE_SECONDS = 0.0003
# After a frame, a pane rests for so many times as long as the frame took. A key's echo is a small frame.
_REST = 4
# Panes that do not have the keys are painted at most this often.
_BACKGROUND_SECONDS = 1 / 30
# A job that has begun a frame gets this long to finish it.
_UPDATE_SECONDS = 0.15


class Picture:
    def __init__(self, screen: PaneScreen, painted: Callable[[], None]) -> None:
        self._screen, self._painted = screen, painted
        self._painter = rows.RowPainter(screen.terminal)
        self.history = History(screen.terminal)
        # Where it is on the user's terminal. Empty while it is hidden.
        self.region = Region()
        self.has_keys = False
        # The screen's column and row at the top left of the region.
        self.left = self.top = 0
        self._follows_cursor = True
        self._rows: dict[int, str] = {}
        self._cursor: rows.Cursor | None = None
        self._everything = True
        self._is_stale = False
        self._next: asyncio.Handle | None = None
        self._held: asyncio.TimerHandle | None = None
        self._rested_at = self._spent = 0.0

    @property
    def is_cut(self) -> bool:
        return bool(self._screen.terminal.size != tuple(self.region.size))

    @property
    def cursor(self) -> rows.Cursor | None:
        """On the user's terminal, if it is in view."""
        if not self._cursor:
            return None
        x, y = self.region.x + self._cursor.x - self.left, self.region.y + self._cursor.y - self.top
        return self._cursor._replace(x=x, y=y) if self.region.contains(x, y) else None

    def row(self, y: int) -> str:
        """What belongs in that row of the user's terminal."""
        return self._rows.get(y - self.region.y + self.top, "")

    def point(self, x: int, y: int) -> tuple[int, int]:
        """The screen's cell at a place on the user's terminal, or the nearest one."""
        x, y = self.region.size.clamp_offset(Offset(x, y) - self.region.offset)
        return x + self.left, y + self.top

    def place(self, region: Region) -> None:
        self.close()
        self.region, self._rows, self._cursor, self.left, self.top = region, {}, None, 0, 0
        self._follows_cursor = self._everything = True
        if region:
            self._begin()

    def close(self) -> None:
        for waiting in (self._next, self._held):
            if waiting:
                waiting.cancel()
        self._next = self._held = None
        self.region = Region()

    def changed(self) -> None:
        if not self.region:
            return
        if not self._screen.is_updating:
            self._ask()
        elif not self._held:
            self._held = asyncio.get_running_loop().call_later(_UPDATE_SECONDS, self._ask)

    def scroll(self, down: int, across: int = 0) -> None:
        """First over what the pane cuts off, and then through the rows above the screen."""
        columns, height = self._screen.terminal.size
        lowest = height - self.region.height
        if down > 0:
            back = min(down, self.history.rows_back)
            self.history.scroll(back)
            self.top = min(self.top + down - back, lowest)
        else:
            self.history.scroll(min(0, down + self.top))
            self.top = max(0, self.top + down)
        self.left = max(0, min(self.left + across, columns - self.region.width))
        self._follows_cursor = down > 0 and self.top == lowest and not self.history.rows_back
        self.repaint()

    def reveal(self, row: int) -> None:
        """Scrolls to a row of the history."""
        first = self.history.top + self.top
        if row < first:
            self.scroll(row - first)
        elif row >= first + self.region.height:
            self.scroll(row - first - self.region.height + 1)
        self._follows_cursor = False
        self.repaint()

    def back_to_end(self) -> None:
        if not self._follows_cursor or self.history.selection:
            self.history.unselect()
            self.history.scroll(self.history.count)
            self._follows_cursor = True
            self.repaint()

    def repaint(self) -> None:
        self._everything = True
        if self.region:
            self._ask()

    def _ask(self) -> None:
        if self._held:
            self._held.cancel()
            self._held = None
        self._is_stale = True
        if self._next:
            return
        loop, wait = asyncio.get_running_loop(), self._rested_at - time.perf_counter()
        self._next = loop.call_later(wait, self._when_rested) if wait > 0 else loop.call_soon(self._begin)

    def _when_rested(self) -> None:
        self._next = None
        if self._screen.is_updating and self._spent:  # it is half-way through its next frame
            self._spent = 0.0
            self.changed()
        else:
            self._begin()

    def _begin(self) -> None:
        began, self._spent, self._is_stale = time.perf_counter(), 0.0, False
        cursor = self._painter.update()
        if cursor and self._follows_cursor:
            self._follow_across(cursor)
        columns = rows.Columns(self.left, self.region.width, self.region.x)
        changes, self._everything = self._painter.rows(columns, everything=self._everything), False
        self._go_on(changes, {}, cursor, began)

    def _go_on(
        self,
        changes: Iterator[tuple[int, str]],
        done: dict[int, str],
        cursor: rows.Cursor | None,
        began: float | None = None,
    ) -> None:
        began = began or time.perf_counter()
        for y, row in changes:
            done[y] = row
            if not self.has_keys and (spent := time.perf_counter() - began) > _SLICE_SECONDS:
                self._spent += spent
                self._next = asyncio.get_running_loop().call_soon(self._go_on, changes, done, cursor)
                return
        self._rows.update(done)
        self._cursor = cursor
        if self._follows_cursor:
            self._follow_down(cursor)
        self._painted()
        now, self._next = time.perf_counter(), None
        self._spent += now - began
        self._rested_at = now + max(_REST * self._spent, 0 if self.has_keys else _BACKGROUND_SECONDS)
        if self._is_stale:
            self._ask()

    def _follow_across(self, cursor: rows.Cursor) -> None:
        left = 0
        if self.has_keys and cursor.x >= self.region.width:
            step = max(1, self.region.width // 2)
            left = min((cursor.x // step - 1) * step, self._screen.terminal.size[0] - self.region.width)
            left = max(left, cursor.x - self.region.width + 1)
        self._everything |= left != self.left
        self.left = left

    def _follow_down(self, cursor: rows.Cursor | None) -> None:
        if self._screen.terminal.size[1] <= self.region.height:
            return
        last = max((y for y, row in self._rows.items() if rows.plain(row).strip()), default=0)
        self.top = max(0, last + 1 - self.region.height)
        if cursor and cursor.visible:
            self.top = max(cursor.y + 1 - self.region.height, min(self.top, cursor.y))
