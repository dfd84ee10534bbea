"""The terminal modes that a repaint restores, and the bytes that undo every one of them."""

# Private modes with their defaults: cursor keys, reverse video, autowrap, the cursor, reverse wrap,
# the keypad, mouse tracking and its encodings, focus, bracketed paste, and colour-scheme and size reports.
PRIVATE_MODES = {
    1: False,
    5: False,
    7: True,
    9: False,
    25: True,
    45: False,
    66: False,
    1000: False,
    1002: False,
    1003: False,
    1004: False,
    1005: False,
    1006: False,
    1015: False,
    1016: False,
    2004: False,
    2031: False,
    2048: False,
}

# Abandons a sequence that was cut short.
CANCEL = b"\x18"
# Plain ASCII in the default style, no link, no insert mode.
PLAIN_PEN = b"\x1b[0m\x1b]8;;\x1b\\\x1b(B\x0f\x1b[4l"
# No origin mode and no margins. Each of these moves the cursor.
NO_MARGINS = b"\x1b[?6l\x1b[?69l\x1b[r"
# Each screen has a stack of kitty keyboard flags of its own; popping past its end resets it.
_PLAIN_KEYS = b"\x1b[<99u\x1b[=0;1u"

_DEFAULT_MODES = b"".join(b"\x1b[?%d%s" % (mode, b"h" if on else b"l") for mode, on in PRIVATE_MODES.items())

# The terminal sends plain keys again and nothing else, and what it shows stays.
QUIET_INPUT = CANCEL + _PLAIN_KEYS + _DEFAULT_MODES + b"\x1b>\x1b[>4m"
RESET = b"".join(
    [
        QUIET_INPUT,
        # Leaving alone would restore a stale cursor on a terminal that is on its primary screen.
        b"\x1b[?1049h\x1b[?1049l",
        _PLAIN_KEYS,
        b"\x1b7\x1b[?69l\x1b[r\x1b8",
        PLAIN_PEN,
        b"\x1b[20l\x1b[0 q",
    ]
)
BEGIN_UPDATE = b"\x1b[?2026h"
END_UPDATE = b"\x1b[?2026l"
