"""Reading what a terminal sends as keys: plain, under kitty's protocol, or under xterm's modifyOtherKeys."""

import codecs
import re
import unicodedata
from enum import Enum, auto
from typing import NamedTuple

from orca_fleet.terminal.prediction.line import SECOND_HALF


class Kind(Enum):
    TEXT = auto()
    BACKSPACE = auto()
    LEFT = auto()
    RIGHT = auto()
    # Enter, Tab, a paste, a click and all else whose effect cannot be guessed.
    OTHER = auto()


class Key(NamedTuple):
    kind: Kind
    # One character for each column.
    text: str = ""


OTHER = Key(Kind.OTHER)
# More than this in one read is a paste.
_MOST_BYTES = 256
_PASTE_START, _PASTE_END = b"\x1b[200~", b"\x1b[201~"
_TOKEN = re.compile(
    # The terminal's reports: of focus, the cursor, a mode, its size, its colours, itself.
    r"(?P<report>\x1b\[(?:[IO]|\d+;\d+R|[?>][\d;]*(?:\$y|[cnuR])|[\d;]+(?:\$y|[nt]))"
    r"|\x1b[\]P_][^\x07\x1b]*(?:\x07|\x1b\\))"
    r"|\x1b\[<(?P<button>\d{1,3});\d+;\d+(?P<pressed>[Mm])"
    r"|\x1b\[27;(?P<xterm_modifiers>\d{1,3});(?P<xterm_code>\d{1,7})~"
    r"|\x1b\[(?P<code>\d{0,7})(?::(?P<shifted>\d{0,7})(?::\d*)?)?"
    r"(?:;(?P<modifiers>\d{0,3})(?::(?P<event>\d))?(?:;(?P<text>\d{1,7}))?)?(?P<final>[u~A-HPQS])"
    r"|\x1bO(?P<keypad>.)|\x1b\[M...|\x1b\[[0-?]*[ -/]*[@-~]|\x1b[^\x1b]|.",
    re.DOTALL,
)
_ARROWS = {"C": Key(Kind.RIGHT), "D": Key(Kind.LEFT)}
_SHIFT, _CAPS_LOCK, _NUM_LOCK = 1, 64, 128
_RELEASE = "3"
# Kitty's codes for the locks, and for Shift, Control and the like by themselves.
_MODIFIER_KEYS = (*range(57358, 57361), *range(57441, 57455))
_MOTION, _WHEEL = 32, 64


def width(character: str) -> int:
    """0 for a control or a combining character, and for emoji, on whose width terminals disagree."""
    category = unicodedata.category(character)
    if category[0] in "CM" or category in ("Zl", "Zp") or "\u1100" <= character <= "\u11ff":
        return 0
    if unicodedata.east_asian_width(character) in "WF":
        return 0 if category in ("So", "Sk") else 2
    return 0 if category == "So" and character > "\uffff" else 1


def _from_code(code: int) -> Key:
    if code in (8, 127):
        return Key(Kind.BACKSPACE)
    if code > 0x10FFFF or not (columns := width(chr(code))):
        return OTHER
    return Key(Kind.TEXT, chr(code).ljust(columns, SECOND_HALF))


def _from_sequence(token: re.Match[str]) -> Key | None:
    code, held = int(token["code"] or 1), (int(token["modifiers"] or 1) - 1) & ~_NUM_LOCK
    if token["event"] == _RELEASE or code in _MODIFIER_KEYS:
        return None
    if token["final"] != "u":
        return OTHER if held & ~_CAPS_LOCK else _ARROWS.get(token["final"], OTHER)
    if held & ~(_SHIFT | _CAPS_LOCK):
        return OTHER
    if token["text"]:
        return _from_code(int(token["text"]))
    if held == _SHIFT and token["shifted"]:
        return _from_code(int(token["shifted"]))
    return OTHER if held else _from_code(code)


def _key(token: re.Match[str]) -> Key | None:
    if token["report"]:
        return None
    if token["button"]:  # a click may put the cursor in another field
        is_click = token["pressed"] == "M" and not int(token["button"]) & (_MOTION | _WHEEL)
        return OTHER if is_click else None
    if token["xterm_code"]:
        return _from_code(int(token["xterm_code"])) if int(token["xterm_modifiers"]) == 1 + _SHIFT else OTHER
    if token["final"]:
        return _from_sequence(token)
    if token["keypad"]:
        return _ARROWS.get(token["keypad"], OTHER)
    return _from_code(ord(token[0])) if len(token[0]) == 1 else OTHER


class KeyReader:
    """A character or a paste may come in several reads. A sequence that is cut in two counts as OTHER."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._pasting = False
        self._last_bytes = b""

    @property
    def is_between_keys(self) -> bool:
        return not self._pasting and not self._decoder.getstate()[0]

    def read(self, data: bytes) -> list[Key]:
        """Leaves out what is no key press."""
        recent, was_pasting = self._last_bytes + data, self._pasting
        self._last_bytes = recent[1 - len(_PASTE_END) :]
        start, end = recent.rfind(_PASTE_START), recent.rfind(_PASTE_END)
        if start != end:
            self._pasting = start > end
        if was_pasting or start >= 0 or len(data) > _MOST_BYTES:
            self._decoder.reset()
            return [OTHER]
        return [key for token in _TOKEN.finditer(self._decoder.decode(data)) if (key := _key(token))]
