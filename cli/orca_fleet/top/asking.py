"""Asking the person: dialogs, forms that keep what was typed, and notes that wait to be looked at."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

from textual.app import App

from orca_fleet.top.dialog import Dialog, Modal
from orca_fleet.top.form import Form, Values
from orca_fleet.top.panels import CursorList
from orca_fleet.views.rows import line
from orca_proto import request_ids
from orca_proto.errors import NO_ANSWER, FleetError
from orca_proto.names import printable

_Answer = TypeVar("_Answer")
# What a key does. Its answer is for the person to read.
Work = Awaitable[str | None]

# Long enough to read an error and its hint, or several lines.
_LONG_SECONDS = 10


@dataclass(eq=False)
class Note:
    """Something that has happened in the background, and needs a dialog."""

    text: str
    show: Callable[[], Work]


@dataclass
class _Draft:
    values: Values = field(default_factory=dict)
    error: str = ""
    # Kept if the outcome is unknown, so that sending the same again does nothing twice.
    request_id: str | None = None
    note: Note | None = None


def explained(error: FleetError) -> str:
    return f"{error.message}\n{error.hint}".strip()


class Asking:
    def __init__(self, app: App[None], on_change: Callable[[], None]) -> None:
        """`on_change` is called when `notes` has changed."""
        self.notes: list[Note] = []
        # The person has done nothing else since the last action, so a dialog would interrupt nothing.
        self.is_waiting = False
        self._app, self._on_change = app, on_change
        self._begun = asyncio.Event()
        # By subject, the latest last. Several starts may fail at once.
        self._drafts: dict[str, list[_Draft]] = defaultdict(list)

    async def begin(self, work: Work) -> None:
        """Returns once its dialog is open, so that text typed ahead is not taken for keys."""
        begun = self._begun = asyncio.Event()
        self.is_waiting = True
        self._app.clear_notifications()  # which would cover the dialog

        async def run() -> None:
            await self.report(work)
            begun.set()

        self._app.run_worker(run())
        await begun.wait()

    def release_keys(self) -> None:
        """For work that goes on without a dialog."""
        self._begun.set()

    async def report(self, work: Work) -> None:
        try:
            if said := await work:
                seconds = _LONG_SECONDS if "\n" in said else None
                self._app.notify(printable(said), timeout=seconds, markup=False)
        except FleetError as error:
            self.show_error(explained(error))

    def show_error(self, text: str) -> None:
        self._app.notify(printable(text).strip(), severity="error", timeout=_LONG_SECONDS, markup=False)

    async def ask(self, dialog: Modal[_Answer]) -> _Answer | None:
        answer: asyncio.Future[_Answer | None] = asyncio.Future()
        await self._app.push_screen(dialog, lambda given: None if answer.done() else answer.set_result(given))
        self.release_keys()
        return await answer

    async def confirm(self, title: str, text: str, verb: str) -> bool:
        return await self.ask(Dialog(title, text, {"y": verb, "n": "leave it"})) == "y"

    async def fill_in(
        self, subject: str, make: Callable[[Values], Form], submit: Callable[[Values, str], Work]
    ) -> str | None:
        """`submit` gets a request id too. If it fails, the form comes back as it was, with the cause."""
        drafts = self._drafts[subject]
        return await self._fill_in(drafts, drafts[-1] if drafts else _Draft(), make, submit)

    async def _fill_in(
        self,
        drafts: list[_Draft],
        draft: _Draft,
        make: Callable[[Values], Form],
        submit: Callable[[Values, str], Work],
    ) -> str | None:
        drafts[:] = [each for each in drafts if each is not draft]
        self.drop(draft.note)
        form = make(draft.values)
        form.complain(draft.error)
        is_submitted = await self.ask(form)
        values = form.values
        request_id = draft.request_id if values == draft.values else None
        if not is_submitted:
            drafts.append(_Draft(values, request_id=request_id))
            return None
        request_id = request_id or request_ids.generate()
        try:
            return await submit(values, request_id)
        except FleetError as error:
            failed = _Draft(values, explained(error), request_id if error.code in NO_ANSWER else None)
            drafts.append(failed)
            failed.note = self.leave(
                f"{form.heading}: {error.message}", lambda: self._fill_in(drafts, failed, make, submit)
            )
            return None

    def leave(self, text: str, show: Callable[[], Work]) -> Note:
        """Shows it at once only if that takes no keys from anything."""
        note = Note(text, show)
        if self.is_waiting and len(self._app.screen_stack) == 1 and isinstance(self._app.focused, CursorList):
            self._app.run_worker(self.report(show()))
        else:
            self.notes.append(note)
            self._on_change()
            self._app.notify(f"{line(text)}\ne in the list shows it", severity="warning", markup=False)
        return note

    def tell(self, title: str, text: str) -> None:
        """For an outcome that has to stay until it has been read."""

        async def show() -> None:
            await self.ask(Dialog(title, text))

        self.leave(f"{title}: {text}", show)

    def drop(self, note: Note | None) -> None:
        if note in self.notes:
            self.notes.remove(note)
            self._on_change()

    async def show_note(self) -> str | None:
        note = self.notes[0]
        self.drop(note)
        return await note.show()
