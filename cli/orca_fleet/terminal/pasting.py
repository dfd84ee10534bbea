"""Sending a job the files that the person drops on its terminal, and the image that they paste.

- The job gets all other input unchanged and in order. Keys wait while a paste ahead of them is dealt with.
- If nothing is sent, for whatever reason, the job gets the paste as it was.
- Only the person's own input sends a file: see paste_parser.py, and `consent` in dropped.py.
"""

import asyncio
import contextlib
import re
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from orca_fleet.terminal import clipboard, console, dropped
from orca_fleet.terminal.dropped import Consent
from orca_fleet.terminal.held_keys import ENTER, HeldKeys
from orca_fleet.terminal.paste_parser import PASTE_END, PASTE_START, Kind, PasteParser, Piece
from orca_machine.files.scratch import scratch_folder
from orca_proto.errors import FleetError
from orca_proto.names import LOCAL, printable, shown
from orca_proto.plurals import count
from orca_proto.sizes import amount

if TYPE_CHECKING:
    from orca_fleet.client.fleet import AsyncFleet
    from orca_fleet.client.models.jobs import Job

# For the rest of an escape sequence. It is also how long the Escape key is delayed.
_SEQUENCE_SECONDS = 0.01
# For the rest of a paste.
_PASTE_SECONDS = 1.0
# For the person to say whether to send a file.
_QUESTION_SECONDS = 15.0
# Between banners, which the job may draw over. Most uploads are done before the first.
_BANNER_SECONDS = 0.3
_SEND_KEY = "ctrl-y"
_SEND = console.detach_pattern(_SEND_KEY)
_CTRL_C = console.detach_pattern("ctrl-c")
_ESCAPE = re.compile(rb"\x1b(?:\[27(?:;1(?::1)?)?u)?")
_ENQ = b"\x05"


class Receiver(Protocol):
    def take_keys(self, keys: bytes) -> None: ...

    def show_status(self, text: str) -> None:
        """Until the next. Empty takes it away."""

    def show_failure(self, text: str) -> None: ...


class Pasting:
    def __init__(self, fleet: "AsyncFleet", job: str, host: str, receiver: Receiver) -> None:
        self._fleet, self._job, self._host, self._receiver = fleet, job, host, receiver
        self._parser = PasteParser()
        self._job_writes = clipboard.JobWrites(fleet.connection)
        self._timer: asyncio.TimerHandle | None = None
        # While there is a task, it deals with the first of these, or with the keys behind an upload.
        self._waiting: deque[Piece] = deque()
        self._task: asyncio.Task[bytes] | asyncio.Task[None] | None = None
        self._held: HeldKeys | None = None
        self._arrived = asyncio.Event()
        self._is_sending = self._has_status = False

    def type(self, data: bytes) -> None:
        if self._timer:
            self._timer.cancel()
        self._add(self._parser.feed(data, time.monotonic()) if data else [])
        if self._parser.held:
            seconds = _PASTE_SECONDS if self._parser.holds_paste else _SEQUENCE_SECONDS
            self._timer = asyncio.get_running_loop().call_later(
                seconds, lambda: self._add(self._parser.release())
            )

    def watch(self, output: bytes) -> None:
        """For all that the job sends to the person's terminal."""
        self._job_writes.watch(output)
        if _ENQ in output:
            self._parser.expect_answer(time.monotonic())

    @property
    def is_busy(self) -> bool:
        return self._task is not None

    def give_up(self) -> None:
        """Passes on at once whatever waits, and sends no more of a file."""
        self._held = None
        if task := self._task:
            self._task = None
            task.cancel()
            self._end_status()
        waiting, self._waiting = [*self._waiting, *self._parser.release()], deque()
        self._pass_on(waiting)

    def _add(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            if self._task and piece.kind is Kind.REPORT:
                self._pass_on([piece])
            elif self._is_sending and piece.kind is Kind.KEYS and (found := _CTRL_C.search(piece.data)):
                self._waiting.append(Piece(Kind.KEYS, piece.data[: found.start()]))
                self._cancel()
                self._waiting.append(Piece(Kind.KEYS, piece.data[found.end() :]))
            else:
                self._waiting.append(piece)
        self._arrived.set()
        self._advance()

    def _cancel(self) -> None:
        """An Enter that waits is dropped, as it would send the prompt without its file."""
        self._waiting = deque(
            Piece(each.kind, ENTER.sub(b"", each.data)) if each.kind is Kind.KEYS else each
            for each in self._waiting
            if each.kind is not Kind.CLIPBOARD
        )
        self.give_up()
        self._receiver.show_failure("the upload was cancelled")

    def _advance(self) -> None:
        ready = []
        while self._waiting and not self._task:
            if self._waiting[0].kind in (Kind.DROP, Kind.CLIPBOARD):
                self._task = asyncio.create_task(self._replacement(self._waiting[0]))
                self._task.add_done_callback(self._finish)
            else:
                ready.append(self._waiting.popleft())
        self._pass_on(ready)

    def _pass_on(self, pieces: list[Piece]) -> None:
        if data := b"".join(each.data for each in pieces):
            self._receiver.take_keys(data)

    def _finish(self, task: "asyncio.Task[bytes]") -> None:
        error = None if task.cancelled() else task.exception()
        if task is not self._task:
            return
        self._task, piece = None, self._waiting.popleft()
        self._end_status()
        self._receiver.take_keys(piece.data if error or task.cancelled() else task.result() or piece.data)
        if error:
            cause = error.message if isinstance(error, FleetError) else str(error)
            self._receiver.show_failure(f"not sent: {cause}")
        held, self._held = self._held, None
        if held and self._waiting:
            self._task = asyncio.create_task(self._catch_up(held))
        self._advance()

    async def _catch_up(self, held: HeldKeys) -> None:
        await held.run(self._waiting, self._receiver.take_keys)
        self._task = None
        self._advance()

    def _status(self, text: str) -> None:
        self._has_status = True
        self._receiver.show_status(text)

    def _end_status(self) -> None:
        if self._has_status:
            self._receiver.show_status("")
        self._is_sending = self._has_status = False

    async def _replacement(self, piece: Piece) -> bytes:
        """What the job gets in place of the piece. Empty if nothing is sent."""
        if piece.kind is Kind.CLIPBOARD:
            return await self._send_clipboard()
        if not (files := await asyncio.to_thread(dropped.dropped_files, piece.text)):
            return b""
        is_bracketed, job = piece.data.startswith(PASTE_START), await self._fleet.job(self._job)
        if not job.agent and (not is_bracketed or (self._host == LOCAL and not job.sandbox)):
            return b""
        consent = dropped.consent(
            files, to_agent=bool(job.agent), may_be_planted=self._job_writes.is_recent()
        )
        if consent is Consent.NEVER or (consent is Consent.ASK and not await self._ask(files)):
            return b""
        return await self._send(job, files)

    async def _send_clipboard(self) -> bytes:
        job = await self._fleet.job(self._job)
        if not job.agent or not (image := await clipboard.image()):
            return b""
        with scratch_folder("orca-fleet-clipboard-") as folder:
            path = folder / f"clipboard{dropped.image_suffix(image)}"
            await asyncio.to_thread(path.write_bytes, image)
            return await self._send(job, [path])

    async def _ask(self, files: list[Path]) -> bool:
        """Any key but the one that sends declines. The job gets it too, unless it is Escape or Ctrl-C."""
        question = f"{_SEND_KEY} sends {_named(files)} to {self._host}; other keys paste the path"
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_QUESTION_SECONDS):
                while len(self._waiting) < 2:
                    self._status(question)
                    self._arrived.clear()
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(self._arrived.wait(), _BANNER_SECONDS)
        if len(self._waiting) < 2 or not self._has_status or self._waiting[1].kind is not Kind.KEYS:
            return False
        keys = self._waiting[1].data
        if answer := _SEND.match(keys) or _CTRL_C.match(keys) or _ESCAPE.fullmatch(keys):
            self._waiting[1] = Piece(Kind.KEYS, keys[answer.end() :])
        return bool(_SEND.match(keys))

    async def _send(self, job: "Job", files: list[Path]) -> bytes:
        from orca_fleet.client import attachments

        total = sum(map(attachments.measure, attachments.checked(files)))
        sent = dict.fromkeys(files, 0)

        def note(path: Path) -> Callable[[int], None]:
            return lambda passed: sent.update({path: passed})

        async def send_all() -> list[str]:
            connection = self._fleet.connection
            texts = [await attachments.give(connection, self._job, path, note(path)) for path in files]
            if job.agent and job.mode == "terminal":
                held = HeldKeys(self._fleet, self._job, list(map(attachments.name_of, files)))
                await held.look_before()
                self._held = held
            return texts

        self._is_sending = True
        sending = asyncio.create_task(send_all())
        try:
            while not (await asyncio.wait([sending], timeout=_BANNER_SECONDS))[0]:
                progress = f"{amount(sum(sent.values()))} of {amount(total)}"
                self._status(f"ctrl-c cancels; sending {progress}: {_named(files)}")
        finally:
            sending.cancel()
        # A host's text must not end its paste. Agents take a path for a file only if it is alone in one.
        texts = ("".join(filter(str.isprintable, each)).encode() for each in sending.result())
        return b"".join(PASTE_START + text + PASTE_END + b" " for text in texts)


def _named(files: list[Path]) -> str:
    return (
        printable(shown(bytes(files[0])).rpartition("/")[2]) if len(files) == 1 else count(len(files), "file")
    )
