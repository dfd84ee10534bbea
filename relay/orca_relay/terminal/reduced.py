"""The screen model on avt, for hosts that libghostty-vt has no build for.

avt keeps the cells, the cursor and the margins, and we add the modes, the title and the two queries that
programs wait for. It repaints no scrollback, links or kitty keyboard flags.
"""

import codecs
import re

import avt
import msgspec

from orca_proto import modes
from orca_proto.names import printable
from orca_proto.v1.model_pb2 import Screen, Size
from orca_relay.terminal.model import Picture

_OURS = re.compile(
    r"\x1b\[\?(?P<modes>[0-9;]{1,40})(?P<set>[hl])|\x1b\[(?P<query>6n|0?c)"
    r"|\x1b\][02];(?P<title>[^\x07\x1b]*)(?:\x07|\x1b\\)"
)
# The start of one of those, or of any other sequence, at the end of the output so far.
_UNFINISHED = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]?|\][^\x07\x1b]{0,4096}\x1b?)?\Z")
_ALTERNATE = {47, 1047, 1049}
_VT220 = b"\x1b[?62;22c"
# avt's dump has these as single characters, which a terminal that reads UTF-8 does not obey.
_SEVEN_BIT = {code: f"\x1b{chr(code - 0x40)}" for code in range(0x80, 0xA0)}


class _Saved(msgspec.Struct):
    size: tuple[int, int]
    dump: str
    modes: dict[int, bool]
    alternate: bool
    title: str
    held: str
    undecoded: bytes


class Reduced:
    def __init__(self, saved: bytes | None = None) -> None:
        state = _Saved((80, 24), "", dict(modes.PRIVATE_MODES), False, "", "", b"")
        if saved:
            state = msgspec.json.decode(saved, type=_Saved)
        self._state = state
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._decoder.setstate((state.undecoded, 0))
        self._vt = avt.Vt(*state.size, scrollback_limit=0)
        self._vt.feed_str(state.dump)

    def feed(self, data: bytes) -> bytes:
        state = self._state
        text = state.held + self._decoder.decode(data)
        end = match.start() if (match := _UNFINISHED.search(text, max(0, len(text) - 4200))) else len(text)
        text, state.held = text[:end], text[end:]
        replies, fed = [], 0
        for match in _OURS.finditer(text):
            if match["query"] == "6n":
                self._vt.feed_str(text[fed : match.start()])
                fed = match.start()
                column, row = self._cursor
                replies.append(b"\x1b[%d;%dR" % (row + 1, column + 1))
            elif match["query"]:
                replies.append(_VT220)
            elif match["modes"]:
                for mode in map(int, filter(None, match["modes"].split(";"))):
                    if mode in state.modes:
                        state.modes[mode] = match["set"] == "h"
                    elif mode in _ALTERNATE:
                        state.alternate = match["set"] == "h"
            else:
                state.title = printable(match["title"])
        self._vt.feed_str(text[fed:])
        return b"".join(replies)

    def resize(self, columns: int, rows: int) -> bytes:
        self._vt.resize(columns, rows)
        return b""

    def screen(self) -> Screen:
        state, (columns, rows), (column, row) = self._state, self._vt.size, self._cursor
        return Screen(
            size=Size(columns=columns, rows=rows),
            lines=[line.text.rstrip() for line in self._vt.view()],
            cursor_column=column,
            cursor_row=row,
            alternate=state.alternate,
            title=state.title,
            application_cursor_keys=state.modes[1],
            bracketed_paste=state.modes[2004],
            cursor_visible=state.modes[25],
        )

    def picture(self, columns: int, rows: int, scrollback: int) -> Picture:
        state, shown = self._state, self._vt
        if (columns, rows) != shown.size:
            shown = avt.Vt(*shown.size, scrollback_limit=0)
            shown.feed_str(self._vt.dump())
            shown.resize(columns, rows)
        changed = b"".join(
            b"\x1b[?%d%s" % (mode, b"h" if on else b"l")
            for mode, on in state.modes.items()
            if on != modes.PRIVATE_MODES[mode]
        )
        # The dump paints a blank primary screen, and then enters the alternate one by itself.
        blank = b"\x1b[?1047l" + modes.PLAIN_PEN + modes.NO_MARGINS + b"\x1b[?7h\x1b[H\x1b[J"
        painted = blank + shown.dump().translate(_SEVEN_BIT).encode()
        unfinished = state.held.encode() + self._decoder.getstate()[0]
        return Picture(b"", changed, painted, unfinished, state.alternate)

    def save(self) -> bytes | None:
        now = {"size": self._vt.size, "dump": self._vt.dump(), "undecoded": self._decoder.getstate()[0]}
        return msgspec.json.encode(msgspec.structs.replace(self._state, **now))

    @property
    def _cursor(self) -> tuple[int, int]:
        cursor = self._vt.cursor
        return min(cursor.col, self._vt.size[0] - 1), cursor.row
