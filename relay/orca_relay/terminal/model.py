"""What the relay needs of a terminal emulator. One thread at a time may use a model."""

import importlib.util
from typing import NamedTuple, Protocol

from orca_proto.v1.model_pb2 import Screen


class Picture(NamedTuple):
    """Bytes that make a real terminal show what the model does. They are written in this order."""

    # From a reset terminal to the right screen, with the scrollback and the primary screen under it.
    stage: bytes
    # Input and display modes.
    modes: bytes
    # The visible rows, the margins, the cursor and the pen. It may follow an earlier `rows` directly.
    rows: bytes
    # The start of a sequence that the rest of the output completes.
    unfinished: bytes
    alternate: bool


class Model(Protocol):
    def feed(self, data: bytes) -> bytes:
        """Returns the terminal's answers to any queries in `data`."""

    def resize(self, columns: int, rows: int) -> bytes:
        """Returns the terminal's report of the new size, if the program asked for those."""

    def screen(self) -> Screen: ...

    def picture(self, columns: int, rows: int, scrollback: int) -> Picture:
        """For a terminal of the given size, with up to `scrollback` rows from above the screen."""

    def save(self) -> bytes | None:
        """None while it is in the middle of a very long sequence."""


def is_reduced() -> bool:
    """libghostty-vt has no build for musl, so that bundle carries avt."""
    return importlib.util.find_spec("pyghostty") is None


def new_model(saved: bytes | None = None) -> Model:
    if is_reduced():
        from orca_relay.terminal.reduced import Reduced

        return Reduced(saved)
    from orca_relay.terminal.ghostty import Ghostty

    return Ghostty(saved)
