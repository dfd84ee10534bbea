"""Finding the pastes that may be dropped files, and Ctrl-V, in what a terminal sends. It does no IO.

A job can make the terminal send input too, by asking it something, and some terminals repeat the job's own
bytes in their answer. Those can imitate a paste, and even the end of the answer. So whatever comes with such
an answer, or just after it, is passed on unread. So is what comes with the end of a paste, which a job may
have written to the clipboard.
"""

import math
import re
from enum import Enum, auto
from typing import NamedTuple

from orca_fleet.terminal import console, dropped

PASTE_START, PASTE_END = b"\x1b[200~", b"\x1b[201~"
# The rest of an answer follows its start well within this time.
_ANSWER_SECONDS = 2.0
# No person types this much between two reads, so more of the same answer or paste may follow.
_BURST_BYTES = 256
# A person does not type this much of a path between two reads either.
_SHORTEST_DROP = 8
# With bit 8 set, these start a DCS and an OSC too. A lone one decodes to a surrogate.
_STRING_START = re.compile("\x1b[]PX^_]|[\x90\x9d\udc90\udc9d]")
# Agents ask for colours whenever their window gets the focus, as it does at a drop.
_COLOUR = rb"\x1b\](?:4;\d+|1\d);rgba?:[0-9a-fA-F/]+(?:\x07|\x1b\\)"
# The focus, the mouse, kitty's key releases and modifier keys, and answers that hold only numbers.
_REPORT = (
    rb"\x1b\[(?:[IO]|<[\d;]+[Mm]|M[\s\S]{3}|[\d:]*;\d+:3[u~A-Z]|574[45]\d[\d:;]*u|[?>][\d;]*\$?[cnuy]"
    rb"|\d+;\d+R)|" + _COLOUR
)
_CTRL_V = console.detach_pattern("ctrl-v").pattern
_NOTABLE = re.compile(b"(?P<start>%s)|(?P<report>%s)|%s" % (re.escape(PASTE_START), _REPORT, _CTRL_V))
_UNFINISHED = re.compile(rb"\x1b(?:\[(?:[\d:;]{0,24}|M[\s\S]{0,2}))?\Z")


class Kind(Enum):
    KEYS = auto()
    # The terminal sent it by itself.
    REPORT = auto()
    # Text that begins as a path does.
    DROP = auto()
    # Ctrl-V, or an empty paste, which is what some terminals send when the clipboard has only an image.
    CLIPBOARD = auto()
    # Part of any other paste, or what may be an answer. No key is looked for in it.
    VERBATIM = auto()


class Piece(NamedTuple):
    kind: Kind
    data: bytes

    @property
    def text(self) -> str:
        return _decoded(self.data.removeprefix(PASTE_START).removesuffix(PASTE_END))


def _decoded(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _may_be_drop(text: bytes) -> bool:
    """For the start of a paste."""
    is_undecided = len(text.lstrip()) < _SHORTEST_DROP
    return len(text) <= dropped.LONGEST and (is_undecided or bool(dropped.START.match(_decoded(text))))


class PasteParser:
    """The data of the pieces that it returns is all of its input, in order."""

    def __init__(self) -> None:
        self.held = b""
        # `held` is the start of a paste.
        self.holds_paste = False
        self._in_other_paste = False
        self._last_byte = b""
        self._answer_until = -math.inf
        self._answer_goes_on = False
        self._has_paste_ended = False
        self._burst_until = -math.inf

    def expect_answer(self, now: float) -> None:
        """For the answerback message, which has nothing to tell it from keys."""
        self._answer_until, self._answer_goes_on = now + _ANSWER_SECONDS, True

    def feed(self, data: bytes, now: float) -> list[Piece]:
        self._has_paste_ended &= now <= self._burst_until
        self._burst_until = now + _ANSWER_SECONDS if len(data) >= _BURST_BYTES else -math.inf
        if self._may_be_answer(data, now) or self._has_paste_ended:
            data, self.held, self.holds_paste = self.held + data, b"", False
            return [self._unread(data)]
        is_alone = not self.held and not self._in_other_paste
        if is_alone and len(data) >= _SHORTEST_DROP and _is_bare_drop(data):
            return [Piece(Kind.DROP, data)]
        rest, self.held, self.holds_paste = self.held + data, b"", False
        pieces: list[Piece] = []
        while rest and not self._has_paste_ended:
            rest = self._take_pasted(rest, pieces) if self._in_other_paste else self._take(rest, pieces)
        return [each for each in (*pieces, self._unread(rest)) if each.data]

    def release(self) -> list[Piece]:
        """Gives up waiting for the rest of what is held."""
        self._in_other_paste |= self.holds_paste
        kind = Kind.VERBATIM if self._in_other_paste else Kind.KEYS
        held, self.held, self.holds_paste = self.held, b"", False
        return [Piece(kind, held)] if held else []

    def _unread(self, data: bytes) -> Piece:
        if PASTE_START in data or PASTE_END in data:
            self._in_other_paste = data.rfind(PASTE_START) > data.rfind(PASTE_END)
        return Piece(Kind.VERBATIM, data)

    def _may_be_answer(self, data: bytes, now: float) -> bool:
        recent, self._last_byte = self._last_byte + data, data[-1:] if data.endswith(b"\x1b") else b""
        starts = _STRING_START.search(_decoded(re.sub(_COLOUR, b"", recent)))
        if starts or (self._answer_goes_on and len(data) >= _BURST_BYTES):
            self._answer_until = now + _ANSWER_SECONDS
        is_answer = self._answer_goes_on or now <= self._answer_until
        self._answer_goes_on = is_answer and len(data) >= _BURST_BYTES
        return is_answer

    def _take(self, data: bytes, pieces: list[Piece]) -> bytes:
        """Adds the next pieces, and returns what is left."""
        if not (found := _NOTABLE.search(data)):
            unfinished = _UNFINISHED.search(data)
            self.held = unfinished[0] if unfinished else b""
            pieces.append(Piece(Kind.KEYS, data.removesuffix(self.held)))
            return b""
        pieces.append(Piece(Kind.KEYS, data[: found.start()]))
        if not found["start"]:
            pieces.append(Piece(Kind.REPORT if found["report"] else Kind.CLIPBOARD, found[0]))
            return data[found.end() :]
        text, end, rest = data[found.end() :].partition(PASTE_END)
        if end and (not text or dropped.START.match(_decoded(text))):
            pieces.append(Piece(Kind.DROP if text else Kind.CLIPBOARD, PASTE_START + text + end))
            self._has_paste_ended = True
            return rest
        if not end and _may_be_drop(text):
            self.held, self.holds_paste = PASTE_START + text, True
            return b""
        self._in_other_paste = True
        return data[found.start() :]

    def _take_pasted(self, data: bytes, pieces: list[Piece]) -> bytes:
        text, end, rest = data.partition(PASTE_END)
        self._in_other_paste, self._has_paste_ended = not end, bool(end)
        if not end and (unfinished := _UNFINISHED.search(text)):
            self.held = unfinished[0]
        pieces.append(Piece(Kind.VERBATIM, text.removesuffix(self.held) + end))
        return rest


def _is_bare_drop(data: bytes) -> bool:
    """Some terminals, such as VS Code's, send a drop as if it had been typed all at once."""
    return not re.search(rb"[\x00-\x1f\x7f]", data) and bool(dropped.START.match(_decoded(data)))
