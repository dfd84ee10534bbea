"""A job's folder. Its format is frozen, like the protocol.

claim      a symbolic link whose target says who took the start: a holder's identity, or "cancelled"
record     four slots of 2 KiB, each a CRC-32, a length and JSON. The file is written out in full
           before the job starts, so that a full disk cannot keep an exit from being recorded.
           The last slot is the relay's, and a file from version 0.1 ends before it.
sizes      the terminal's sizes: an offset, columns and rows each
log/OFFSET the output from that offset on, in hexadecimal. What no segment covers was lost.
"""

import json
import os
import struct
import zlib
from typing import Any, NamedTuple

from orca_machine.files import disk
from orca_machine.processes import Identity
from orca_relay.holder.protocol import RESIZE, VERSION

_SLOT_BYTES = 2048
_SLOT_HEADER = struct.Struct("!IH")
_SLOTS = _START, _EXIT, _LOSS, _STOP = range(4)
_CANCELLED = "cancelled"
# JSON may take six bytes for a character, and the reason has to fit its slot.
_REASON_LIMIT = 300


class Started(NamedTuple):
    holder: Identity
    child: Identity
    at: float


class NotStarted(NamedTuple):
    reason: str


class Exit(NamedTuple):
    code: int | None
    signal: int | None
    at: float
    end: int  # of the output
    # The cap, in bytes, if the kernel killed some process of the job for passing it.
    exceeded: int = 0
    # It ended by a SIGKILL that was not ours, and the kernel had killed for lack of memory while it ran.
    starved: bool = False
    # Its holder had been sent SIGTERM shortly before, as every process is at a shutdown.
    holder_signalled: bool = False


class Resize(NamedTuple):
    offset: int
    columns: int
    rows: int


def parse_exit(fields: dict[str, Any]) -> Exit:
    return Exit(**{name: fields[name] for name in Exit._fields if name in fields})


class JobFiles:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.log = f"{folder}/log"
        self._record = f"{folder}/record"
        self._claim = f"{folder}/claim"
        self._sizes = f"{folder}/sizes"

    def prepare(self) -> None:
        os.makedirs(self.log, 0o700)
        with open(self._record, "xb") as record:
            record.write(bytes(len(_SLOTS) * _SLOT_BYTES))

    def claim(self, holder: Identity | None) -> bool:
        """Takes the start for `holder`, or with None cancels it. Only the first call ever succeeds."""
        try:
            os.symlink(json.dumps(holder) if holder else _CANCELLED, self._claim)
        except (FileExistsError, FileNotFoundError):  # a cancelled start's folder is removed
            return False
        return True

    def claimant(self) -> Identity | None:
        target = os.readlink(self._claim)
        return None if target == _CANCELLED else Identity(*json.loads(target))

    def write_start(self, start: Started | NotStarted) -> None:
        if isinstance(start, NotStarted):
            start = NotStarted(start.reason[-_REASON_LIMIT:])
        self._write(_START, {"version": VERSION, **start._asdict()})
        disk.flush_path(self.folder)
        disk.flush_path(os.path.dirname(self.folder))

    def read_start(self) -> Started | NotStarted | None:
        fields = self._read(_START)
        if fields is None:
            return None
        if "reason" in fields:
            return NotStarted(fields["reason"])
        return Started(Identity(*fields["holder"]), Identity(*fields["child"]), fields["at"])

    def write_exit(self, exit: Exit) -> None:
        self._write(_EXIT, exit._asdict())

    def read_exit(self) -> Exit | None:
        fields = self._read(_EXIT)
        return parse_exit(fields) if fields else None

    def write_stop(self, ended_by: int) -> None:
        """This is not synced: the holder's write of the exit syncs both."""
        self._write(_STOP, {"ended_by": ended_by}, sync=False)

    def read_stop(self) -> int | None:
        """Why a relay began to stop the job while it ran, as an EndedBy."""
        fields = self._read(_STOP)
        return int(fields["ended_by"]) if fields else None

    def write_loss(self, cause: str) -> None:
        self._write(_LOSS, {"cause": cause[:_REASON_LIMIT]})

    def read_loss(self) -> str | None:
        """Why the log could not be written, the last time that it could not."""
        fields = self._read(_LOSS)
        return str(fields["cause"]) if fields else None

    def add_size(self, resize: Resize) -> None:
        descriptor = os.open(self._sizes, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            whole = os.lseek(descriptor, 0, os.SEEK_END) // RESIZE.size  # a full disk may have torn one
            os.pwrite(descriptor, RESIZE.pack(*resize), whole * RESIZE.size)
        finally:
            os.close(descriptor)

    def read_sizes(self) -> list[Resize]:
        try:
            with open(self._sizes, "rb") as sizes:
                data = sizes.read()
        except FileNotFoundError:
            return []
        whole = data[: len(data) // RESIZE.size * RESIZE.size]
        return [Resize(*fields) for fields in RESIZE.iter_unpack(whole)]

    def segment(self, offset: int) -> str:
        return f"{self.log}/{offset:016x}"

    def segments(self) -> list[int]:
        try:
            return sorted(int(name, 16) for name in os.listdir(self.log) if len(name) == 16)
        except FileNotFoundError:
            return []

    def _write(self, slot: int, fields: dict[str, Any], *, sync: bool = True) -> None:
        data = json.dumps(fields).encode()
        descriptor = os.open(self._record, os.O_WRONLY)
        try:
            os.pwrite(descriptor, _SLOT_HEADER.pack(zlib.crc32(data), len(data)) + data, slot * _SLOT_BYTES)
            if sync:
                disk.flush(descriptor)
        finally:
            os.close(descriptor)

    def _read(self, slot: int) -> dict[str, Any] | None:
        try:
            with open(self._record, "rb", buffering=0) as record:
                raw = os.pread(record.fileno(), _SLOT_BYTES, slot * _SLOT_BYTES).ljust(_SLOT_BYTES, b"\0")
        except FileNotFoundError:
            return None
        checksum, length = _SLOT_HEADER.unpack_from(raw)
        data = raw[_SLOT_HEADER.size :][:length]
        return dict(json.loads(data)) if length and zlib.crc32(data) == checksum else None
