"""Keys on their way to a pane."""

import re

from orca_fleet.top.panes import tokens
from orca_fleet.top.panes.pane import Pane

# Shift with Page Up or Page Down, which scroll in most terminals.
_PAGE = re.compile(rb"\x1b\[([56]);2(?::[12])?~")


class Keyboard:
    """Keys that arrived together go on together, since a program may tell a sequence by its timing."""

    def __init__(self) -> None:
        self._pane: Pane | None = None
        self._keys = bytearray()

    def type(self, pane: Pane, token: bytes) -> None:
        if page := _PAGE.fullmatch(token):
            rows = max(1, pane.picture.region.height - 1)
            pane.picture.scroll(-rows if page[1] == b"5" else rows)
            return
        if pane is not self._pane:
            self.flush()
        if tokens.is_press(token):
            pane.picture.back_to_end()
        paste = None if pane.screen.wants_paste_marks else tokens.pasted(token)
        self._pane = pane
        self._keys += token if paste is None else paste

    def flush(self) -> None:
        if self._pane and self._keys:
            self._pane.type(bytes(self._keys))
        self._pane = None
        self._keys.clear()
