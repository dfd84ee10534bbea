"""Panels that draw only the lines in view, so that a thousand jobs cost no more than ten."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip


def priority_bindings(actions: Mapping[str, str]) -> list[BindingType]:
    """Bindings that take effect before the next key is looked at, which ordinary ones do not."""
    return [Binding(keys, action, priority=True) for keys, action in actions.items()]


class Panel(ScrollView, can_focus=False):
    ALLOW_SELECT = False

    def __init__(self, name: str, empty: str = "") -> None:
        super().__init__(id=name)
        self._empty = empty
        self._count = 0
        self._title = Text()
        self._line: Callable[[int], Text] = lambda _: Text()
        # What each row of the view shows now.
        self._drawn: dict[int, Text] = {}

    def set_title(self, title: Text) -> None:
        if title != self._title:
            self._title = self.border_title = title

    def fill(self, count: int, line: Callable[[int], Text], width: int = 0) -> None:
        """Draws again only the rows that now differ."""
        self._count, self._line = count, line
        self.virtual_size = Size(width, max(count, 1))
        self.redraw()

    def redraw(self) -> None:
        for y in range(self.size.height):
            if self._text(y) != self._drawn.get(y):
                self.refresh(Region(0, y, self.size.width, 1))

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return max(self._count, 1)

    def render_line(self, y: int) -> Strip:
        text = self._drawn[y] = self._text(y)
        left, width = self.scroll_offset.x, self.scrollable_content_region.width
        strip = Strip(text.render(self.app.console)).apply_style(self.rich_style)
        return strip.crop_extend(left, left + width, self.rich_style)

    def _text(self, y: int) -> Text:
        index = self.scroll_offset.y + y
        if index < self._count:
            return self._line(index)
        return Text("" if index else f" {self._empty}", "dim")


class CursorList(Panel, can_focus=True):
    """A list whose cursor is on the first item until it is used, and then stays with its item."""

    BINDINGS: ClassVar[list[BindingType]] = priority_bindings(
        {
            "up,k": "move(-1)",
            "down,j": "move(1)",
            "pageup": "move_pages(-1)",
            "pagedown": "move_pages(1)",
            "home": "move_pages(-1000000)",
            "end": "move_pages(1000000)",
        }
    )

    class Moved(Message):
        """Another item is under the cursor."""

    def __init__(self, name: str, empty: str) -> None:
        super().__init__(name, empty)
        self._keys: Sequence[str] = ()
        self.cursor = 0
        self.used = False

    @property
    def chosen(self) -> str | None:
        return self._keys[self.cursor] if self._keys else None

    def show(self, keys: Sequence[str], line: Callable[[int], Text], first: int = 0) -> None:
        """`first` is where the cursor is until it is used."""
        before, was_in_view = self.chosen, 0 <= self.cursor - self.scroll_offset.y < self.size.height
        self._keys = keys
        if not self.used:
            self.cursor = first
        elif before in keys:
            self.cursor = keys.index(before)
        self.show_lines(len(keys), line)
        if was_in_view:
            self._scroll_to_cursor()
        if self.chosen != before:
            self.post_message(self.Moved())

    def show_lines(self, count: int, line: Callable[[int], Text]) -> None:
        """For items with no keys. The cursor stays on its line."""
        self.cursor = max(0, min(self.cursor, count - 1))
        self.fill(count, line)

    def choose(self, key: str) -> None:
        self.move_to(self._keys.index(key))

    def move_to(self, index: int) -> None:
        self.used = True
        self.cursor = max(0, min(index, self._count - 1))
        self._scroll_to_cursor()
        self.redraw()
        self.post_message(self.Moved())

    def _scroll_to_cursor(self) -> None:
        self.scroll_to_region(Region(0, self.cursor, 1, 1), animate=False, immediate=True, force=True)

    def action_move(self, steps: int) -> None:
        self.move_to(self.cursor + steps)

    def action_move_pages(self, pages: int) -> None:
        self.action_move(pages * self.size.height)

    def on_click(self, event: events.Click) -> None:
        if offset := event.get_content_offset(self):
            self.move_to(self.scroll_offset.y + offset.y)

    def _text(self, y: int) -> Text:
        index = self.scroll_offset.y + y
        if index >= self._count:
            return super()._text(y)
        text, width = self._line(index), self.scrollable_content_region.width
        if index == self.cursor and self.has_focus:
            text = Text.assemble((f">{text.plain}", "reverse"))
            text.append(" " * (width - text.cell_len), "reverse")
        else:
            text = Text(" ") + text
        text.truncate(max(1, width), overflow="ellipsis")
        return text
