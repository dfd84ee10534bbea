"""Drawing guesses on the cursor's row, and undoing that.

Both only move along the row, set the pen, write and erase, and never reach the last column. So the saved
cursor, the margins and the scrollback stay the job's, and nothing wraps or scrolls.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from orca_fleet.terminal.prediction.keys import Key, Kind, width
from orca_fleet.terminal.prediction.line import SECOND_HALF, Cell, Line
from orca_fleet.terminal.prediction.typed_line import Field

_MARK = "\x1b[4m"
# In a cell's pen, the attributes come before the colours.
_INVERSE = re.compile(r"\x1b\[0(;[1235])*;7[;m]")


class Drawing(NamedTuple):
    draw: bytes = b""
    undo: bytes = b""
    # They touch only the columns before this one.
    end: int = 0


def _width_at(cells: Sequence[Cell], x: int) -> int:
    return 2 if cells[x + 1].text == SECOND_HALF else 1


def _width_before(cells: Sequence[Cell], x: int) -> int:
    return 2 if cells[x - 1].text == SECOND_HALF else 1


def _edit(cells: list[Cell], x: int, field: Field, keys: list[Key]) -> int:
    """Applies the keys up to the first that would leave the field, and returns the cursor's column."""
    end = max(x, min(x + field.tail, field.edge))
    for key in keys:
        if key.kind is Kind.TEXT and x + len(key.text) <= field.edge:
            pushed = [Cell(half, field.pen + _MARK) for half in key.text] + cells[x:end]
            end = min(end + len(key.text), field.edge)
            cells[x:end] = pushed[: end - x]
            x += len(key.text)
        elif key.kind is Kind.BACKSPACE and x > field.start:
            count = _width_before(cells, x)
            cells[x - count : end] = cells[x:end] + [Cell(" ", field.pen)] * count
            x, end = x - count, end - count
        elif key.kind is Kind.LEFT and x > field.start:
            x -= _width_before(cells, x)
        elif key.kind is Kind.RIGHT and x < end:
            x += _width_at(cells, x)
            end = max(x, end)
        else:
            break
    return x


def _guessed(line: Line, field: Field, keys: list[Key]) -> tuple[list[Cell], int]:
    cells, under_cursor = list(line.cells), line.cells[line.x]
    draws_own_cursor = not line.cursor_visible and _INVERSE.match(under_cursor.pen)
    if draws_own_cursor:
        cells[line.x] = under_cursor._replace(pen=field.pen)
    x = _edit(cells, line.x, field, keys)
    if draws_own_cursor:
        cells[x] = cells[x]._replace(pen=under_cursor.pen, empty=False)
    return cells, x


def _move(columns: int) -> str:
    if not columns:
        return ""
    return f"\x1b[{columns}C" if columns > 0 else f"\x1b[{-columns}D"


def _write(cells: Sequence[Cell]) -> str:
    parts, pen = [], ""
    for cell in cells:
        if cell.text != SECOND_HALF:
            parts.append(
                ("" if cell.pen == pen else cell.pen) + ("\x1b[X\x1b[C" if cell.empty else cell.text)
            )
            pen = cell.pen
    return "".join(parts)


def _without_halves(cells: list[Cell]) -> list[Cell]:
    """Blanks what is left of a wide character that a guess has cut."""
    whole = list(cells)
    for x, cell in enumerate(cells):
        is_head = width(cell.text) == 2
        has_head = x > 0 and width(cells[x - 1].text) == 2
        has_half = x + 1 < len(cells) and cells[x + 1].text == SECOND_HALF
        if (is_head and not has_half) or (cell.text == SECOND_HALF and not has_head):
            whole[x] = Cell(" ", cell.pen)
    return whole


def drawing(line: Line, field: Field, keys: list[Key], pen: str) -> Drawing:
    """`pen` is the job's, which both leave set."""
    real, last_column = line.cells, len(line.cells) - 1
    if line.x >= last_column or real[line.x].text == SECOND_HALF:
        return Drawing()
    cells, x = _guessed(line, field, keys)
    changed = [column for column, cell in enumerate(cells) if cell != real[column]]
    if not changed and x == line.x:
        return Drawing()
    # The character before the cursor is written last, as the job's next bytes may repeat it or add an accent.
    before = line.x - _width_before(real, line.x) if line.x else 0
    start, end = min([before, *changed]), max([line.x - 1, *changed]) + 1
    if real[start].text == SECOND_HALF:
        start -= 1
    if end <= last_column and real[end].text == SECOND_HALF:
        end += 1
    old, new = real[start:end], _without_halves(cells[start:end])
    if end > last_column or any(cell.fragile for cell in old):
        return Drawing()
    if start < 2 and any(cell.text == SECOND_HALF for cell in (*old, *new)):
        return Drawing()  # a wide character that begins a row is tied to the end of the row above
    draw = _move(start - line.x) + _write(new) + _move(x - end) + pen
    undo = _move(start - x) + _write(old) + _move(before - end) + _write(real[before : line.x]) + pen
    return Drawing(draw.encode(), undo.encode(), max(end, x))
