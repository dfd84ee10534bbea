"""A structured session's events, on disk. All else that is known of the session is rebuilt from them.

A line holds the events of one step, and how far the agent's output had then been read. So a step is there
whole or not at all, and after a restart each line of output counts once.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from orca_machine.files import disk
from orca_relay.agents.events import Event, Kind, damage
from orca_relay.agents.json_values import Json

FILE = "journal"
# What only the relay has a use for.
INTERNAL_KINDS = frozenset({Kind.SEND, Kind.SENT, Kind.OPENED})
GAUGES = frozenset({Kind.TOTAL, Kind.QUOTA})


class Step(msgspec.Struct):
    offset: int
    events: list[Event]


def read(line: Json) -> list[Event]:
    try:
        return msgspec.convert(line, Step).events
    except msgspec.ValidationError:
        return [damage("a step of the journal is damaged")]


def read_blocks(line: Json) -> list[Event]:
    """Like `read`, but a prompt is text, as it is in an agent's own transcript."""
    return [
        msgspec.structs.replace(each, kind=Kind.TEXT, key="") if each.kind is Kind.SUBMITTED else each
        for each in read(line)
    ]


def gauges(folder: Path) -> list[Event]:
    """The latest cost and quotas, by kind and key. Blocks."""
    latest: dict[tuple[Kind, str], Event] = {}
    with contextlib.suppress(FileNotFoundError):
        for step in Journal(folder).replay():
            latest |= {(each.kind, each.key): each for each in step.events if each.kind in GAUGES}
    return list(latest.values())


class Journal:
    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE
        self._end = 0

    def replay(self) -> Iterator[Step]:
        """Call this before `append`, which then overwrites a last line that a crash left unfinished."""
        with self.path.open("rb") as file:
            for line in file:
                if line.endswith(b"\n"):
                    self._end += len(line)
                    try:
                        yield msgspec.json.decode(line, type=Step)
                    except ValueError:
                        yield Step(0, [damage("a step of the journal is damaged")])

    def append(self, step: Step) -> None:
        line = msgspec.json.encode(step) + b"\n"
        with os.fdopen(os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.truncate(self._end)
            file.seek(self._end)
            file.write(line)
        self._end += len(line)

    def sync(self) -> None:
        """Blocks."""
        disk.flush_path(self.path)
