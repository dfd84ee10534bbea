"""The row that the cursor is in."""

from typing import NamedTuple

# In a row's text each column has one character. This one is for the right half of a wide character.
SECOND_HALF = "\0"


class Cell(NamedTuple):
    text: str
    # The sequence that sets its style, from any other.
    pen: str
    # It has been erased or never written, which a terminal tells from a space when it copies or reflows.
    empty: bool = False
    # It could not be put back exactly, or terminals disagree on its width.
    fragile: bool = False


class Line(NamedTuple):
    cells: tuple[Cell, ...]
    # The cursor's column, and the text before it and from it on.
    x: int
    left: str
    right: str
    # The text of the row above.
    above: str
    alternate: bool
    # Line editors turn this on while they read a line.
    bracketed_paste: bool
    cursor_visible: bool
