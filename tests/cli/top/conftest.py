import contextlib

import pytest

from tests.lab.lab import PROGRAM
from tests.lab.terminal import Terminal
from tests.lab.waiting import eventually


class Lists(Terminal):
    def reads(self, text):
        """As `sees`, for text that a dialog may wrap."""

        def squeezed(text):
            return "".join(text.replace("\u2502", "").split())

        eventually(lambda: squeezed(text) in squeezed(self.text()), lambda: f"{text!r}:\n{self.text()}")

    def lacks(self, text):
        eventually(lambda: text not in self.text(), lambda: f"the end of {text!r}:\n{self.text()}")

    def escape(self, title):
        """Waits, since a key right after Escape would be read as one with Alt."""
        self.type("\x1b")
        self.lacks(title)

    def leave_pane(self):
        self.sees("ctrl-\\ list")
        self.type("\x1c")
        self.sees("ctrl-\\ panes")

    def click(self, text, times=1):
        y, line = next((y, line) for y, line in enumerate(self.text().splitlines(), 1) if text in line)
        x = line.index(text) + 1
        self.type(f"\x1b[<0;{x};{y}M\x1b[<0;{x};{y}m" * times)


@pytest.fixture
def open_lists(lab):
    """By default in a folder that is in no repository."""
    with contextlib.ExitStack() as stack:

        def open_lists(cwd=lab.laptop, **size):
            top = stack.enter_context(contextlib.closing(Lists([PROGRAM, "top"], lab.env, cwd, **size)))
            top.sees("connected")
            return top

        yield open_lists
