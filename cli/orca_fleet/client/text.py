"""A terminal's output as text, whichever way it has been cut into pieces."""

import re

from orca_proto.names import ESCAPE

_CONTROL = re.compile(ESCAPE.encode() + rb"|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]|\xc2[\x80-\x9f]")
_STYLE = re.compile(rb"\x1b\[[0-9;:]*[mK]")
_UNFINISHED = re.compile(rb"(?:\x1b[\]PX^_][^\x07\x1b\n]*\x1b?|\x1b\[[0-?]*[ -/]*|\x1b[ -/]*|\xc2)\Z")
_LINE_END = re.compile(rb"\r{1,8}\n")
# An unfinished sequence is held back up to this length. A longer one is shown as the text that it holds.
_HELD_BYTES = 64 << 10


class PlainText:
    """Drops escape sequences and control characters, and ends lines with a newline alone."""

    def __init__(self, *, keep_colour: bool = False) -> None:
        self._keep_colour = keep_colour
        self._held = b""
        self._returns = b""

    def feed(self, data: bytes) -> bytes:
        data = self._held + data
        self._held = b""
        # A sequence ends with its line, so only the last line can hold an unfinished one.
        if match := _UNFINISHED.search(data, max(data.rfind(b"\n"), len(data) - _HELD_BYTES, 0)):
            data, self._held = data[: match.start()], match[0]
        text = self._returns + _CONTROL.sub(_only_style if self._keep_colour else b"", data)
        kept = max(len(text.rstrip(b"\r")), len(text) - 8)
        self._returns = text[kept:]
        return _LINE_END.sub(b"\n", text[:kept])


def _only_style(match: re.Match[bytes]) -> bytes:
    return match[0] if _STYLE.fullmatch(match[0]) else b""
