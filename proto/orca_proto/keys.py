"""Keys by name, as an xterm sends them."""

import re

from orca_proto.errors import Code, FleetError

_CURSOR_KEYS = {"up": b"A", "down": b"B", "right": b"C", "left": b"D", "home": b"H", "end": b"F"}
_TILDE_KEYS = {"insert": 2, "delete": 3, "pageup": 5, "pagedown": 6}
_TILDE_KEYS |= {f"f{number}": code for number, code in enumerate((15, 17, 18, 19, 20, 21, 23, 24), 5)}
_KEYS = {
    "enter": b"\r",
    "return": b"\r",
    "tab": b"\t",
    "shift-tab": b"\x1b[Z",
    "space": b" ",
    "backspace": b"\x7f",
    "esc": b"\x1b",
    "escape": b"\x1b",
    "f1": b"\x1bOP",
    "f2": b"\x1bOQ",
    "f3": b"\x1bOR",
    "f4": b"\x1bOS",
    **{name: b"\x1b[%d~" % code for name, code in _TILDE_KEYS.items()},
}


def control_letter(name: str) -> str | None:
    """The `x` of ctrl-x, C-x, ctrl+x or ^X."""
    match = re.fullmatch(r"(?:(?:ctrl|c)[-+]|\^)([a-z@\[\\\]^_])", name.lower())
    return match[1] if match else None


def follows_cursor_mode(name: str) -> bool:
    return name.lower() in _CURSOR_KEYS


def encode(name: str, *, application_cursor_keys: bool = False) -> bytes:
    if letter := control_letter(name):
        return bytes([ord(letter) & 0x1F])
    if alt := re.fullmatch(r"(?:alt|m)[-+](.+)", name, re.IGNORECASE):
        return b"\x1b" + encode(alt[1])
    if len(name) == 1:
        return name.encode()
    if follows_cursor_mode(name):
        return (b"\x1bO" if application_cursor_keys else b"\x1b[") + _CURSOR_KEYS[name.lower()]
    if name.lower() in _KEYS:
        return _KEYS[name.lower()]
    raise FleetError(
        Code.BAD_INPUT,
        f"there is no key {name!r}",
        "Use enter, tab, shift-tab, esc, space, backspace, delete, insert, up, down, left, right, home, end, "
        "pageup, pagedown, f1 to f12, ctrl-X or alt-X.",
    )
