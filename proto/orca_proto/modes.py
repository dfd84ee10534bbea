"""The terminal modes that a repaint restores, and the bytes that undo every one of them."""

# Private modes with their defaults: cursor keys, reverse video, autowrap, the cursor, reverse wrap,
# the keypad, mouse tracking and its encodings, focus, bracketed paste, and colour-scheme and size reports.
_RESTORED = (1, 5, 7, 9, 25, 45, 66, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 1016, 2004, 2031, 2048)
_ON_BY_DEFAULT = (7, 25)
PRIVATE_MODES = {mode: mode in _ON_BY_DEFAULT for mode in _RESTORED}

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
# How a repaint begins that relies on nothing from before it.
FULL_PAINT = CANCEL + BEGIN_UPDATE + RESET
