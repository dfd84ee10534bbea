"""A terminal in memory. Of all that a job prints, only its text and colours get out."""

import functools
import re

import pyghostty
from pyghostty.core import init_sized, read_buf
from rich.text import Text

from orca_fleet.client.text import PlainText

# The formatter opens every selection with all 256 colours.
_PALETTE = re.compile(r"\A(?:\x1b\]4;[^\x1b]*\x1b\\)+")


class Emulator:
    def __init__(self) -> None:
        self._terminal = pyghostty.Terminal()

    @property
    def columns(self) -> int:
        return int(self._terminal.size[0])

    def feed(self, data: bytes) -> None:
        self._terminal.feed(data)

    def resize(self, columns: int, rows: int) -> None:
        self._terminal.resize(columns, rows)

    def rows(self) -> list[str]:
        """One row at a time: for a whole screen, the formatter drops blank rows and leaks styles."""
        return [self._row(y) for y in range(self._terminal.size[1])]

    @staticmethod
    @functools.lru_cache(maxsize=1000)
    def styled(row: str) -> Text:
        plain = PlainText(keep_colour=True).feed(row.encode()).decode(errors="replace")
        return Text.from_ansi(plain.replace("\n", ""), end="")

    def _row(self, y: int) -> str:
        terminal, lib = self._terminal, pyghostty.lib
        selection = init_sized("GhosttySelection")
        options = init_sized("GhosttyTerminalSelectionFormatOptions")
        selection.start, selection.end = terminal.ref(0, y)[0], terminal.ref(self.columns - 1, y)[0]
        options.emit, options.selection, options.trim = lib.GHOSTTY_FORMATTER_FORMAT_VT, selection, True
        # pyghostty wraps only the plain format, and the others need its private handle.
        painted = read_buf(
            functools.partial(lib.ghostty_terminal_selection_format_buf, terminal._t[0], options[0])
        )
        return _PALETTE.sub("", painted)
