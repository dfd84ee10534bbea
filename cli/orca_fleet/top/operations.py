"""Work that takes a while, such as a start or a merge. It goes on in the background."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import Static

from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.top import child
from orca_fleet.top.asking import Asking, Note
from orca_fleet.top.dialog import Modal, key_line
from orca_fleet.top.emulator import Emulator
from orca_fleet.views import rows
from orca_proto import keys
from orca_proto.errors import FleetError
from orca_proto.names import printable

_Answer = TypeVar("_Answer")

# As many as its dialog has room for.
_LINES_KEPT = child.ROWS
# As many as a toast has room for.
_NOTICES_KEPT = 6
_KEYS = ("enter", "backspace", "tab", "up", "down", "left", "right")


class Operation:
    def __init__(self, title: str, fleet: AsyncFleet, on_change: Callable[["Operation"], None]) -> None:
        self.title = title
        # Its progress and its notices, and then only the notices.
        self.log: deque[str] = deque(maxlen=_LINES_KEPT)
        self.notices: deque[str] = deque(maxlen=_NOTICES_KEPT)
        # What is on its terminal, once a program has asked something there.
        self.terminal: Emulator | None = None
        self.child = child.Child(fleet, self._take_line, self._take_output)
        self.task: asyncio.Future[Any] = asyncio.Future()
        self.dialog: _Progress | None = None
        self.note: Note | None = None
        self.has_unseen_output = False
        self._on_change = on_change

    @property
    def line(self) -> str:
        return rows.line(f"{self.title}: {self.log[-1]}" if self.log else f"{self.title}\u2026")

    def cancel(self) -> None:
        if not self.task.done() and not (isinstance(self.task, asyncio.Task) and self.task.cancelling()):
            self._take_line("progress", "cancelling")
            self.task.cancel()

    def _take_line(self, kind: child.Kind, text: str) -> None:
        self.log.append(printable(text))
        if kind == "notice":
            self.notices.append(printable(text))
        self._on_change(self)

    def _take_output(self, output: bytes) -> None:
        if not self.terminal:
            self.terminal = Emulator()
            self.terminal.resize(child.COLUMNS, child.ROWS)
        self.terminal.feed(output)
        self.has_unseen_output = self.has_unseen_output or bool(output.strip())
        self._on_change(self)


class _Progress(Modal[None]):
    """An operation's log, or else its terminal, which gets the keys."""

    def __init__(self, operation: Operation) -> None:
        super().__init__()
        self._operation = operation
        self._text, self._keys = Static(), Static(classes="keys")
        self._is_typing = False

    def compose(self) -> ComposeResult:
        with Vertical() as box:
            box.border_title = Text(self._operation.title, "bold")
            yield self._text
            yield self._keys

    def on_mount(self) -> None:
        self.show()

    def show(self) -> None:
        operation = self._operation
        operation.has_unseen_output = False
        if operation.terminal:
            shown = list(map(Emulator.styled, operation.terminal.rows()))
            while shown and not shown[-1].plain.strip():
                shown.pop()
        else:
            shown = [Text(rows.line(each), no_wrap=True, overflow="ellipsis") for each in operation.log]
        self._text.update(Text("\n").join(shown) or Text("It has begun.", "dim"))
        if not operation.task.done():
            answer = "answers" if operation.terminal else ""
            self._keys.update(key_line({"typing": answer, "ctrl+c": "cancel", "esc": "hide"}))
        elif self._is_typing:  # the rest of a password must not be taken for the lists' keys
            self._keys.update(Text.assemble("It has ended.  ", key_line({"esc": "back"})))
        else:
            self.close(None)

    def on_key(self, event: events.Key) -> None:
        event.stop()
        event.prevent_default()
        if event.key == "escape":
            self.close(None)
        elif event.key == "ctrl+c":
            self._is_typing = False
            self._operation.cancel()
        elif event.key in _KEYS:
            self._type(keys.encode(event.key))
        elif event.character:
            self._type(event.character.encode())

    def on_paste(self, event: events.Paste) -> None:
        self._type(event.text.encode())

    def _type(self, typed: bytes) -> None:
        if self._operation.terminal:
            self._is_typing = not typed.endswith((b"\r", b"\n"))
            self._operation.child.type(typed)
            self.show()


class Operations:
    def __init__(self, fleet: AsyncFleet, asking: Asking, on_change: Callable[[], None]) -> None:
        """`on_change` is called when `running`, or the line of one, has changed."""
        self.running: list[Operation] = []
        self._fleet, self._asking, self._on_change = fleet, asking, on_change

    async def run(self, title: str, work: Awaitable[_Answer]) -> _Answer:
        """For a call that only waits for the controller."""
        return await self._follow(Operation(title, self._fleet, self._changed), work)

    async def run_in_child(self, title: str, call: child.Call[_Answer]) -> tuple[_Answer, list[str]]:
        """For a call that works on a repository. Returns its last notices too, and adds them to an error."""
        operation = Operation(title, self._fleet, self._changed)
        try:
            answer = await self._follow(operation, operation.child.run(call))
        except FleetError as error:
            said = operation.notices
            raise FleetError(error.code, error.message, "\n".join([error.hint, *said]).strip()) from None
        return answer, list(operation.notices)

    async def show(self, operation: Operation) -> None:
        if operation in self.running and not operation.dialog:
            self._asking.drop(operation.note)
            operation.note, operation.dialog = None, _Progress(operation)
            try:
                await self._asking.ask(operation.dialog)
            finally:
                operation.dialog = None

    async def _follow(self, operation: Operation, work: Awaitable[_Answer]) -> _Answer:
        task = asyncio.ensure_future(work)
        operation.task = task
        self.running.append(operation)
        self._on_change()
        self._asking.release_keys()
        try:
            await asyncio.wait([task])
        finally:
            if not task.done():  # its answer is no longer wanted, or the dashboard is closing
                task.cancel()
                await asyncio.gather(task, return_exceptions=True)
            self.running.remove(operation)
            self._asking.drop(operation.note)
            self._changed(operation)
        if task.cancelled():
            raise child.cancelled()
        return task.result()

    def _changed(self, operation: Operation) -> None:
        if operation.dialog:
            operation.dialog.show()
        elif operation.has_unseen_output and not operation.note and not operation.task.done():
            operation.note = self._asking.leave(
                f"{operation.title} asks something", lambda: self.show(operation)
            )
        self._on_change()
