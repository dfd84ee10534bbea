"""Reading a file of JSON lines that another program is writing, from either end, in bounded memory."""

from collections.abc import Callable, Iterator
from typing import BinaryIO

from orca_relay.agents.events import Event, damage
from orca_relay.agents.json_values import Json, decode_object

Reader = Callable[[Json], list[Event]]

# A line with a large image takes about 7 MB. One that is longer is skipped, with a notice.
LINE_LIMIT = 12 << 20
_BLOCK_BYTES = 256 << 10


def _events(line: bytes, offset: int, read: Reader) -> list[Event]:
    if not line.strip():
        return []
    found = decode_object(line)
    return [damage(f"the line at byte {offset} is damaged")] if found is None else read(found)


def _too_long(offset: int) -> list[Event]:
    return [damage(f"the line at byte {offset} is longer than {LINE_LIMIT >> 20} MiB")]


def forwards(file: BinaryIO, offset: int, read: Reader) -> Iterator[tuple[list[Event], int]]:
    """Each line's events, and where the next begins. A last line that is half written is left for later."""
    file.seek(offset)
    while line := file.readline(LINE_LIMIT):
        start, too_long = offset, len(line) == LINE_LIMIT
        offset += len(line)
        while too_long and not line.endswith(b"\n") and (line := file.readline(_BLOCK_BYTES)):
            offset += len(line)
        if not line.endswith(b"\n") and (too_long or decode_object(line) is None):
            return
        yield _too_long(start) if too_long else _events(line, start, read), offset


def backwards(file: BinaryIO, end: int, read: Reader) -> Iterator[tuple[list[Event], int]]:
    """Each line's events and where it begins, last first. A last line that is half written has none."""
    last = True
    for start in _starts(file, end):
        file.seek(start)
        if end - start >= LINE_LIMIT:
            yield _too_long(start), start
        elif (line := file.read(end - start)).endswith(b"\n") or not last or decode_object(line):
            yield _events(line, start, read), start
        else:
            yield [], start
        end, last = start, False


def _starts(file: BinaryIO, end: int) -> Iterator[int]:
    position = end - 1  # a newline at the very end starts no line
    while position > 0:
        start = max(0, position - _BLOCK_BYTES)
        file.seek(start)
        block = file.read(position - start)
        index = len(block)
        while (index := block.rfind(b"\n", 0, index)) >= 0:
            yield start + index + 1
        position = start
    if end:
        yield 0
