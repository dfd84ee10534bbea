"""Cutting what the user's terminal sends into keys, mouse reports, pastes and answers."""

import re
from typing import NamedTuple

from textual import events
from textual._xterm_parser import XTermParser
from textual.message import Message

PASTE_START, PASTE_END = b"\x1b[200~", b"\x1b[201~"
FOCUS_IN, FOCUS_OUT = b"\x1b[I", b"\x1b[O"

# The Escape key, and Alt with some keys, look like the start of a sequence. The rest would come at once.
_ESCAPE_SECONDS = 0.01
# What is surely unfinished has been split on its way, as by a slow link to the machine that `top` runs on.
_SPLIT_SECONDS = 1.0

_CHARACTER = rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}"
_UNFINISHED = re.compile(
    rb"\x1b?(?:\x1b(?:\[[0-?]*[ -/]*|O|\](?:\d[^\x07\x1b]*\x1b?)?)?"
    rb"|[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2})\Z"
)
_TOKEN = re.compile(
    rb"\x1b\[[0-?]*[ -/]*[@-~]|\x1bO[@-~]|\x1b\]\d[^\x07\x1b]*(?:\x07|\x1b\\)|\x1b?(?:%s|[^\x1b])|\x1b"
    % _CHARACTER
)
_MOUSE = re.compile(rb"\x1b\[<(\d{1,4});(-?\d{1,5});(-?\d{1,5})([Mm])")
# Under the kitty protocol: a key that is let go, or a modifier that is pressed by itself.
_NO_PRESS = re.compile(rb"\x1b\[(?:[\d:]*;\d*:3(?:;[\d:]*)?[A-Za-z~]|574[45]\d(?:;[\d:;]*)?u)")


class Mouse(NamedTuple):
    # As xterm reports it: the button, plus the bits of the modifiers, of motion and of the wheel.
    code: int
    # From 0.
    x: int
    y: int
    released: bool

    @property
    def button(self) -> int:
        """0 is the left one, and 3 none."""
        return self.code & 3

    @property
    def moved(self) -> bool:
        return bool(self.code & 32)

    @property
    def wheel(self) -> bool:
        return bool(self.code & 64)

    @property
    def pressed(self) -> bool:
        return not (self.released or self.moved or self.wheel)

    @property
    def with_shift_or_alt(self) -> bool:
        return bool(self.code & (4 | 8))


def mouse(token: bytes) -> Mouse | None:
    if found := _MOUSE.fullmatch(token):
        return Mouse(int(found[1]), int(found[2]) - 1, int(found[3]) - 1, found[4] == b"m")
    return None


def is_press(token: bytes) -> bool:
    return not _NO_PRESS.fullmatch(token)


def pasted(token: bytes) -> bytes | None:
    if token.startswith(PASTE_START):
        return token[len(PASTE_START) :].removesuffix(PASTE_END)
    return None


def as_events(token: bytes) -> list[Message]:
    """What Textual makes of it."""
    if (paste := pasted(token)) is not None:
        return [events.Paste(paste.decode(errors="replace").replace("\0", ""))]
    if not is_press(token):
        return []
    parser = XTermParser()
    parsed = list(parser.feed(token.decode(errors="replace")))
    # At the end of its input, the parser makes keys of all that it holds. That is right only for Escape and
    # for Alt with a key: the letters of a sequence that it does not know would run commands.
    if not parsed and len(token) <= 2:
        parsed = list(parser.feed(""))
    return parsed


class Tokenizer:
    """The tokens, joined, are the input. A paste is one token."""

    def __init__(self) -> None:
        self._rest = bytearray()

    @property
    def patience(self) -> float | None:
        """How many seconds to wait for more, before `flush`. None if nothing is held back."""
        if not self._rest:
            return None
        return _ESCAPE_SECONDS if len(self._rest) <= 2 and self._rest[0] == 0x1B else _SPLIT_SECONDS

    def feed(self, data: bytes) -> list[bytes]:
        searched = max(0, len(self._rest) - len(PASTE_END))
        self._rest += data
        return self._take(searched, final=False)

    def flush(self) -> list[bytes]:
        return self._take(0, final=True)

    def _take(self, searched: int, *, final: bool) -> list[bytes]:
        rest, tokens, start = self._rest, [], 0
        while start < len(rest):
            if rest.startswith(PASTE_START, start):
                found = rest.find(PASTE_END, max(start, searched))
                if found < 0 and not final:
                    break
                end = found + len(PASTE_END) if found >= 0 else len(rest)
            elif not final and _UNFINISHED.match(rest, start):
                break
            else:
                token = _TOKEN.match(rest, start)
                assert token
                end = token.end()
            tokens.append(bytes(rest[start:end]))
            start = end
        del rest[:start]
        return tokens
