"""Where each token from the user's terminal goes: to a pane, to the workspace, or on to Textual."""

import re
from typing import Protocol

from textual import events

from orca_fleet.terminal import console
from orca_fleet.top.panes import pointer, tokens
from orca_fleet.top.panes.area import PaneArea
from orca_fleet.top.panes.board import Board
from orca_fleet.top.panes.outer import Outer
from orca_fleet.top.panes.pane import Pane
from orca_fleet.top.panes.reading import Reading

# Shift with Page Up or Page Down, which scroll in most terminals.
_PAGE = re.compile(rb"\x1b\[([56]);2(?::[12])?~")


class Commands(pointer.Commands, Protocol):
    @property
    def has_dialog(self) -> bool: ...

    def to_list(self) -> None: ...

    def to_next(self) -> None: ...

    def action_panes(self) -> None: ...

    def show_keys(self) -> None: ...


class Router:
    def __init__(
        self, commands: Commands, board: Board, area: PaneArea, outer: Outer, *, list_key: str, next_key: str
    ) -> None:
        self._commands, self._board, self._area, self._outer = commands, board, area, outer
        self._list_key, self._next_key = console.detach_pattern(list_key), console.detach_pattern(next_key)
        self._pointer = pointer.Pointer(board, commands)
        self.reading: Reading | None = None
        # Keys that arrived together go on together, since a program may tell a sequence by its timing.
        self._keys = bytearray()

    def take(self, token: bytes) -> bool:
        """Says whether the token has been used. Textual gets the others."""
        board, commands = self._board, self._commands
        if self._outer.learn(token):
            for pane in board.panes:
                pane.screen.imitate_outer()
        elif token in (tokens.FOCUS_IN, tokens.FOCUS_OUT):
            if board.typed_in and board.typed_in.screen.wants_focus:
                board.typed_in.reply(token)
        elif commands.has_dialog:
            return False
        elif mouse := tokens.mouse(token):
            self.send_keys()
            return self._take_mouse(mouse)
        elif self._list_key.fullmatch(token):
            self.send_keys()
            (commands.to_list if board.typing else commands.action_panes)()
        elif self._next_key.fullmatch(token):
            self.send_keys()
            commands.to_next()
        elif self.reading:
            self._read_on(self.reading, token)
        elif board.typed_in:
            self._type(board.typed_in, token)
        else:
            return False
        return True

    def send_keys(self) -> None:
        """Call it when no further token is waiting."""
        if self._keys and (pane := self._board.typed_in):
            pane.type(bytes(self._keys))
        self._keys.clear()

    def overlay(self, *, anew: bool) -> bytes:
        return self._area.overlay(anew=anew)

    def begin_reading(self, pane: Pane) -> None:
        self.reading, self._area.keeps_keys = Reading(pane, self._commands.copy), True

    def end_reading(self) -> None:
        if self.reading:
            self.reading.pane.picture.back_to_end()
        self.reading, self._area.keeps_keys = None, False

    def _take_mouse(self, mouse: tokens.Mouse) -> bool:
        if self._pointer.take(mouse) or (mouse.moved and mouse.button == 3):
            return True
        if mouse.pressed and self._board.typing:
            self._commands.to_list()
        return False

    def _type(self, pane: Pane, token: bytes) -> None:
        if page := _PAGE.fullmatch(token):
            rows = max(1, pane.picture.region.height - 1)
            pane.picture.scroll(-rows if page[1] == b"5" else rows)
        elif not pane.ended:
            if tokens.is_press(token):
                pane.picture.back_to_end()
            paste = None if pane.screen.wants_paste_marks else tokens.pasted(token)
            self._keys += token if paste is None else paste
        elif token == b"\r" and pane.hibernated:
            pane.connect(wake=True)
        elif token == b"\r":
            self._commands.close_pane(pane)

    def _read_on(self, reading: Reading, token: bytes) -> None:
        if all(reading.press(key) for key in tokens.as_events(token) if isinstance(key, events.Key)):
            self._commands.show_keys()
        else:
            self.end_reading()
            self._commands.arrange()
