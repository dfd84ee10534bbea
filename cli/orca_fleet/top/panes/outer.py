"""What the user's terminal can do, so that a pane tells its job the same."""

import re
from dataclasses import dataclass

# The kitty keyboard protocol, the two default colours, and whether an emoji of several parts is one cell.
QUERIES = b"\x1b[?u\x1b]10;?\x1b\\\x1b]11;?\x1b\\\x1b[?2027$p"
_KITTY = re.compile(rb"\x1b\[\?\d+u")
_COLOUR = re.compile(rb"\x1b\](1[01]);rgba?:([0-9a-f]{1,4})/([0-9a-f]{1,4})/([0-9a-f]{1,4})", re.IGNORECASE)
_CLUSTERS = re.compile(rb"\x1b\[\?2027;(\d)\$y")
_ANY_ANSWER = re.compile(rb"\x1b\[\?|\x1b\]\d")


@dataclass
class Outer:
    kitty_keys: bool = False
    # Until it says otherwise, it is taken for light on dark, as the relay does.
    foreground: tuple[int, ...] = (229, 229, 229)
    background: tuple[int, ...] = (0, 0, 0)
    joins_clusters: bool = False

    def learn(self, token: bytes) -> bool:
        """Says whether the token is an answer of the terminal's, and so no key."""
        if not _ANY_ANSWER.match(token):
            return False
        if _KITTY.fullmatch(token):
            self.kitty_keys = True
        elif found := _CLUSTERS.fullmatch(token):
            self.joins_clusters = found[1] in b"13"  # set, or always set
        elif found := _COLOUR.match(token):
            colour = tuple(int(part, 16) * 255 // (16 ** len(part) - 1) for part in found.groups()[1:])
            if found[1] == b"10":
                self.foreground = colour
            else:
                self.background = colour
        return True

    def passes(self, reply: bytes) -> bool:
        """Whether an emulator's answer to a job is true of this terminal too."""
        return self.kitty_keys or not _KITTY.fullmatch(reply)
