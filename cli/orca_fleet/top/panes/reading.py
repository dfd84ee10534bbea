"""Reading a pane's scrollback with the keys. The line that one is on is the selection."""

from collections.abc import Callable

from textual import events

from orca_fleet.top.panes.pane import Pane

_HINTS = {
    "\u2191\u2193": "move",
    "/": "find",
    "n N": "again",
    "v": "select from here",
    "y": "copy",
    "esc": "back",
}
_SIDEWAYS_COLUMNS = 8


class Reading:
    def __init__(self, pane: Pane, copy: Callable[[str], None]) -> None:
        self.pane, self._copy = pane, copy
        self._picture, self._history = pane.picture, pane.picture.history
        self._extends = self._finding = self._missed = False
        self._wanted = ""
        self._go(self._history.top + pane.screen.terminal.cursor[1])

    def hints(self) -> dict[str, str]:
        if self._finding:
            return {"find:": f"{self._wanted}\u2588", "enter": "upwards", "esc": "back"}
        return {"not found:": self._wanted if self._missed else "", **_HINTS}

    def press(self, key: events.Key) -> bool:
        """Says whether the reading goes on."""
        self._missed = False
        if self._finding:
            self._edit(key)
            return True
        page = max(1, self._picture.region.height - 1)
        steps = {"up": -1, "k": -1, "down": 1, "j": 1, "pageup": -page, "pagedown": page, "b": -page}
        steps |= {"space": page, "ctrl+u": -page // 2, "ctrl+d": page // 2}
        match key.key:
            case name if name in steps:
                self._go(self._row + steps[name])
            case "g" | "home":
                self._go(0)
            case "G" | "end":
                self._go(self._history.count)
            case "left" | "h":
                self._picture.scroll(0, -_SIDEWAYS_COLUMNS)
            case "right" | "l":
                self._picture.scroll(0, _SIDEWAYS_COLUMNS)
            case "slash" | "question_mark":
                self._finding, self._wanted = True, ""
            case "n" | "N":
                self._find(upwards=key.key == "n")
            case "v" | "V":
                self._extends = not self._extends
                self._go(self._row)
            case "y" | "enter":
                self._copy(self._history.selected_text())
                return False
            case "escape" | "q" | "ctrl+c":
                return False
        return True

    @property
    def _row(self) -> int:
        selection = self._history.selection
        return selection[1][1] if selection else self._history.top

    def _go(self, row: int) -> None:
        row, last = max(0, min(row, self._history.count - 1)), self.pane.size()[0] - 1
        selection = self._history.selection
        start = selection[0][1] if selection and self._extends else row
        self._history.select(*(((0, start), (last, row)) if start <= row else ((last, start), (0, row))))
        self._picture.reveal(row)

    def _edit(self, key: events.Key) -> None:
        if key.key in ("enter", "escape", "ctrl+c"):
            self._finding = False
            if key.key == "enter":
                self._find(upwards=True)
        elif key.key == "backspace":
            self._wanted = self._wanted[:-1]
        elif key.is_printable:
            self._wanted += key.character or ""

    def _find(self, *, upwards: bool) -> None:
        row = self._history.find(self._wanted, self._row, upwards=upwards) if self._wanted else None
        self._missed = row is None
        if row is not None:
            self._go(row)
