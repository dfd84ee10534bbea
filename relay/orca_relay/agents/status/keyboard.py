"""What a person's keys mean for an agent's input box, where its screen cannot be read for that."""

import re
from typing import NamedTuple

_KEY = re.compile(
    rb"\x1b\[200~(?P<paste>.*?)(?:\x1b\[201~|\Z)"
    rb"|\x1b\[(?P<code>\d+)[\d:]*(?:;(?P<modifiers>\d*)(?::(?P<event>\d))?[\d;:]*)?u"  # kitty's protocol
    rb"|(?P<recall>\x1b[\[O]A)"
    rb"|\x1b\[M...|\x1b\[[0-?]*[ -/]*[@-~]|\x1b[\]P_^X].*?(?:\x07|\x1b\\|\Z)|\x1bO."  # mostly reports
    rb"|\x1b[^\x1b]|[\xc0-\xff][\x80-\xbf]*|.",
    re.DOTALL,
)
_CONTROL, _LOCKS, _RELEASE = 4, 64 | 128, b"3"
# The kitty protocol's codes for keys that type nothing, such as Shift.
_FUNCTION_KEYS = range(57344, 63744)
_ENTER, _ESCAPE, _CTRL_C, _CTRL_U, _BACKSPACES = 13, 27, 3, 21, (8, 127)
CTRL_C = b"\x03"
# Stands for text of unknown length, which only sending or clearing takes away.
MUCH = 1 << 20


class Effect(NamedTuple):
    # How many characters are in the box now.
    typed: int
    # Any of it came from the keyboard, and was not the terminal's own answer or report.
    pressed: bool = False
    interrupts: bool = False
    enters: bool = False


def _code(key: re.Match[bytes]) -> int | None:
    if key["code"]:
        code, held = int(key["code"][:8]), (int((key["modifiers"] or b"1")[:4]) - 1) & ~_LOCKS
        if key["event"] == _RELEASE or code in _FUNCTION_KEYS:
            return None
        if held & _CONTROL:
            return code & 0x1F
        return ord("\n") if held and code == _ENTER else code
    return None if key[0][:1] == b"\x1b" and len(key[0]) > 1 else key[0][0]


def only_selects(keys: bytes) -> bool:
    """Whether they are all arrows, which cannot answer a dialog."""
    return bool(re.fullmatch(rb"(\x1b[\[O][A-D])+", keys))


def may_move_selection(keys: bytes) -> bool:
    """Anything from the keyboard or the mouse, but not a terminal's replies or its reports of focus."""
    return effect(0, keys).pressed or bool(re.search(rb"\x1b[\[O][\d;:]*[A-D]|\x1b\[[<M]", keys))


def effect(typed: int, keys: bytes) -> Effect:
    pressed = interrupts = enters = False
    for key in _KEY.finditer(keys):
        if key["paste"] is not None or key["recall"]:
            typed, pressed = MUCH, True
        elif (code := _code(key)) is not None:
            pressed = True
            interrupts |= code in (_CTRL_C, _ESCAPE)
            enters |= code == _ENTER
            if code in (_ENTER, _CTRL_C, _CTRL_U):
                typed = 0
            elif code in _BACKSPACES:
                typed = max(0, typed - 1)
            elif code >= ord(" "):
                typed += 1
    return Effect(typed, pressed, interrupts, enters)
