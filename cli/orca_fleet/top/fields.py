"""The fields of a form. Each has a `value`, which is text."""

import asyncio
import glob
import os
from collections.abc import Sequence

from rich.text import Text
from textual import events
from textual.binding import Binding
from textual.message import Message
from textual.suggester import Suggester
from textual.widget import Widget
from textual.widgets import Input, TextArea

from orca_proto.names import printable

YES, NO = "yes", "no"
_NEW_LINE_KEYS = ("ctrl+j", "alt+enter", "shift+enter")


async def _edit_in_order(field: Input | TextArea, event: events.Key) -> None:
    """Textual acts on a key such as Backspace only after the letters that arrived together with it."""
    for binding in Binding.make_bindings(field.BINDINGS):
        if binding.key == event.key:
            event.stop()
            event.prevent_default()
            await field.run_action(binding.action)
            return


def _pasted(event: events.Paste) -> str:
    return printable(event.text.replace("\r\n", "\n").replace("\r", "\n"))


class Line(Input):
    """One line of text. Up and down go through its `options`."""

    def __init__(self, value: str = "", placeholder: str = "", suggester: Suggester | None = None) -> None:
        super().__init__(value, placeholder, suggester=suggester, select_on_focus=False, compact=True)
        self.cursor_blink = False
        self.options: Sequence[str] = ()

    def put(self, value: str) -> None:
        self.value, self.cursor_position = value, len(value)

    async def on_key(self, event: events.Key) -> None:
        if event.key in ("up", "down") and self.options:
            event.stop()
            self.put(_beside(self.options, self.value, 1 if event.key == "down" else -1))
        else:
            await _edit_in_order(self, event)

    def _on_paste(self, event: events.Paste) -> None:
        """Input's own would keep only the first line."""
        event.prevent_default()
        event.stop()
        self.call_next(self.paste, _pasted(event))

    async def paste(self, text: str) -> None:
        self.replace(" ".join(text.splitlines()), *self.selection)


class Folders(Suggester):
    """Completes the path of a folder on this machine."""

    def __init__(self) -> None:
        super().__init__(use_cache=False, case_sensitive=True)

    async def get_suggestion(self, value: str) -> str | None:
        def look() -> str | None:
            start = os.path.expanduser(value)
            found = min(glob.glob(glob.escape(start) + "*/"), default=None)
            return printable(value + found[len(start) : -1]) if found and not os.path.isdir(start) else None

        return None if value.endswith("/") or "\0" in value else await asyncio.to_thread(look)


class Area(TextArea):
    """Text of several lines. Enter is the form's."""

    def __init__(self, value: str = "", placeholder: str = "") -> None:
        super().__init__(value, placeholder=placeholder, compact=True, highlight_cursor_line=False)
        self.cursor_blink = False

    @property
    def value(self) -> str:
        return self.text

    def on_mount(self) -> None:
        self.move_cursor(self.document.end)

    async def on_key(self, event: events.Key) -> None:
        if event.key in _NEW_LINE_KEYS:
            event.stop()
            self.type("\n")
        else:
            await _edit_in_order(self, event)

    def type(self, text: str) -> None:
        self.move_cursor(self.replace(text, *sorted(self.selection)).end_location)

    async def _on_paste(self, event: events.Paste) -> None:
        event.prevent_default()
        event.stop()
        await self.paste(_pasted(event))

    async def paste(self, text: str) -> None:
        self.type(text)


class Choice(Widget, can_focus=True):
    """One of a few words, which are all shown."""

    class Changed(Message):
        pass

    def __init__(self, options: Sequence[str], value: str | None = None) -> None:
        super().__init__()
        self.value = value or ""
        self.offer(options)

    def offer(self, options: Sequence[str]) -> None:
        """What has been chosen stays chosen, even if it is not among them."""
        self.options = list(dict.fromkeys(filter(None, [*options, self.value])))
        self.value = self.value or next(iter(self.options), "")
        self.refresh(layout=True)

    def render(self) -> Text:
        text = Text()
        for number, option in enumerate(self.options):
            chosen = option == self.value
            style = "reverse" if self.has_focus else "bold"
            start = len(text)
            # A space that does not break keeps an option on one line.
            word = printable(option).replace(" ", "\u00a0")
            text.append(f"[{word}]" if chosen else f"\u00a0{word}\u00a0", style if chosen else "dim")
            text.apply_meta({"option": number}, start, len(text))
            text.append(" ")
        return text

    def on_key(self, event: events.Key) -> None:
        if not self.options:
            return
        if step := {"left": -1, "up": -1, "right": 1, "down": 1, "space": 1}.get(event.key):
            self._choose(_beside(self.options, self.value, step))
        elif fitting := [each for each in self.options if each[0] == event.character]:
            self._choose(_beside(fitting, self.value, 1))
        else:
            return
        event.stop()

    def on_click(self, event: events.Click) -> None:
        if (number := event.style.meta.get("option")) is not None:
            self._choose(self.options[number])

    def _choose(self, value: str) -> None:
        self.value = value
        self.refresh()
        self.post_message(self.Changed())


Field = Line | Area | Choice


def switch(value: str | None, default: str = NO) -> Choice:
    return Choice([NO, YES], value or default)


def _beside(options: Sequence[str], value: str, step: int) -> str:
    return options[(options.index(value) + step) % len(options)] if value in options else options[0]
