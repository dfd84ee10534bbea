"""A dialog with fields to fill in."""

import asyncio
from collections.abc import Mapping
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.widgets import Static

from orca_fleet.top.dialog import Modal, key_line
from orca_fleet.top.fields import Area, Choice, Field, Line
from orca_fleet.top.panels import priority_bindings
from orca_proto.names import printable

# By the label of each field.
Values = dict[str, str]
# More would push the other fields out of 24 rows.
_OPTIONS_SHOWN = 4


class Form(Modal[bool]):
    """Gives whether it was submitted. Either way, `values` has what was typed."""

    BINDINGS: ClassVar[list[BindingType]] = priority_bindings(
        {
            "escape,ctrl+c": "close",
            "enter": "submit",
            "tab": "go(1)",
            "shift+tab": "go(-1)",
            "pageup": "page(-1)",
            "pagedown": "page(1)",
        }
    )

    def __init__(
        self, title: str, verb: str, fields: Mapping[str, Field], *, about: str = "", first: str | None = None
    ) -> None:
        """`first` is the label of the field that has the cursor. A lone field's label is not shown."""
        super().__init__()
        self.heading, self._verb, self._fields = title, verb, fields
        self._first = fields[first or next(iter(fields))]
        self._about, self._error = Static(classes="about"), Static(classes="error")
        self._options = {label: Static(classes="options") for label in fields}
        self._keys = Static(classes="keys")
        self._texts = VerticalScroll(self._error, self._about, can_focus=False, classes="texts")
        self.describe(about)
        self.complain("")

    @property
    def values(self) -> Values:
        return {label: field.value for label, field in self._fields.items()}

    def describe(self, text: str) -> None:
        _put(self._about, text)

    def complain(self, text: str) -> None:
        _put(self._error, text)

    def fault(self) -> str | None:
        """For a subclass: why it cannot be submitted as it is."""
        return None

    def changed(self, field: Field) -> None:
        """For a subclass."""

    def compose(self) -> ComposeResult:
        with Vertical() as box:
            box.border_title = Text(self.heading, "bold")
            yield self._texts
            with VerticalScroll(can_focus=False, classes="fields"):
                for label, field in self._fields.items():
                    with Horizontal():
                        if len(self._fields) > 1:
                            yield Static(label, classes="label")
                        yield field
                    yield self._options[label]
            yield self._keys

    def on_mount(self) -> None:
        self.set_focus(self._first)
        self.show_help()

    def on_descendant_focus(self) -> None:
        self.show_help()

    def on_input_changed(self, event: Line.Changed) -> None:
        event.stop()
        assert isinstance(event.input, Line)
        self.changed(event.input)
        self.show_help()

    def on_choice_changed(self) -> None:
        for field in self._fields.values():
            if isinstance(field, Choice):
                self.changed(field)

    def on_key(self, event: events.Key) -> None:
        if event.key in ("up", "down"):
            event.stop()
            self.action_go(1 if event.key == "down" else -1)

    def show_help(self) -> None:
        """The options of the field with the cursor, and its keys."""
        focused = self.focused
        for label, field in self._fields.items():
            if isinstance(field.parent, Horizontal):
                field.parent.set_class(field is focused, "current")
            listed = list(field.options) if field is focused and isinstance(field, Line) else []
            at = listed.index(field.value) if field.value in listed else 0
            start = max(0, at - _OPTIONS_SHOWN + 1)
            shown = [
                Text(printable(each), "bold" if each == field.value else "dim")
                for each in listed[start : start + _OPTIONS_SHOWN]
            ]
            self._options[label].display = bool(shown)
            self._options[label].update(Text("\n").join(shown))
        keys = {
            "enter": self._verb,
            "ctrl+j": "new line" if isinstance(focused, Area) else "",
            "\u2190\u2192": "choose" if isinstance(focused, Choice) else "",
            "\u2191\u2193": "choose" if isinstance(focused, Line) and focused.options else "",
            "\u2192": "complete" if isinstance(focused, Line) and focused.suggester else "",
            "tab": "next" if len(self._fields) > 1 else "",
            "esc": "back",
        }
        self._keys.update(key_line(keys))

    def action_go(self, step: int) -> None:
        fields = list(self._fields.values())
        at = next((at for at, field in enumerate(fields) if field is self.focused), 0)
        field = fields[(at + step) % len(fields)]
        self.set_focus(field)
        if isinstance(field, Line):  # so that typing replaces what is offered
            field.call_later(field.select_all)

    def action_page(self, step: int) -> None:
        self._texts.scroll_relative(y=step * max(1, self._texts.size.height - 1), animate=False)

    async def action_close(self) -> None:
        await self._catch_up()
        self.close(False)

    async def action_submit(self) -> None:
        await self._catch_up()
        if fault := self.fault():
            self.complain(fault)
        else:
            self.close(True)

    async def _catch_up(self) -> None:
        """Each field has its own queue of keys, which Enter and Escape overtake."""
        for field in self._fields.values():
            reached = asyncio.Event()
            if field.call_later(reached.set):
                await reached.wait()


class TextForm(Form):
    """Only a text, which may not be empty."""

    LABEL = "Text"

    def __init__(self, title: str, about: str, area: Area, verb: str = "send") -> None:
        super().__init__(title, verb, {self.LABEL: area}, about=about)

    def fault(self) -> str | None:
        return None if self.values[self.LABEL].strip() else "Nothing has been typed."


def _put(widget: Static, text: str) -> None:
    widget.update(Text(printable(text).strip("\n")))
    widget.display = bool(text)
