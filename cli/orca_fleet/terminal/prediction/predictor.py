"""The filter between a job's output and the display. Each call returns the bytes to write there.

Guesses are undone before any of the job's output and drawn again after it, so the job's bytes always meet the
terminal as the job left it.
"""

from orca_fleet.terminal.prediction.drawing import Drawing, drawing
from orca_fleet.terminal.prediction.keys import Key, KeyReader, Kind
from orca_fleet.terminal.prediction.shadow import Shadow
from orca_fleet.terminal.prediction.typed_line import TypedLine
from orca_proto.modes import BEGIN_UPDATE, END_UPDATE

# Holds the place of a character that has not been typed yet. No drawing has it otherwise.
_UNKNOWN = "\uffff"
_UNKNOWN_BYTES = _UNKNOWN.encode()
_ASCII = frozenset(bytes([code]) for code in range(ord(" "), ord("~") + 1))


class Predictor:
    def __init__(self) -> None:
        self._shadow = Shadow()
        # The first of each takes up to 0.1 s, which a key should not wait for.
        self._shadow.line()
        self._shadow.pen()
        self._keys = KeyReader()
        self._line: TypedLine | None = None
        self._drawn = Drawing()
        # The job's pen, if guesses can be drawn now. It is read ahead of the next key, as that takes a while.
        self._pen: str | None = None
        self._prepared: Drawing | None = None

    @property
    def knows_screen(self) -> bool:
        return self._line is not None

    @property
    def deadline(self) -> float | None:
        """When to call `refresh`, unless another call comes first."""
        return self._line.deadline if self._line and self._drawn.draw else None

    def start(self, columns: int, rows: int, number: int) -> None:
        """A full repaint is about to come. `number` is of the latest message that was sent."""
        self._shadow.reset(columns, rows)
        self._line = TypedLine(self._shadow.line(), number)

    def stop(self, columns: int) -> bytes:
        """Takes back what is drawn, if a display of this width can. Guesses nothing until `start`."""
        drawn, self._drawn, self._line = self._drawn, Drawing(), None
        self._pen = self._prepared = None
        return drawn.undo if drawn.end < columns else b""

    def prepare(self, now: float) -> None:
        """Works out the drawing for one more character, so that `at_once` has only to fill it in."""
        line = self._line
        if line and self._pen is not None and self._keys.is_between_keys and line.would_show_text(now):
            keys = [*line.shown(now), Key(Kind.TEXT, _UNKNOWN)]
            self._prepared = drawing(line.line, line.field, keys, self._pen)

    def at_once(self, data: bytes, now: float) -> bytes:
        """What `type` would draw, if that was prepared. `type` has to follow, and then has nothing to add."""
        prepared, line = self._prepared, self._line
        if not prepared or not line or data not in _ASCII or line.is_overdue(now):
            return b""
        undo = self._drawn.undo
        self._drawn = Drawing(prepared.draw.replace(_UNKNOWN_BYTES, data), prepared.undo, prepared.end)
        return undo + self._drawn.draw

    def type(self, data: bytes, number: int, now: float) -> bytes:
        keys, self._prepared = self._keys.read(data), None
        if not keys or not self._line:
            return b""
        if self._line.is_idle and self._shadow.is_at_rest:
            self._line.see(self._shadow.line(), now)
        self._line.type(keys, number, now)
        return self.refresh(now)

    def received(self, number: int, now: float) -> None:
        if self._line:
            self._line.received(number, now)

    def output(self, data: bytes, now: float) -> bytes:
        if not self._line:
            return data
        self._shadow.feed(data)
        self._pen = self._prepared = None
        if not self._line.is_idle and self._shadow.is_at_rest:
            self._line.see(self._shadow.line(), now)
            self._pen = self._shadow.pen()
        undo, self._drawn = self._drawn.undo, self._drawing(now)
        if not undo and not self._drawn.draw:
            return data
        # Ours go inside the job's synchronized update, where the terminal does not show them flicker.
        begin = BEGIN_UPDATE if data.startswith(BEGIN_UPDATE) else b""
        end = END_UPDATE if data.endswith(END_UPDATE) else b""
        return begin + undo + data.removeprefix(begin).removesuffix(end) + self._drawn.draw + end

    def refresh(self, now: float) -> bytes:
        before, self._drawn, self._prepared = self._drawn, self._drawing(now), None
        return b"" if self._drawn == before else before.undo + self._drawn.draw

    def _drawing(self, now: float) -> Drawing:
        if not self._line or self._pen is None or not (keys := self._line.shown(now)):
            return Drawing()
        return drawing(self._line.line, self._line.field, keys, self._pen)
