"""The panes' place on Textual's screen. Textual draws the titles and the lines, and we draw the rows."""

from collections.abc import Callable

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from orca_fleet.top.panes import rows, splits, titles
from orca_fleet.top.panes.board import Board
from orca_fleet.top.panes.pane import Pane
from orca_fleet.top.panes.screen import key_modes
from orca_machine.screens import cells
from orca_proto import modes

_EDGE = Strip([Segment("\u2502", Style(color="bright_black"))], 1)
# For the lists and the dialogs: Escape, and Enter with Shift or Ctrl, can be told from other keys.
_OUR_KEY_MODES = key_modes(kitty=1)


class PaneArea(Widget, can_focus=False):
    ALLOW_SELECT = False

    def __init__(self, board: Board, show: Callable[[bytes], None]) -> None:
        """`show` writes to the user's terminal."""
        super().__init__(id="panes")
        self._board, self._show = board, show
        # What we have last written in each row of each pane, unless Textual has drawn there since.
        self._written: dict[tuple[Pane, int], str] = {}
        self._titles: dict[Pane, object] = {}
        self._covers: list[Region] = []
        self._key_modes, self._shape = b"", 0
        # Set while the person reads a pane's scrollback, whose keys are ours.
        self.keeps_keys = False

    def rearrange(self, *, shown: bool) -> None:
        """Panes that were hidden get their room when Textual first draws the area."""
        self.display = shown
        self._board.arrange(self._board.room if shown else Region())
        self._written, self._titles = {}, {}
        self.refresh()
        self._show(self._cursor_and_keys())

    def painted(self, pane: Pane) -> None:
        if pane in self._board.placed:
            self.retitle(pane)
            body = self._rows(pane)
            if body or pane is self._board.typed_in:
                self._show(modes.BEGIN_UPDATE + body + self._cursor_and_keys() + modes.END_UPDATE)

    def retitle(self, pane: Pane) -> None:
        if (region := self._board.placed.get(pane)) and titles.facts(pane) != self._titles.get(pane):
            self._refresh_row(region, region.y)

    def overlay(self, *, anew: bool) -> bytes:
        """What follows Textual's output: the rows that it has drawn over, the cursor, and the keys' modes.

        With `anew`, the terminal has forgotten what it was told before.
        """
        if anew:
            self._written, self._key_modes, self._shape = {}, b"", 0
        if self._board.placed:
            self._find_covers()
        return b"".join(map(self._rows, self._board.placed)) + self._cursor_and_keys()

    def render_lines(self, crop: Region) -> list[Strip]:
        """Textual's own would keep lines that we have written over since."""
        if self.display and self.region != self._board.room:
            self._board.arrange(self.region)
            self._written = {}
        self._find_covers()
        return [
            self._line(self.region.y + y).crop_extend(crop.x, crop.right, None).apply_style(self.rich_style)
            for y in crop.line_range
        ]

    def _line(self, y: int) -> Strip:
        board = self._board
        if not board.placed:
            too_small = f"A pane needs {splits.LEAST_COLUMNS}x{splits.LEAST_ROWS}"
            return Strip([Segment(too_small if y == self.region.y else "")])
        parts = [
            (edge.x, _EDGE)
            for split, room in board.edges.items()
            if split.beside and y in (edge := split.edge(room)).line_range
        ]
        for pane, region in board.placed.items():
            if y in region.line_range:
                strip = Strip(self._text(pane, region, y).render(self.app.console))
                parts.append((region.x, strip.adjust_cell_length(region.width)))
        return Strip.join(strip for _, strip in sorted(parts, key=lambda part: part[0]))

    def _text(self, pane: Pane, region: Region, y: int) -> Text:
        if y == region.y:
            self._titles[pane] = titles.facts(pane)
            return titles.title(pane, region.width, is_current=pane is self._board.current)
        row = pane.picture.row(y)
        if self._is_covered(region, y):
            self._written[pane, y] = row
            return Text.from_ansi(rows.only_pens(row), end="")
        self._written.pop((pane, y), None)
        return Text(rows.plain(row), end="")  # `overlay` writes over it in the same frame

    def _rows(self, pane: Pane) -> bytes:
        if not self._is_in_front:
            return b""
        region, parts = pane.picture.region, []
        for y in region.line_range:
            row = pane.picture.row(y)
            if self._written.get((pane, y)) == row:
                continue
            if self._is_covered(region, y):
                self._refresh_row(region, y)
                continue
            self._written[pane, y] = row
            parts += [cells.move(region.x, y), b"\x1b[%dX" % region.width, row.encode(errors="replace")]
        return b"\x1b7\x1b[?25l\x1b[0m" + b"".join(parts) + b"\x1b8" if parts else b""

    def _cursor_and_keys(self) -> bytes:
        pane = self._board.typed_in if self._is_in_front and not self.keeps_keys else None
        wanted = pane.screen.key_modes() if pane else _OUR_KEY_MODES
        output, self._key_modes = b"" if wanted == self._key_modes else wanted, wanted
        cursor = pane and pane.picture.cursor
        if not cursor:
            return output + b"\x1b[?25l"
        if cursor.shape != self._shape:
            output, self._shape = output + b"\x1b[%d q" % cursor.shape, cursor.shape
        return output + cells.move(cursor.x, cursor.y) + (b"\x1b[?25h" if cursor.visible else b"\x1b[?25l")

    @property
    def _is_in_front(self) -> bool:
        return len(self.app.screen_stack) == 1

    def _is_covered(self, region: Region, y: int) -> bool:
        if not self._is_in_front:
            return True
        return any(cover.overlaps(Region(region.x, y, region.width, 1)) for cover in self._covers)

    def _find_covers(self) -> None:
        self._covers = [widget.region for widget in self.screen.query("Toast, _Cover") if widget.display]

    def _refresh_row(self, region: Region, y: int) -> None:
        self.refresh(Region(region.x, y, region.width, 1).translate(-self._board.room.offset))
