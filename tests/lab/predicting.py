"""A predictor between a real emulator and a scripted job, with a clock that the test moves."""

from pyghostty import ffi, lib

from orca_fleet.terminal.prediction.predictor import Predictor
from orca_machine.screens import cells
from orca_machine.screens.terminal import Terminal

PASTE_ON, PASTE_OFF = "\x1b[?2004h", "\x1b[?2004l"
BACKSPACE, LEFT, RIGHT = "\x7f", "\x1b[D", "\x1b[C"


def _bytes(data):
    return data.encode() if isinstance(data, str) else data


def state(terminal):
    """All that a program, a person or a copy could tell two terminals apart by. It moves the cursor."""
    (columns, rows), raw, empty = terminal.size, ffi.new("GhosttyCell*"), []
    for y in range(rows):
        ref = terminal.ref(0, y)
        for ref.x in range(columns):
            lib.ghostty_grid_ref_cell(ref, raw)
            empty.append((cells.code_point(raw[0]), cells.is_link(raw[0]), cells.is_protected(raw[0])))
    found = [cells.read(terminal.handle, 1000, columns), empty, terminal.mode(2026), terminal.mode(25)]
    for _ in ("as it is", "as it was saved"):
        found += [terminal.cursor, terminal.get("cursor_pending_wrap", "bool")]
        found.append(terminal.formatted("style", "hyperlink", "charsets", "protection", "scrolling_region"))
        terminal.feed(b"\x1b8")
    return found


class Predicting:
    """`screen` is what the person sees, and `plain` gets the job's output alone."""

    def __init__(self, columns=40, rows=5):
        self.screen, self.plain = Terminal(columns, rows), Terminal(columns, rows)
        self.replies, self.plain_replies = [], []
        self.screen.on_reply(self.replies.append)
        self.plain.on_reply(self.plain_replies.append)
        self.written = bytearray()
        self.now, self.number = 0.0, 1
        self.predictor = Predictor()
        self.predictor.start(columns, rows, self.number)
        self.arrive()

    def type(self, *keys):
        for key in map(_bytes, keys):
            self.number += 1
            self._show(self.predictor.at_once(key, self.now))
            self._show(self.predictor.type(key, self.number, self.now))

    def arrive(self, number=None):
        self.predictor.received(number or self.number, self.now)

    def output(self, data):
        self.plain.feed(_bytes(data))
        self._show(self.predictor.output(_bytes(data), self.now))

    def answer(self, data):
        """A round trip later, all that was typed has arrived, and the job prints this."""
        self.wait(0.15)
        self.arrive()
        self.output(data)

    def wait(self, seconds):
        self.now += seconds
        if (deadline := self.predictor.deadline) is not None and deadline <= self.now:
            self._show(self.predictor.refresh(self.now))

    def stop(self):
        self._show(self.predictor.stop(self.screen.size[0]))

    def begin(self, prompt=f"{PASTE_ON}$ ", text="e"):
        """A prompt, at which the job has echoed this."""
        self.answer(prompt)
        self.type(*text)
        self.answer(text)
        return self

    def row(self):
        """The cursor's row, with a bar at the cursor."""
        x, y = self.screen.cursor
        rows = self.screen.text().split("\n")
        text = (rows[y] if y < len(rows) else "").ljust(x)
        return f"{text[:x]}|{text[x:]}"

    def marked(self):
        y = self.screen.cursor[1]
        return [x for x in range(self.screen.size[0]) if self.screen.style(x, y)["underline"]]

    def _show(self, data):
        self.written += data
        self.screen.feed(data)
        self.predictor.prepare(self.now)
