"""Bringing a screen model up to an offset of the log. All of it runs in a worker thread."""

import contextlib
import re
import struct
from collections.abc import Sequence
from pathlib import Path

from orca_machine.files import atomic
from orca_proto import modes
from orca_relay.holder.files import Resize
from orca_relay.terminal.model import new_model
from orca_relay.terminal.output import Output

_BATCH_BYTES = 512 << 10
# A model further behind than this, as after a restart, takes only the modes from all but the last
# _KEPT_BYTES. That is enough to fill the screen and the scrollback again.
_SKIP_BYTES = 8 << 20
_KEPT_BYTES = 1 << 20
_MODE_CHANGE = re.compile(rb"\x1b\[(?:\?[0-9;]{1,40}[hl]|[<>=][0-9;]{0,10}[um])")
_LONGEST_MODE_CHANGE = 44
# The checkpoint's offset, and how many of the log's resizes it has had.
_CHECKPOINT = struct.Struct("!QQ")


class Replay:
    """A model with its place in the log. The checkpoint is a cache: without it, the log is read again."""

    def __init__(self, output: Output, checkpoint: Path, tty: bool) -> None:
        self._output = output
        self._checkpoint = checkpoint
        self._tty = tty
        atomic.remove_leftovers(checkpoint.parent, checkpoint.name)
        try:
            saved = checkpoint.read_bytes()
            self.offset, self._resizes = _CHECKPOINT.unpack_from(saved)
            self.model = new_model(saved[_CHECKPOINT.size :])
        except (OSError, ValueError, struct.error):
            self.offset = self._resizes = 0
            self.model = new_model()
        self._saved_offset = self.offset

    def save(self) -> None:
        if self.offset != self._saved_offset and (saved := self.model.save()):
            with contextlib.suppress(OSError):
                atomic.write(self._checkpoint, _CHECKPOINT.pack(self.offset, self._resizes) + saved)
                self._saved_offset = self.offset

    def advance(self, end: int, sizes: Sequence[Resize]) -> list[tuple[int, bytes]]:
        """Returns the model's answers to queries, each with an offset at or before its query."""
        replies: list[tuple[int, bytes]] = []
        skip_to = end - _KEPT_BYTES if end - self.offset > _SKIP_BYTES else 0
        while True:
            resize = sizes[self._resizes] if self._resizes < len(sizes) else None
            start = self.offset
            if resize and resize.offset <= start:
                self._resizes += 1
                reply = self.model.resize(resize.columns, resize.rows)
            elif start < end:
                stop = min(end, resize.offset) if resize else end
                reply = self._skim(min(stop, skip_to)) if start < skip_to else self._feed(stop)
            else:
                return replies
            if reply:
                replies.append((start, reply))

    def _feed(self, stop: int) -> bytes:
        data, missing = self._output.read(self.offset, min(_BATCH_BYTES, stop - self.offset))
        self.offset += len(data) + missing
        if missing:
            return self.model.feed(modes.CANCEL)
        return self.model.feed(data if self._tty else as_terminal(data))

    def _skim(self, stop: int) -> bytes:
        data, missing = self._output.read(self.offset, min(_BATCH_BYTES, stop - self.offset))
        cut = data.rfind(b"\x1b", max(1, len(data) - _LONGEST_MODE_CHANGE))
        if cut > 0:
            data = data[:cut]  # the next batch begins with that sequence, whole
        self.offset += len(data) + missing
        if b"\x1b" in data:
            self.model.feed(modes.CANCEL + b"".join(_MODE_CHANGE.findall(data)))
        return b""


def as_terminal(data: bytes) -> bytes:
    """Output from pipes, with the carriage returns that a PTY would have added."""
    return data.replace(b"\n", b"\r\n")
