"""The screen model on libghostty-vt. Importing it takes a fifth of a second."""

import weakref
from functools import partial

from pyghostty import ffi, lib

from orca_machine.screens import cells
from orca_machine.screens.terminal import Terminal, allocated
from orca_proto import modes
from orca_proto.names import printable
from orca_proto.v1.model_pb2 import Screen, Size
from orca_relay.terminal.model import Picture

# About 2,000 rows of 120 columns. The library's cap by lines keeps far fewer rows than it is given.
_SCROLLBACK_BYTES = 2 << 20
# The longest unfinished sequence that a repaint or a checkpoint can carry over.
_UNFINISHED_BYTES = 1 << 20
# Programs ask for these to choose a theme. With nobody attached, the terminal is light on dark.
_COLOURS = {"COLOR_FOREGROUND": (229, 229, 229), "COLOR_BACKGROUND": (0, 0, 0)}
_ORIGIN_MODE, _MARGIN_MODE, _INSERT_MODE = 6, 69, 4


class Ghostty:
    def __init__(self, saved: bytes | None = None) -> None:
        self._replies: list[bytes] = []
        self._terminal = terminal = Terminal()
        if saved:
            terminal.restore(saved)
        terminal.set("SCROLLBACK_MAX_LINES", ffi.NULL)
        terminal.set("SCROLLBACK_MAX_BYTES", ffi.new("size_t*", _SCROLLBACK_BYTES))
        terminal.set("CONTINUATION_MAX_BYTES", ffi.new("size_t*", _UNFINISHED_BYTES))
        terminal.set("KITTY_IMAGE_STORAGE_LIMIT", ffi.new("uint64_t*", 0))  # images are not repainted
        for option, colour in _COLOURS.items():
            terminal.set(option, ffi.new("GhosttyColorRgb*", colour))
        terminal.on_reply(self._replies.append)
        # That callback makes a cycle, and an idle relay would never collect it and free the screen.
        weakref.finalize(self, terminal.close)

    def feed(self, data: bytes) -> bytes:
        self._terminal.feed(data)
        return self._take_replies()

    def resize(self, columns: int, rows: int) -> bytes:
        self._terminal.resize(columns, rows)
        return self._take_replies()

    def save(self) -> bytes | None:
        return allocated(partial(lib.ghostty_snapshot_encode_alloc, self._terminal.handle, ffi.NULL))

    def screen(self) -> Screen:
        terminal = self._terminal
        columns, rows = terminal.size
        lines = terminal.text().split("\n")
        return Screen(
            size=Size(columns=columns, rows=rows),
            lines=[line.rstrip() for line in lines] + [""] * (rows - len(lines)),
            cursor_column=terminal.cursor[0],
            cursor_row=terminal.cursor[1],
            alternate=self._alternate,
            title=self._title,
            application_cursor_keys=terminal.mode(1),
            bracketed_paste=terminal.mode(2004),
            cursor_visible=terminal.mode(25),
        )

    def picture(self, columns: int, rows: int, scrollback: int) -> Picture:
        terminal = self._terminal
        grid = cells.read(terminal.handle, 0 if self._alternate else scrollback, columns)
        if self._alternate:
            stage = self._primary(columns, rows, scrollback) + b"\x1b[?1049h"
        else:
            stage = grid.scrolled_off(rows)
        unfinished = allocated(partial(lib.ghostty_terminal_continuation_alloc, terminal.handle, ffi.NULL))
        return Picture(
            stage, self._modes(grid), self._rows(grid, columns, rows), unfinished or b"", self._alternate
        )

    def _primary(self, columns: int, rows: int, scrollback: int) -> bytes:
        """Only the active screen can be read, so the one under it is read from a copy."""
        saved = self.save()
        if saved is None:
            return b""
        copy = Ghostty(saved)
        copy.feed(modes.CANCEL + (b"\x1b[?1049l" if self._terminal.mode(1049) else b"\x1b[?47l"))
        grid = cells.read(copy._terminal.handle, scrollback, columns)
        x, y = copy._terminal.cursor
        return grid.scrolled_off(rows) + grid.visible(x, y, rows)

    def _modes(self, grid: cells.Grid) -> bytes:
        terminal = self._terminal
        parts = [
            b"\x1b[?%d%s" % (mode, b"l" if default else b"h")
            for mode, default in modes.PRIVATE_MODES.items()
            if terminal.mode(mode) != default
        ]
        if terminal.mode(66):
            parts.append(b"\x1b=")
        if flags := terminal.get("kitty_keyboard_flags", "uint8_t"):
            parts.append(b"\x1b[>%du" % flags)
        if title := self._title:
            parts.append(b"\x1b]2;%s\x07" % title.encode())
        return b"".join(parts) + self._terminal.formatted("keyboard") + grid.cursor_shape

    def _rows(self, grid: cells.Grid, columns: int, rows: int) -> bytes:
        terminal = self._terminal
        x, y = terminal.cursor
        parts = [modes.PLAIN_PEN, modes.NO_MARGINS, b"\x1b[?7h", grid.visible(x, y, rows)]
        if not terminal.mode(7):
            parts.append(b"\x1b[?7l")
        if (columns, rows) != terminal.size:
            return b"".join(parts)  # no output follows on a terminal of another size
        if margins := self._terminal.formatted("scrolling_region"):
            parts.append((b"\x1b[?69h" if terminal.mode(_MARGIN_MODE) else b"") + margins)
            parts.append(cells.move(x, y))
        if terminal.mode(_ORIGIN_MODE):
            top = int(margins[2:].partition(b";")[0]) - 1 if b"r" in margins else 0
            parts.append(b"\x1b[?6h" + cells.move(x, y - top))
        if terminal.get("cursor_pending_wrap", "bool") and x == columns - 1:
            parts.append(b"\r" + grid.full_row(y))  # only writing the last column leaves a wrap pending
        if terminal.mode(_INSERT_MODE, ansi=True):
            parts.append(b"\x1b[4h")
        return b"".join(parts) + self._terminal.formatted("style", "hyperlink", "charsets")

    @property
    def _alternate(self) -> bool:
        return bool(self._terminal.get("active_screen", "GhosttyTerminalScreen"))

    @property
    def _title(self) -> str:
        title = ffi.new("GhosttyString*")
        lib.ghostty_terminal_get(self._terminal.handle, lib.GHOSTTY_TERMINAL_DATA_TITLE, title)
        if not title.len:
            return ""
        return printable(bytes(ffi.buffer(title.ptr, title.len)).decode(errors="replace"))

    def _take_replies(self) -> bytes:
        replies = b"".join(self._replies)
        self._replies.clear()
        return replies
