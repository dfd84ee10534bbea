"""Attaching to a structured job: its log, with a line to type in below it."""

import asyncio
import codecs
import contextlib
import re
from typing import TYPE_CHECKING

from orca_fleet.client.models.jobs import Job
from orca_fleet.terminal import console
from orca_fleet.terminal.pasting import Pasting
from orca_machine.daemon import service
from orca_proto import attachments
from orca_proto.errors import FleetError
from orca_proto.names import printable

if TYPE_CHECKING:
    from orca_fleet.client.fleet import AsyncFleet
    from orca_fleet.terminal.session import Display

# How many earlier lines are shown.
_BACKLOG = 500
# How long leaving waits for a message that was sent just before it.
_FLUSH_SECONDS = 3.0
_PASTE_ON, _PASTE_START, _PASTE_END = "\x1b[?2004h", "\x1b[200~", "\x1b[201~"
_ENTER, _CTRL_C = "\r", "\x03"
_KEY = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|O.)|.", re.DOTALL)


def edited(draft: str, key: str) -> str:
    match key:
        case "\x7f" | "\b":
            return draft[:-1]
        case "\x15":
            return ""
        case "\x17":
            return re.sub(r"\S*\s*\Z", "", draft, count=1)
    return draft + key if key.isprintable() or key in "\n\t" else draft


class Chat:
    """It has the methods of a `Session`, and stands in for one."""

    def __init__(self, fleet: "AsyncFleet", job: Job, display: "Display", *, read_only: bool) -> None:
        self._fleet, self._job, self._display = fleet, job, display
        self.typing = not read_only
        self._help = display.way_out
        if not read_only:
            self._help += "; Enter sends or answers, and ctrl-c interrupts"
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._draft = ""
        # The log's last line, while it has not ended.
        self._unended = ""
        self._pasting = False
        self._files = Pasting(fleet, job.id, job.host, self)
        # Has the last row while a file is being sent.
        self._status = ""
        # What is still to be sent: a message, or None for an interrupt.
        self._outbox: asyncio.Queue[str | None] = asyncio.Queue()

    async def run(self) -> None:
        """Returns when the job has exited."""
        self._display.write(_PASTE_ON.encode())
        self._show(f"[{self._job.name} on {self._job.host}: {self._help}]\n")
        try:
            await service.race(self._follow(), self._send_all())
        finally:
            self._files.give_up()

    def type(self, keys: bytes) -> None:
        if self.typing:
            self._files.type(keys)

    def take_keys(self, keys: bytes) -> None:
        for key in _KEY.findall(self._decoder.decode(keys).replace("\r\n", "\r")):
            self._press(key)
        self._show()

    def show_status(self, text: str) -> None:
        self._status = text
        self._show()

    def show_failure(self, text: str) -> None:
        self._show(f"[{text}]\n")

    def reply(self, data: bytes) -> None:
        """A chat asks its terminal nothing."""

    def resize(self) -> None:
        self._show()

    async def flush(self) -> None:
        self._files.give_up()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._outbox.join(), _FLUSH_SECONDS)

    def _show(self, lines: str = "") -> None:
        """Writes them above the last row, which has the draft, or else the line that is still coming."""
        columns, _ = self._display.size()
        cells_each = 1 if (self._draft + self._unended + self._status).isascii() else 2  # at most
        room = columns // cells_each - 3
        last = f"> {self._draft[-room:]}" if self._draft or not self._unended else self._unended[-room:]
        last = f"[{self._status[:room]}]" if self._status else last
        text = printable(lines).replace("\n", "\r\n") + re.sub(r"\s", " ", printable(last))
        self._display.write(f"\r\x1b[K{text}".encode())

    async def _follow(self) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        async with contextlib.aclosing(self._fleet.logs(self._job.id, follow=True, tail=_BACKLOG)) as log:
            async for piece in log:
                text = self._unended + (decoder.decode(piece) if isinstance(piece, bytes) else "")
                lines, newline, self._unended = text.rpartition("\n")
                self._show(lines + newline)

    def _press(self, key: str) -> None:
        if key in (_PASTE_START, _PASTE_END):
            self._pasting = key == _PASTE_START
        elif self._pasting or key not in (_ENTER, _CTRL_C):
            self._draft = edited(self._draft, key.replace("\r", "\n"))
        elif key == _CTRL_C:  # clears the draft, or with none, interrupts
            if not self._draft:
                self._outbox.put_nowait(None)
            self._draft = ""
        elif self._draft.strip():
            self._outbox.put_nowait(self._draft)
            self._draft = ""

    async def _send_all(self) -> None:
        while True:
            text = await self._outbox.get()
            try:
                await (self._fleet.interrupt(self._job.id) if text is None else self._send(text))
            except FleetError as error:
                self._draft = self._draft or text or ""
                said = f"{error.message}. {error.hint}" if error.hint else f"{error.message}."
                self._show(f"[{said}]\n")
            self._outbox.task_done()

    async def _send(self, text: str) -> None:
        job = await self._fleet.job(self._job.id)
        if job.question:
            allow = console.ALLOWS.get(text.strip().lower()) if job.question.kind == "permission" else None
            await self._fleet.answer(
                job.id, allow=allow, text=text if allow is None else None, question=job.question.id
            )
            return
        (job,) = await self._fleet.prompt_or_keep(job.id, attachments.listed_last(text), None)
        if job.delivery == "queued":
            self._show(f"[queued: {job.delivery_reason}]\n")
