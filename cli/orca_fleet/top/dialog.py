"""The one dialog: some text, keys that choose, and perhaps a line to type in."""

from collections.abc import Mapping
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Input, Static

_BREAK = "\u2424"


class _Line(Input):
    def _on_paste(self, event: events.Paste) -> None:
        """Input itself would keep only the first line. Here each line break is shown as a symbol."""
        self.replace(
            event.text.replace("\r\n", "\n").replace("\r", "\n").replace("\n", _BREAK), *self.selection
        )
        event.prevent_default()
        event.stop()


class Dialog(ModalScreen[str | None]):
    """Gives the key that was chosen or the text that was typed, or None for Escape."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,ctrl+c", "dismiss(None)", show=False),
        Binding("up", "scroll(-1)", show=False),
        Binding("down", "scroll(1)", show=False),
    ]

    def __init__(
        self, title: str, text: str, keys: Mapping[str, str] | None = None, *, draft: str | None = None
    ) -> None:
        """With a `draft`, even an empty one, it has a line to type in. A key with no label is not listed."""
        super().__init__()
        self._title, self._text, self._keys, self._draft = title, text, keys or {}, draft

    def compose(self) -> ComposeResult:
        choices = dict(self._keys)
        if self._draft is not None:
            choices["enter"] = "send"
        choices["esc"] = "back"
        with Vertical() as box:
            box.border_title = Text(self._title, "bold")
            with VerticalScroll(can_focus=False):
                yield Static(Text(self._text))
            if self._draft is not None:
                yield _Line(self._draft.replace("\n", _BREAK), select_on_focus=False)
            yield Static(key_line(choices), classes="keys")

    def on_mount(self) -> None:
        for line in self.query(Input):
            self.set_focus(line)

    def action_scroll(self, lines: int) -> None:
        self.query_one(VerticalScroll).scroll_relative(y=lines, animate=False)

    def on_key(self, event: events.Key) -> None:
        if event.key in self._keys and self.is_active:
            event.stop()
            self.dismiss(event.key)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if event.value.strip() and self.is_active:
            self.dismiss(event.value.replace(_BREAK, "\n"))


def key_line(keys: Mapping[str, str]) -> Text:
    return Text("  ").join(
        Text.assemble((key, "bold blue"), f" {what}") for key, what in keys.items() if what
    )
