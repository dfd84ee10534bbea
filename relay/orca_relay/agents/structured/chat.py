"""A session as text to read, which is what `logs`, `screen` and `attach` show of it.

It follows from the journal alone, so it is the same bytes at the same offsets after every restart.
"""

import asyncio
import logging
import os
import textwrap
from pathlib import Path

from orca_machine.daemon.service import Tasks
from orca_machine.files import disk
from orca_proto.names import printable
from orca_proto.v1.model_pb2 import JobRecord
from orca_relay.agents.events import Event, Kind
from orca_relay.agents.shown_text import line
from orca_relay.agents.structured.state import summary
from orca_relay.holder.files import JobFiles
from orca_relay.terminal.terminal import Terminal

log = logging.getLogger(__name__)

# `transcript` has all of a tool's output.
_RESULT_LINES = 5


def _result(event: Event) -> str:
    lines = event.text.strip().splitlines() or ["failed" if event.failed else "ok"]
    more = [f"[{len(lines) - _RESULT_LINES} more lines]"] * (len(lines) > _RESULT_LINES)
    return "\n".join(f"    {each[:200]}" for each in [*lines[:_RESULT_LINES], *more])


def _whole(event: Event) -> str | None:
    match event.kind:
        case Kind.OPENED if event.key:
            return f"[it goes on from {event.key}; `orca-fleet transcript` has the earlier turns]"
        case Kind.SUBMITTED:
            return textwrap.indent(event.text, "> ", lambda _: True)
        case Kind.TEXT:
            return event.text
        case Kind.THINKING:
            return textwrap.indent(event.text, "~ ")
        case Kind.IMAGE:
            return f"[an image: {event.text}]"
        case Kind.TOOL_CALL:
            return f"* {line(summary(event))}"
        case Kind.TOOL_RESULT:
            return _result(event)
        case Kind.PERMISSION | Kind.QUESTION:
            return "\n".join(
                [f"? {event.text}", *(f"  {n}. {each}" for n, each in enumerate(event.options, 1))]
            )
        case Kind.ANSWER:
            return f"= {event.text}"
        case Kind.TURN_END if event.failed:
            return f"[its turn failed: {line(event.text)}]\n"
        case Kind.TURN_END:
            return "[interrupted]\n" if event.partial else ""
        case Kind.NOTICE | Kind.REFUSED | Kind.EXITED | Kind.DROPPED if event.text:
            return f"[{'a prompt was dropped: ' * (event.kind is Kind.DROPPED)}{event.text}]"
    return None


class Chat:
    def __init__(self, folder: Path, tasks: Tasks) -> None:
        files = JobFiles(str(folder / "chat"))
        self.terminal = Terminal(files, False, tasks, lambda *_: None)
        self._path = Path(files.segment(0))
        self._unwritten = bytearray()
        # The kind of the block that has not ended.
        self._open: Kind | None = None

    @classmethod
    def ended(cls, folder: Path, tasks: Tasks, record: JobRecord) -> "Chat":
        """As `sync` left it, with no look at the journal."""
        chat = cls(folder, tasks)
        chat.terminal.adopt()
        chat.terminal.end(record)
        return chat

    async def sync(self) -> bool:
        """Says whether all of it is on disk."""
        self.flush()
        if self.terminal.output.end:
            with self._path.open("rb") as file:
                await asyncio.to_thread(disk.flush, file.fileno())
        return not self._unwritten

    def add(self, event: Event) -> None:
        if event.partial and event.kind in (Kind.TEXT, Kind.THINKING):
            start = "\n" * bool(self._open) + "~ " * (event.kind is Kind.THINKING)
            text, self._open = start * (self._open is not event.kind) + event.text, event.kind
        elif (whole := _whole(event)) is not None:
            text, self._open = "\n" * bool(self._open) + f"{whole}\n", None
        else:
            return
        self._unwritten += printable(text).encode()

    def flush(self) -> None:
        output = self.terminal.output
        try:
            while self._unwritten:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with os.fdopen(
                    os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600), "wb", buffering=0
                ) as file:
                    written = os.pwrite(file.fileno(), self._unwritten, output.end)
                del self._unwritten[:written]
                output.grow(output.end + written)
        except OSError as error:
            log.warning("a chat could not be written, and waits: %s", error)
