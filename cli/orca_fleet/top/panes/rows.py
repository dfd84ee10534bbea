"""A pane's rows as text for the user's terminal. Of a job's output, only text, styles and links get out."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from pyghostty import ffi, lib
from pyghostty.core import init_sized

from orca_machine.screens import cells
from orca_machine.screens.terminal import Terminal

_PEN = re.compile(r"\x1b\[[\d;:]*m")
_SEQUENCE = re.compile(r"\x1b\[[\d;:]*[mG]|\x1b\]8;;[^\x1b]*\x1b\\")
_NOT_A_PEN = re.compile(r"\x1b\[\d*G|\x1b\]8;;[^\x1b]*\x1b\\")
# A cell can hold these, though a terminal that is sent one would act on it.
_CONTROLS = re.compile("[\x7f-\x9f]")
# Terminals ignore longer links.
_LINK_BYTES = 2083
_LINK = re.compile(rb"[!-~]+")
_SHAPES = {
    lib.GHOSTTY_RENDER_STATE_CURSOR_VISUAL_STYLE_UNDERLINE: 4,
    lib.GHOSTTY_RENDER_STATE_CURSOR_VISUAL_STYLE_BAR: 6,
}


def plain(row: str) -> str:
    return _SEQUENCE.sub("", row)


def only_pens(row: str) -> str:
    return _NOT_A_PEN.sub("", row)


class Cursor(NamedTuple):
    x: int
    y: int
    visible: bool
    # For DECSCUSR. 0 is the user's own choice.
    shape: int


class Columns(NamedTuple):
    """The part of each row that is shown."""

    first: int
    width: int
    # The column of the user's terminal in which that part begins, from 0.
    origin: int


class RowPainter:
    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._state = cells.owned("GhosttyRenderState", "render_state")
        self._iterator = cells.owned("GhosttyRenderStateRowIterator", "render_state_row_iterator")
        self._selection = init_sized("GhosttyRenderStateRowSelection")
        self._dirty = ffi.new("bool*")

    def update(self) -> Cursor | None:
        """Copies the terminal's rows, which `rows` then paints. Gives the cursor, if it is in view."""
        if lib.ghostty_render_state_update(self._state[0], self._terminal.handle):
            raise MemoryError
        cursor = init_sized("GhosttyRenderStateCursor")
        lib.ghostty_render_state_get(self._state[0], lib.GHOSTTY_RENDER_STATE_DATA_CURSOR, cursor)
        if not cursor.viewport_has_value:
            return None
        shape = _SHAPES[cursor.visual_style] - cursor.blinking if cursor.visual_style in _SHAPES else 0
        return Cursor(cursor.viewport_x, cursor.viewport_y, cursor.visible, shape)

    def rows(self, columns: Columns, *, everything: bool) -> Iterator[tuple[int, str]]:
        """The rows that have changed since this last ran to its end, each with its number."""
        state, iterator = self._state[0], self._iterator[0]
        dirty = ffi.new("GhosttyRenderStateDirty*")
        lib.ghostty_render_state_get(state, lib.GHOSTTY_RENDER_STATE_DATA_DIRTY, dirty)
        everything |= dirty[0] == lib.GHOSTTY_RENDER_STATE_DIRTY_FULL
        lib.ghostty_render_state_get(state, lib.GHOSTTY_RENDER_STATE_DATA_ROW_ITERATOR, self._iterator)
        reader = cells.RowReader(iterator, columns.first + columns.width)
        y = 0
        while lib.ghostty_render_state_row_iterator_next(iterator):
            lib.ghostty_render_state_row_get(iterator, lib.GHOSTTY_RENDER_STATE_ROW_DATA_DIRTY, self._dirty)
            if everything or self._dirty[0]:
                yield y, _CONTROLS.sub("\ufffd", self._row(reader, y, columns))
            y += 1
        lib.ghostty_render_state_clean(state)

    def _row(self, reader: cells.RowReader, y: int, columns: Columns) -> str:
        row, first, end = reader.load(), columns.first, columns.first + columns.width
        selected = self._selected(end)
        row += [0] * (selected.stop - len(row))
        # Half of a wide character at either edge is left blank.
        if len(row) > first and cells.is_tail(row[first]):
            row[first] = 0
        if row and cells.is_wide(row[-1]):
            row[-1] = 0
        has_links = reader.has("HYPERLINK")
        if not selected and not has_links:
            return self._piece(reader, row, range(first, len(row)), columns)

        def kind(x: int) -> tuple[bool, str]:
            x -= cells.is_tail(row[x])
            return x in selected, self._link(x, y) if has_links and cells.is_link(row[x]) else ""

        parts = []
        for (is_selected, link), group in itertools.groupby(range(first, len(row)), kind):
            run = list(group)
            text = self._piece(reader, row, range(run[0], run[-1] + 1), columns)
            if is_selected:
                text = f"\x1b[7m{_PEN.sub('', text)}\x1b[0m"
            parts.append(f"\x1b]8;;{link}\x1b\\{text}\x1b]8;;\x1b\\" if link else text)
        return "".join(parts)

    @staticmethod
    def _piece(reader: cells.RowReader, row: list[int], span: range, columns: Columns) -> str:
        """Terminals differ on the width of emoji, so what follows a wide one names its own column."""
        parts, start = [], span.start
        for x in [x for x in span if row[x] & cells.UNCERTAIN_WIDTH]:
            if cells.is_tail(row[x]) or (cells.is_cluster(row[x]) and not cells.is_wide(row[x])):
                column = columns.origin + x + 1 - columns.first
                parts.append(f"{reader.paint(row[start : x + 1], start)}\x1b[{column + 1}G")
                start = x + 1
        return "".join(parts) + reader.paint(row[start : span.stop], start)

    def _selected(self, end: int) -> range:
        what = lib.GHOSTTY_RENDER_STATE_ROW_DATA_SELECTION
        if lib.ghostty_render_state_row_get(self._iterator[0], what, self._selection):
            return range(0)
        return range(self._selection.start_x, min(self._selection.end_x + 1, end))

    def _link(self, x: int, y: int) -> str:
        buffer, length = ffi.new("uint8_t[]", _LINK_BYTES), ffi.new("size_t*")
        place = self._terminal.ref(x, y, "viewport")
        if lib.ghostty_grid_ref_hyperlink_uri(place, buffer, _LINK_BYTES, length):
            return ""
        link = bytes(ffi.buffer(buffer, length[0]))
        return link.decode() if _LINK.fullmatch(link) else ""
