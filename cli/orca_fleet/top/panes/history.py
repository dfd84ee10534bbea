"""Scrolling, selecting and searching in a pane. Rows are counted from the oldest one that it keeps."""

from functools import partial
from typing import Any

from pyghostty import ffi, lib
from pyghostty._ffi import union_fn
from pyghostty.core import init_sized

from orca_machine.screens.terminal import Terminal, allocated

# cffi cannot pass a union by value, and this struct has the same layout as the library's.
_SCROLL = "void(*)(GhosttyTerminal, GhosttyPointS)"


class History:
    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal

    @property
    def count(self) -> int:
        return int(self._terminal.get("total_rows", "size_t"))

    @property
    def top(self) -> int:
        """The first row in view."""
        bar = ffi.new("GhosttyTerminalScrollbar*")
        lib.ghostty_terminal_get(self._terminal.handle, lib.GHOSTTY_TERMINAL_DATA_SCROLLBAR, bar)
        return int(bar.offset)

    @property
    def rows_back(self) -> int:
        """How far the view is from the end."""
        return int(self._terminal.get("scrollback_rows", "size_t")) - self.top

    def scroll(self, rows: int) -> None:
        """Downwards. The view stays on its text while the job prints more, unless it is at the end."""
        request = ffi.new("GhosttyPointS*")
        view = ffi.cast("GhosttyTerminalScrollViewport*", request)
        view.tag, view.value.delta = lib.GHOSTTY_SCROLL_VIEWPORT_DELTA, rows
        if rows >= self.rows_back:
            view.tag = lib.GHOSTTY_SCROLL_VIEWPORT_BOTTOM
        union_fn("ghostty_terminal_scroll_viewport", _SCROLL)(self._terminal.handle, request[0])

    @property
    def selection(self) -> tuple[tuple[int, int], tuple[int, int]] | None:
        """The column and row at which it was begun, and those of its other end."""
        selection = self._selection()
        return selection and (self._point(selection.start), self._point(selection.end))

    def select(self, start: tuple[int, int], end: tuple[int, int]) -> None:
        selection = init_sized("GhosttySelection")
        selection.start, selection.end = self._place(*start), self._place(*end)
        self._terminal.set("SELECTION", selection)

    def select_word(self, x: int, y: int) -> None:
        self._select_around("Word", lib.ghostty_terminal_select_word, x, y)

    def select_line(self, x: int, y: int) -> None:
        self._select_around("Line", lib.ghostty_terminal_select_line, x, y)

    def unselect(self) -> None:
        self._terminal.set("SELECTION", ffi.NULL)

    def selected_text(self) -> str:
        """A line that was wrapped is one line again."""
        selection = self._selection()
        return self._text(selection, unwrap=True) if selection else ""

    def find(self, wanted: str, start: int, *, upwards: bool) -> int | None:
        """The nearest other row that has the text, in any case."""
        selection = init_sized("GhosttySelection")
        last = (self._terminal.size[0] - 1, self.count - 1)
        selection.start, selection.end = self._place(0, 0), self._place(*last)
        rows = self._text(selection, unwrap=False).casefold().split("\n")
        order = range(min(start, len(rows)) - 1, -1, -1) if upwards else range(start + 1, len(rows))
        return next((y for y in order if wanted.casefold() in rows[y]), None)

    def _select_around(self, unit: str, select: Any, x: int, y: int) -> None:
        options, selection = init_sized(f"GhosttyTerminalSelect{unit}Options"), init_sized("GhosttySelection")
        options.ref = self._place(x, y)
        if not select(self._terminal.handle, options, selection):
            self._terminal.set("SELECTION", selection)

    def _selection(self) -> Any:
        selection = init_sized("GhosttySelection")
        failed = lib.ghostty_terminal_get(
            self._terminal.handle, lib.GHOSTTY_TERMINAL_DATA_SELECTION, selection
        )
        return None if failed else selection

    def _place(self, x: int, y: int) -> Any:
        x, y = max(0, min(x, self._terminal.size[0] - 1)), max(0, min(y, self.count - 1))
        return self._terminal.ref(x, y, "screen")[0]

    def _point(self, place: Any) -> tuple[int, int]:
        point = ffi.new("GhosttyPointCoordinate*")
        handle, tag = self._terminal.handle, lib.GHOSTTY_POINT_TAG_SCREEN
        lib.ghostty_terminal_point_from_grid_ref(handle, ffi.addressof(place), tag, point)
        return point.x, point.y

    def _text(self, selection: Any, *, unwrap: bool) -> str:
        options = init_sized("GhosttyTerminalSelectionFormatOptions")
        options.emit, options.selection = lib.GHOSTTY_FORMATTER_FORMAT_PLAIN, selection
        options.unwrap, options.trim = unwrap, True
        fill = partial(
            lib.ghostty_terminal_selection_format_alloc, self._terminal.handle, ffi.NULL, options[0]
        )
        return (allocated(fill) or b"").decode(errors="replace")
