"""Painting rows from libghostty-vt's cells. Its own formatter bleeds styles and drops blank rows."""

from itertools import groupby
from typing import Any, NamedTuple

from pyghostty import ffi, lib
from pyghostty.core import init_sized

# A cell is 64 bits. This is their layout in the pinned version, as ghostty_type_json() describes it.
_TAG = 0b11
_GRAPHEME, _PALETTE_FILL = 1, 2  # tag 0 is one code point, and 3 a fill by red, green and blue
_CONTENT_SHIFT, _CODE_POINT = 2, 0x1FFFFF
_STYLE = 0xFFFF << 26
_WIDTH_SHIFT, _WIDE, _WIDE_TAIL, _WRAP_SPACER = 42, 1, 2, 3
_PROTECTED, _LINK = 1 << 44, 1 << 45
# A cell with none of these bits is one code point in one column.
UNCERTAIN_WIDTH = _GRAPHEME | (0b11 << _WIDTH_SHIFT)
# A run of cells that agree in these bits is painted in one go.
_RUN = _TAG | _STYLE | (0b11 << _WIDTH_SHIFT)

_ATTRIBUTES = {
    "bold": "1",
    "faint": "2",
    "italic": "3",
    "blink": "5",
    "inverse": "7",
    "invisible": "8",
    "strikethrough": "9",
    "overline": "53",
}
_PLAIN = "\x1b[0m"


def is_wide(cell: int) -> bool:
    return cell >> _WIDTH_SHIFT & 0b11 == _WIDE


def is_cluster(cell: int) -> bool:
    """Whether it has several code points."""
    return cell & _TAG == _GRAPHEME


def is_tail(cell: int) -> bool:
    """Whether it is the right half of a wide character."""
    return cell >> _WIDTH_SHIFT & 0b11 == _WIDE_TAIL


def is_link(cell: int) -> bool:
    return bool(cell & _LINK)


def is_protected(cell: int) -> bool:
    return bool(cell & _PROTECTED)


def code_point(cell: int) -> int:
    """Its first. 0 if it has no text."""
    return 0 if cell & _TAG > _GRAPHEME else cell >> _CONTENT_SHIFT & _CODE_POINT


def move(x: int, y: int) -> bytes:
    return b"\x1b[%d;%dH" % (y + 1, x + 1)


class Row(NamedTuple):
    text: str
    # The columns left blank at its end.
    room: int
    # The line goes on in the next row.
    wraps: bool

    def filled(self) -> str:
        return self.text + " " * self.room


class Grid(NamedTuple):
    above: list[Row]
    rows: list[Row]
    cursor_shape: bytes

    def scrolled_off(self, height: int) -> bytes:
        """Puts the rows from above the screen into a terminal's own scrollback."""
        if not self.above:
            return b""
        lines = "".join(row.filled() if row.wraps else row.text + "\r\n" for row in self.above[:-1])
        return b"\x1b[H\x1b[J" + (lines + self.above[-1].text + "\r" + "\n" * height).encode()

    def visible(self, x: int, y: int, height: int) -> bytes:
        """On a terminal with fewer rows, the part that holds the cursor and some of what is below it."""
        last = max((at for at, row in enumerate(self.rows) if row.text), default=0)
        top = max(0, max(y, min(last, y + height // 3)) + 1 - height)
        rows = self.rows[top : top + height]
        parts = ["\x1b[H"]
        for row, below in zip(rows, [*rows[1:], None], strict=True):
            if row.wraps and below:
                # Wrapping as the program did lets the terminal copy and reflow the line as one.
                parts.append(row.filled() if below.text else row.filled() + " \r")
            else:
                # Erasing from the last column would take its character too.
                parts.append(row.text + ("\x1b[K" if row.room else "") + ("\r\n" if below else ""))
        if len(rows) < height:
            parts.append("\r\n\x1b[J")
        return "".join(parts).encode() + move(x, y - top)

    def full_row(self, y: int) -> bytes:
        return self.rows[y].filled().encode()


def _colour(colour: Any, base: int) -> list[str]:
    if colour.tag == lib.GHOSTTY_STYLE_COLOR_RGB:
        rgb = colour.value.rgb
        return [f"{base + 8};2;{rgb.r};{rgb.g};{rgb.b}"]
    if colour.tag != lib.GHOSTTY_STYLE_COLOR_PALETTE:
        return []
    index = colour.value.palette
    if index >= 16 or base == 50:
        return [f"{base + 8};5;{index}"]
    return [str(base + index if index < 8 else base + 52 + index)]


def _pen(style: Any) -> str:
    codes = ["0", *(code for name, code in _ATTRIBUTES.items() if getattr(style, name))]
    if style.underline:
        codes.append("4" if style.underline == 1 else f"4:{style.underline}")
    codes += _colour(style.fg_color, 30) + _colour(style.bg_color, 40) + _colour(style.underline_color, 50)
    return f"\x1b[{';'.join(codes)}m"


def _fill(cell: int) -> str:
    """The pen for a cell that was erased with a background colour."""
    content = cell >> _CONTENT_SHIFT
    if cell & _TAG == _PALETTE_FILL:
        return f"\x1b[0;48;5;{content & 255}m"
    return f"\x1b[0;48;2;{content & 255};{content >> 8 & 255};{content >> 16 & 255}m"


class RowReader:
    def __init__(self, iterator: Any, columns: int) -> None:
        self._iterator = iterator
        self._columns = columns
        self._view = ffi.new("GhosttyCellsView*")
        self._row = ffi.new("GhosttyRow*")
        self._flag = ffi.new("bool*")
        self._style = init_sized("GhosttyStyle")
        self._pens: dict[bytes, str] = {}
        self._cells = owned("GhosttyRenderStateRowCells", "render_state_row_cells")

    def load(self) -> list[int]:
        """Turns to the iterator's row, and gives its cells without the empty ones at the end."""
        get = lib.ghostty_render_state_row_get
        get(self._iterator, lib.GHOSTTY_RENDER_STATE_ROW_DATA_CELLS_RAW, self._view)
        get(self._iterator, lib.GHOSTTY_RENDER_STATE_ROW_DATA_CELLS, self._cells)
        get(self._iterator, lib.GHOSTTY_RENDER_STATE_ROW_DATA_RAW, self._row)
        raw = bytes(ffi.buffer(self._view.ptr, 8 * min(self._view.len, self._columns)))
        return list(ffi.unpack(self._view.ptr, (len(raw.rstrip(b"\0")) + 7) // 8))

    def has(self, flag: str) -> bool:
        lib.ghostty_row_get(self._row[0], getattr(lib, f"GHOSTTY_ROW_DATA_{flag}"), self._flag)
        return bool(self._flag[0])

    def read(self) -> Row:
        cells = self.load()
        wraps = self.has("WRAP") and self._view.len == self._columns
        room = self._columns - len(cells)
        if cells and cells[-1] >> _WIDTH_SHIFT & 0b11 in (_WIDE, _WRAP_SPACER):
            cells.pop()  # half a wide character, cut by the edge or moved to the next row
            return Row(self.paint(cells) + "\x1b[K", room, wraps)
        return Row(self.paint(cells), room, wraps)

    def paint(self, cells: list[int], x: int = 0) -> str:
        """Cells of the loaded row, from column `x` on. The text begins and ends in the plain pen."""
        parts = []
        current = _PLAIN
        for bits, group in groupby(cells, _RUN.__and__):
            run = list(group)
            start, x = x, x + len(run)
            if bits >> _WIDTH_SHIFT == _WIDE_TAIL:
                continue
            if bits & _TAG > _GRAPHEME:
                pieces = [(_fill(cell), " " * len(list(same))) for cell, same in groupby(run)]
            else:
                if bits & _TAG == _GRAPHEME:
                    text = "".join(map(self._grapheme, range(start, x)))
                else:
                    text = "".join([chr(cell >> _CONTENT_SHIFT & _CODE_POINT or 32) for cell in run])
                pieces = [(self._pen_at(start) if bits & _STYLE else _PLAIN, text)]
            for pen, text in pieces:
                parts.append(text if pen == current else pen + text)
                current = pen
        return "".join(parts) + ("" if current == _PLAIN else _PLAIN)

    def pen(self, cell: int, x: int) -> str:
        """For the cell in column `x` of the loaded row."""
        if cell & _TAG > _GRAPHEME:
            return _fill(cell)
        return self._pen_at(x) if cell & _STYLE else _PLAIN

    def _get(self, x: int, what: int, out: Any) -> Any:
        lib.ghostty_render_state_row_cells_select(self._cells[0], x)
        lib.ghostty_render_state_row_cells_get(self._cells[0], what, out)
        return out

    def _pen_at(self, x: int) -> str:
        key = bytes(ffi.buffer(self._get(x, lib.GHOSTTY_RENDER_STATE_ROW_CELLS_DATA_STYLE, self._style)))
        if key not in self._pens:
            self._pens[key] = _pen(self._style)
        return self._pens[key]

    def _grapheme(self, x: int) -> str:
        length = self._get(x, lib.GHOSTTY_RENDER_STATE_ROW_CELLS_DATA_GRAPHEMES_LEN, ffi.new("uint32_t*"))[0]
        points = self._get(
            x, lib.GHOSTTY_RENDER_STATE_ROW_CELLS_DATA_GRAPHEMES_BUF, ffi.new("uint32_t[]", length)
        )
        return "".join(map(chr, points))


def owned(kind: str, prefix: str) -> Any:
    """A pointer to a new object of the library's, freed along with the pointer."""
    pointer = ffi.new(f"{kind}*")
    if getattr(lib, f"ghostty_{prefix}_new")(ffi.NULL, pointer):
        raise MemoryError
    return ffi.gc(pointer, lambda dying: getattr(lib, f"ghostty_{prefix}_free")(dying[0]))


def read(terminal: Any, scrollback: int, columns: int) -> Grid:
    """The screen and up to `scrollback` rows above it, cut to `columns`."""
    state = owned("GhosttyRenderState", "render_state")
    overscan = ffi.new("GhosttyRenderStateOverscan*", [scrollback, 0])
    lib.ghostty_render_state_set(state[0], lib.GHOSTTY_RENDER_STATE_OPTION_OVERSCAN, overscan)
    if lib.ghostty_render_state_update(state[0], terminal):
        raise MemoryError
    iterator = owned("GhosttyRenderStateRowIterator", "render_state_row_iterator")
    lib.ghostty_render_state_get(state[0], lib.GHOSTTY_RENDER_STATE_DATA_ROW_ITERATOR, iterator)
    reader = RowReader(iterator[0], columns)
    rows = []
    while lib.ghostty_render_state_row_iterator_next(iterator[0]):
        rows.append(reader.read())
    height, cursor = ffi.new("uint16_t*"), init_sized("GhosttyRenderStateCursor")
    lib.ghostty_render_state_get(state[0], lib.GHOSTTY_RENDER_STATE_DATA_ROWS, height)
    lib.ghostty_render_state_get(state[0], lib.GHOSTTY_RENDER_STATE_DATA_CURSOR, cursor)
    # A block is also what a program that never chose has, so it is left to the user's own setting.
    shapes = {
        lib.GHOSTTY_RENDER_STATE_CURSOR_VISUAL_STYLE_UNDERLINE: 4,
        lib.GHOSTTY_RENDER_STATE_CURSOR_VISUAL_STYLE_BAR: 6,
    }
    style = cursor.visual_style
    shape = b"\x1b[%d q" % (shapes[style] - cursor.blinking) if style in shapes else b""
    return Grid(rows[: -height[0]], rows[-height[0] :], shape)
