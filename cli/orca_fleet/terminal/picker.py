"""Choosing one row of a list, on the lines below the shell's prompt, which are left empty again."""

import asyncio
import codecs
import contextlib
import re
import signal
import termios
import tty
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len, set_cell_size

from orca_fleet.terminal import console
from orca_proto.names import printable

# More would push what the person was reading off the screen. The list scrolls.
_MOST_ROWS = 10
# An escape byte with nothing behind it for this long is the Escape key.
_ESCAPE_SECONDS = 0.1
_KEY = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1bO.|\x1b[^\x1b]|.", re.DOTALL)
_UNFINISHED = re.compile(r"\x1b(\[[0-?]*[ -/]*|O)?\Z")
_MOVES = {
    **dict.fromkeys(("\x1b[A", "\x1bOA", "\x10", "\x1b[Z"), -1),
    **dict.fromkeys(("\x1b[B", "\x1bOB", "\x0e", "\t"), 1),
    "\x1b[5~": -_MOST_ROWS,
    "\x1b[6~": _MOST_ROWS,
}
_ENTER, _CANCEL, _ERASE, _CLEAR = ("\r", "\n"), ("\x1b", "\x03", "\x04"), ("\x7f", "\b"), ("\x15", "\x17")
_HELP = "arrows choose, typing filters, Enter goes on, Esc cancels"
_WIPE = "\r\x1b[J"


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


@dataclass
class Picker:
    """The list's state and its text, with no IO."""

    title: str
    rows: Sequence[Sequence[str]]
    note: str = ""
    typed: str = ""
    # Among the rows that match.
    position: int = 0

    def matching(self) -> list[int]:
        """The rows that have every typed word. Those whose name is or starts with the text come first."""
        words = self.typed.casefold().split()
        start = "".join(words[:1])
        names = [row[0].casefold() for row in self.rows]
        found = [n for n, row in enumerate(self.rows) if all(w in " ".join(row).casefold() for w in words)]
        return sorted(found, key=lambda n: (names[n] != start, not names[n].startswith(start)))

    def chosen(self) -> int | None:
        matching = self.matching()
        return matching[self.position] if matching else None

    def press(self, key: str) -> None:
        if key in _MOVES:
            self.position = max(0, min(self.position + _MOVES[key], len(self.matching()) - 1))
        elif key in _ERASE:
            self.typed, self.position = self.typed[:-1], 0
        elif key in _CLEAR:
            self.typed, self.position = "", 0
        elif key.isprintable():
            self.typed, self.position = self.typed + key, 0

    def drawn(self, columns: int, height: int) -> str:
        """It starts and ends with the cursor on its first line, so that no resize makes us lose our place."""

        def fit(text: str) -> str:
            return text if cell_len(text) < columns else set_cell_size(text, max(0, columns - 2)) + "…"

        matching = self.matching()
        more = f"{self.position + 1} of {len(matching)}; " if len(matching) > 1 else ""
        footer = [*filter(None, [_one_line(self.note)]), more + _HELP]
        room = max(1, min(_MOST_ROWS, height - 1 - len(footer)))
        first = max(0, self.position - room + 1)
        cells = [list(map(_one_line, row)) for row in self.rows]
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        lines = []
        for position, number in enumerate(matching[first : first + room], first):
            text = "  ".join(map(set_cell_size, cells[number], widths)).rstrip()
            lines.append(
                f"\x1b[7m{fit('> ' + text)}\x1b[0m" if position == self.position else fit("  " + text)
            )
        lines = lines or [fit("  nothing matches")]
        lines = [*lines, *(f"\x1b[2m{fit(each)}\x1b[0m" for each in footer)][: max(1, height - 1)]
        below = "".join(f"\r\n{line}" for line in lines)
        return f"{_WIPE}{below}\x1b[{len(lines)}A\r{fit(f'{self.title}: {self.typed}')}"


async def _keys(decoder: codecs.IncrementalDecoder) -> list[str]:
    """The next that are pressed. The end of the input counts as Escape."""
    data = await console.read_input()
    text = decoder.decode(data) if data else "\x1b"
    with contextlib.suppress(TimeoutError):
        while data and _UNFINISHED.search(text):
            data = await asyncio.wait_for(console.read_input(), _ESCAPE_SECONDS)
            text += decoder.decode(data)
    return _KEY.findall(text)


@contextlib.contextmanager
def _raw() -> Iterator[None]:
    """Drops what was typed ahead, so that a second Enter confirms nothing that has not been seen."""
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSAFLUSH)
    try:
        yield
    finally:
        with contextlib.suppress(OSError, termios.error):  # the terminal may have gone
            console.write(_WIPE.encode())
            termios.tcsetattr(0, termios.TCSANOW, before)


async def pick(title: str, rows: Sequence[Sequence[str]], note: str = "") -> int | None:
    """The number of the row that the person chose, or None if they chose none."""
    picker, decoder = Picker(title, rows, note), codecs.getincrementaldecoder("utf-8")("ignore")
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task

    is_open = asyncio.Event()

    def draw() -> None:
        if is_open.is_set():  # the loop may handle a resize after we have left
            console.write(picker.drawn(*(console.size() or (80, 24))).encode())

    with contextlib.ExitStack() as stack:
        is_open.set()
        stack.callback(is_open.clear)
        loop.add_signal_handler(signal.SIGWINCH, draw)
        loop.add_signal_handler(signal.SIGTERM, task.cancel)
        for number in (signal.SIGWINCH, signal.SIGTERM):
            stack.callback(loop.remove_signal_handler, number)
        stack.enter_context(_raw())
        while True:
            draw()
            for key in await _keys(decoder):
                if key in _CANCEL:
                    return None
                if key in _ENTER and picker.chosen() is not None:
                    return picker.chosen()
                picker.press(key)
