"""A pane's terminal emulator: what its job has drawn, and what the job wants of the keyboard and mouse."""

import base64
import re
from collections.abc import Callable
from typing import Any

from pyghostty import ffi, lib

from orca_fleet.top.panes.outer import Outer
from orca_fleet.top.panes.tokens import Mouse
from orca_machine.screens.terminal import Terminal

# About 10,000 rows of 120 columns.
_SCROLLBACK_BYTES = 10 << 20
# Terminals drop longer clipboard writes.
_CLIPBOARD_BYTES = 1 << 20
_KEYBOARD_STATE = re.compile(rb"\x1b\[>4;\d+m")
_CLICKS, _BUTTONS, _DRAGS, _MOTION = 9, 1000, 1002, 1003
_UTF8_MOUSE, _SGR_MOUSE, _URXVT_MOUSE, _PIXEL_MOUSE = 1005, 1006, 1015, 1016
# The size of a cell, as the emulator reports it.
_CELL_PIXELS = (8, 16)
_LAST_BYTE, _LAST_UTF8_PAIR = 255, 2047


def key_modes(*, cursor: bool = False, keypad: bool = False, kitty: int = 0, other: bytes = b"") -> bytes:
    """What makes a terminal send its keys in that way, whatever it did before."""
    return b"\x1b[?1%s\x1b%s\x1b[=%d;1u%s" % (
        b"h" if cursor else b"l",
        b"=" if keypad else b">",
        kitty,
        other or b"\x1b[>4m",
    )


def clipboard_write(text: bytes) -> bytes:
    return b"\x1b]52;c;%s\x07" % base64.b64encode(text)


class PaneScreen:
    def __init__(
        self, outer: Outer, reply: Callable[[bytes], None], pass_on: Callable[[bytes], None]
    ) -> None:
        """`reply` gets the answers for the job, and `pass_on` a bell or a copy for the user's terminal."""
        self._outer, self._pass_on = outer, pass_on
        self.terminal = terminal = Terminal()
        terminal.set("SCROLLBACK_MAX_LINES", ffi.NULL)
        terminal.set("SCROLLBACK_MAX_BYTES", ffi.new("size_t*", _SCROLLBACK_BYTES))
        terminal.set("CLIPBOARD_WRITE_MAX_BYTES", ffi.new("size_t*", _CLIPBOARD_BYTES))
        terminal.set("KITTY_IMAGE_STORAGE_LIMIT", ffi.new("uint64_t*", 0))
        terminal.on_reply(lambda data: reply(data) if outer.passes(data) else None)
        # The library keeps only their addresses. With no callback for it, a job cannot read the clipboard.
        self._callbacks = {
            "BELL": ffi.callback("GhosttyTerminalBellFn", lambda *_: pass_on(b"\x07")),
            "CLIPBOARD_WRITE": ffi.callback("GhosttyTerminalClipboardWriteFn", self._copied),
            "SIZE": ffi.callback("GhosttyTerminalSizeFn", self._report_size),
            "COLOR_SCHEME": ffi.callback("GhosttyTerminalColorSchemeFn", self._report_scheme),
        }
        for option, callback in self._callbacks.items():
            terminal.set(option, callback)
        self.imitate_outer()

    def imitate_outer(self) -> None:
        self.terminal.set("COLOR_FOREGROUND", ffi.new("GhosttyColorRgb*", self._outer.foreground))
        self.terminal.set("COLOR_BACKGROUND", ffi.new("GhosttyColorRgb*", self._outer.background))
        clusters = ffi.new("GhosttyTerminalModeConfig*", {"mode": 2027, "value": self._outer.joins_clusters})
        self.terminal.set("MODE_DEFAULT", clusters)

    @property
    def is_alternate(self) -> bool:
        return bool(self.terminal.get("active_screen", "GhosttyTerminalScreen"))

    @property
    def is_updating(self) -> bool:
        """The job has begun a frame that is to be shown whole."""
        return bool(self.terminal.mode(2026))

    @property
    def wants_mouse(self) -> bool:
        return bool(self.terminal.get("mouse_tracking", "bool"))

    @property
    def wants_focus(self) -> bool:
        return bool(self.terminal.mode(1004))

    @property
    def wants_paste_marks(self) -> bool:
        return bool(self.terminal.mode(2004))

    def key_modes(self) -> bytes:
        terminal = self.terminal
        return key_modes(
            cursor=terminal.mode(1),
            keypad=terminal.mode(66),
            kitty=terminal.get("kitty_keyboard_flags", "uint8_t"),
            other=b"".join(_KEYBOARD_STATE.findall(terminal.formatted("keyboard"))),
        )

    def arrow(self, *, up: bool) -> bytes:
        return (b"\x1bO" if self.terminal.mode(1) else b"\x1b[") + (b"A" if up else b"B")

    def mouse_report(self, mouse: Mouse) -> bytes:
        """The event in the form that the job asked for, or nothing if it asked for none of the kind."""
        mode = self.terminal.mode
        if mouse.moved:
            wanted = mode(_MOTION) or (mode(_DRAGS) and mouse.button != 3)
        else:
            wanted = any(map(mode, (_BUTTONS, _DRAGS, _MOTION))) or (mode(_CLICKS) and mouse.pressed)
        if not wanted:
            return b""
        x, y = mouse.x + 1, mouse.y + 1
        if mode(_PIXEL_MOUSE):
            x, y = mouse.x * _CELL_PIXELS[0] + 1, mouse.y * _CELL_PIXELS[1] + 1
        if mode(_SGR_MOUSE) or mode(_PIXEL_MOUSE):
            return b"\x1b[<%d;%d;%d%s" % (mouse.code, x, y, b"m" if mouse.released else b"M")
        code = 32 + (mouse.code | 3 if mouse.released else mouse.code)
        if mode(_URXVT_MOUSE):
            return b"\x1b[%d;%d;%dM" % (code, x, y)
        values = (code, 32 + x, 32 + y)
        encoding, last = ("utf-8", _LAST_UTF8_PAIR) if mode(_UTF8_MOUSE) else ("latin-1", _LAST_BYTE)
        return b"\x1b[M" + "".join(map(chr, values)).encode(encoding) if max(values) <= last else b""

    def _copied(self, _terminal: Any, _data: Any, write: Any) -> None:
        for content in write.contents[0 : write.contents_len] if write.contents_len else ():
            if ffi.buffer(content.mime.ptr, content.mime.len)[:].startswith(b"text/plain"):
                self._pass_on(clipboard_write(ffi.buffer(content.data.ptr, content.data.len)[:]))
                return

    def _report_size(self, _terminal: Any, _data: Any, size: Any) -> bool:
        size.columns, size.rows = self.terminal.size
        size.cell_width, size.cell_height = _CELL_PIXELS
        return True

    def _report_scheme(self, _terminal: Any, _data: Any, scheme: Any) -> bool:
        is_light = sum(self._outer.background) > sum(self._outer.foreground)
        scheme[0] = lib.GHOSTTY_COLOR_SCHEME_LIGHT if is_light else lib.GHOSTTY_COLOR_SCHEME_DARK
        return True
