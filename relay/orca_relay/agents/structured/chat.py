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
    if len(lines) > _RESULT_LINES:
        lines[_RESULT_LINES:] = [f"[{len(lines) - _RESULT_LINES} more lines]"]
    return "\n".join(f"    {each[:200]}" for each in lines)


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
            return f"? {event.text}" + "".join(f"\n  {n}. {each}" for n, each in enumerate(event.options, 1))
        case Kind.ANSWER:
            return f"= {event.text}"
        case Kind.TURN_END if event.failed:
            return f"[its turn failed: {line(event.text)}]\n"
        case Kind.TURN_END:
            return "[interrupted]\n" if event.partial else ""
        case Kind.DROPPED if event.text:
            return f"[a prompt was dropped: {event.text}]"
        case Kind.NOTICE | Kind.REFUSED | Kind.EXITED if event.text:
            return f"[{event.text}]"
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
        """Opens the chat as `sync` left it, without reading the journal."""
        chat = cls(folder, tasks)
        chat.terminal.adopt()
        chat.terminal.end(record)
        return chat

    async def sync(self) -> bool:
        """Says whether all of it is on disk."""
        self.flush()
        if self.terminal.output.end:
            await asyncio.to_thread(disk.flush_path, self._path)
        return not self._unwritten

    def add(self, event: Event) -> None:
        line_break = "\n" if self._open else ""
        if event.partial and event.kind is self._open:
            text = event.text
        elif event.partial and event.kind in (Kind.TEXT, Kind.THINKING):
            marker = "~ " if event.kind is Kind.THINKING else ""
            text, self._open = line_break + marker + event.text, event.kind
        elif (whole := _whole(event)) is not None:
            text, self._open = f"{line_break}{whole}\n", None
        else:
            return
        self._unwritten += printable(text).encode()

    def flush(self) -> None:
        output = self.terminal.output
        try:
            while self._unwritten:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600), "wb", buffering=0) as file:
                    written = os.pwrite(file.fileno(), self._unwritten, output.end)
                del self._unwritten[:written]
                output.grow(output.end + written)
        except OSError as error:
            log.warning("a chat could not be written, and waits: %s", error)
