"""Writing a job's output. The offset counts every byte, whether or not the disk took it."""

import contextlib
import os

from orca_relay.holder.files import JobFiles

# The oldest segment goes whole, so a full log holds between 15/16 of its limit and all of it.
_SEGMENTS = 16


class LogWriter:
    def __init__(self, files: JobFiles, limit: int) -> None:
        self.end = 0
        self._files = files
        self._limit = limit
        self._segment_bytes = max(1, limit // _SEGMENTS)
        self._kept: list[tuple[int, int]] = []  # each closed segment's offset and length
        self._start = 0
        self._descriptor: int | None = None
        self._cause = ""

    def append(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        try:
            while rest:
                if self._descriptor is None:
                    self._descriptor = self._open()
                written = os.write(self._descriptor, rest[: self._start + self._segment_bytes - self.end])
                self.end += written
                rest = rest[written:]
                if self.end - self._start == self._segment_bytes:
                    self.close()
        except OSError as error:
            self.close()
            self.end += len(rest)
            if error.strerror != self._cause:
                self._cause = str(error.strerror)
                with contextlib.suppress(OSError):
                    self._files.write_loss(self._cause)

    def close(self) -> None:
        if self._descriptor is None:
            return
        descriptor, self._descriptor = self._descriptor, None
        with contextlib.suppress(OSError):
            os.close(descriptor)
        if self.end > self._start:
            self._kept.append((self._start, self.end - self._start))
        else:
            self._delete(self._start)

    def _open(self) -> int:
        while sum(length for _, length in self._kept) + self._segment_bytes > self._limit:
            self._delete(self._kept.pop(0)[0])
        self._start = self.end
        return os.open(self._files.segment(self.end), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    def _delete(self, offset: int) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._files.segment(offset))
