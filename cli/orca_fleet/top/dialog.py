"""The plain dialog: some text, and keys that choose."""

from collections.abc import Mapping
from typing import ClassVar, TypeVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from orca_fleet.top.panels import priority_bindings
from orca_proto.names import printable

# A dialog's border, its padding and its scrollbar.
FRAME_COLUMNS = 5

_Answer = TypeVar("_Answer")


class Modal(ModalScreen[_Answer]):
    """Any screen above the lists. It has all the keys while it is open."""

    def close(self, answer: _Answer) -> None:
        """A second key may arrive before the screen has gone."""
        if self.is_active:
            self.dismiss(answer)


class Dialog(Modal[str | None]):
    """Gives the key that was chosen, or None for Escape."""

    BINDINGS: ClassVar[list[BindingType]] = priority_bindings(
        {
            "escape,ctrl+c": "back",
            "up": "scroll(-1)",
            "down": "scroll(1)",
            "pageup": "scroll(-10)",
            "pagedown": "scroll(10)",
        }
    )

    def __init__(self, title: str, text: str, keys: Mapping[str, str] | None = None) -> None:
        """A key with no label is not listed. With no keys to choose from, Enter closes it."""
        super().__init__()
        self._title = title
        self._text, self._key_line = Static(), Static(classes="keys")
        self.say(text, keys or {})

    def say(self, text: str, keys: Mapping[str, str]) -> None:
        self._keys = keys
        self._text.update(Text(printable(text)))
        self._key_line.update(key_line({**keys, "esc": "back"}))

    def compose(self) -> ComposeResult:
        with Vertical() as box:
            box.border_title = Text(self._title, "bold")
            yield VerticalScroll(self._text, can_focus=False)
            yield self._key_line

    def action_back(self) -> None:
        self.close(None)

    def action_scroll(self, lines: int) -> None:
        self.query_one(VerticalScroll).scroll_relative(y=lines, animate=False)

    def on_key(self, event: events.Key) -> None:
        if event.key in (self._keys or ["enter"]):
            event.stop()
            self.close(event.key)


def key_line(keys: Mapping[str, str], width: int | None = None) -> Text:
    """To fit a `width` it leaves keys out, from the end, but never the last two."""
    parts = [Text.assemble((key, "bold blue"), f" {what}") for key, what in keys.items() if what]
    while width and len(parts) > 2 and sum(len(part) + 2 for part in parts) - 2 > width:
        del parts[-3]
    return Text("  ").join(parts)
