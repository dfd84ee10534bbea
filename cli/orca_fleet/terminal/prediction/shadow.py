"""A copy of the display as the job drew it, without guesses."""

import re

from pyghostty import lib

from orca_fleet.terminal.prediction.keys import width
from orca_fleet.terminal.prediction.line import SECOND_HALF, Cell, Line
from orca_machine.screens import cells
from orca_machine.screens.terminal import Terminal

_INSERT_MODE, _CURSOR_VISIBLE, _SIDE_MARGINS, _BRACKETED_PASTE, _IN_UPDATE = 4, 25, 69, 2004, 2026
# An open link, protection, or a character set other than ASCII: any of them would apply to what we write.
_UNUSUAL_PEN = re.compile(rb'\x1b\]8;|"q|\x1b\([^B]|\x0e|\x1b[no]')
# Stands for a character of several code points.
_CLUSTER = "\ufffc"


class Shadow:
    def __init__(self) -> None:
        self._terminal = Terminal(scrollback=0)
        self._state = cells.owned("GhosttyRenderState", "render_state")
        self._rows = cells.owned("GhosttyRenderStateRowIterator", "render_state_row_iterator")

    def reset(self, columns: int, rows: int) -> None:
        self._terminal.feed(b"\x18\x1bc")
        self._terminal.resize(columns, rows)

    def feed(self, data: bytes) -> None:
        self._terminal.feed(data)

    @property
    def is_at_rest(self) -> bool:
        """It is not in the middle of a sequence, a character or a synchronized update."""
        return bool(self._terminal.get("vt_ground", "bool")) and not self._terminal.mode(_IN_UPDATE)

    def pen(self) -> str | None:
        """The sequence that sets the job's pen. None while text of ours would not come out plainly."""
        terminal = self._terminal
        if terminal.mode(_INSERT_MODE, ansi=True) or terminal.mode(_SIDE_MARGINS):
            return None
        if terminal.get("cursor_pending_wrap", "bool"):
            return None
        if _UNUSUAL_PEN.search(terminal.formatted("hyperlink", "protection", "charsets")):
            return None
        return terminal.formatted("style").decode()

    def line(self) -> Line:
        terminal = self._terminal
        if lib.ghostty_render_state_update(self._state[0], terminal.handle):
            raise MemoryError
        lib.ghostty_render_state_get(self._state[0], lib.GHOSTTY_RENDER_STATE_DATA_ROW_ITERATOR, self._rows)
        (x, y), above = terminal.cursor, ""
        reader = cells.RowReader(self._rows[0], terminal.size[0])
        for number in range(y + 1):
            lib.ghostty_render_state_row_iterator_next(self._rows[0])
            if number == y - 1:
                above = "".join(map(_text, reader.load())).ljust(terminal.size[0])
        row = self._cells(reader)
        text = "".join(cell.text for cell in row)
        return Line(
            row,
            x,
            text[:x],
            text[x:],
            above,
            alternate=bool(terminal.get("active_screen", "GhosttyTerminalScreen")),
            bracketed_paste=terminal.mode(_BRACKETED_PASTE),
            cursor_visible=terminal.mode(_CURSOR_VISIBLE),
        )

    def _cells(self, reader: cells.RowReader) -> tuple[Cell, ...]:
        row = reader.load()
        row += [0] * (self._terminal.size[0] - len(row))
        wraps, known = reader.has("WRAP"), {}
        for x, raw in enumerate(row):
            if raw not in known:
                text, empty = _text(raw), not cells.code_point(raw) and not cells.is_tail(raw)
                is_plain = cells.is_tail(raw) or width(text) == (2 if cells.is_wide(raw) else 1)
                fragile = (
                    not is_plain or cells.is_cluster(raw) or cells.is_link(raw) or cells.is_protected(raw)
                )
                # Erasing a cell ends its row's wrap.
                known[raw] = Cell(text, reader.pen(raw, x), empty, fragile or (empty and wraps))
        return tuple(map(known.__getitem__, row))


def _text(raw: int) -> str:
    if cells.is_tail(raw):
        return SECOND_HALF
    return _CLUSTER if cells.is_cluster(raw) else chr(cells.code_point(raw) or ord(" "))
