"""Taking the status sequences, OSC 9999 and OSC 7501, out of a stream, however it is split."""

import re
from typing import NamedTuple

# A longer one is dropped, up to its end.
BODY_LIMIT = 64 << 10
_OPENINGS = (b"\x1b]9999;", b"\x1b]7501;")
_OPENING = re.compile(rb"\x1b\](9999|7501);")
# As in a terminal, CAN, SUB and any escape but the terminator abandon a sequence.
_ENDING = re.compile(rb"[\x07\x18\x1a\x1b]")


class Sequence(NamedTuple):
    number: int
    body: bytes


class OscFilter:
    def __init__(self) -> None:
        self._held = b""
        self._number = 0  # of the sequence that is open
        self._body: bytes | None = b""

    @property
    def pending(self) -> int:
        """How many of the last bytes are held back, as they may belong to a sequence."""
        opened = len(_OPENINGS[0]) + len(self._body) if self._number and self._body is not None else 0
        return len(self._held) + opened

    def feed(self, data: bytes) -> tuple[bytes, list[Sequence]]:
        """Returns `data` without the status sequences, and the sequences that it completes."""
        if not (self._held or self._number or b"\x1b" in data):
            return data, []
        data, self._held = self._held + data, b""
        rest, found, position = [], [], 0
        while position < len(data):
            if not self._number:
                opening = _OPENING.search(data, position)
                if opening is None:
                    self._held = _possible_opening(data[max(position, len(data) - len(_OPENINGS[0])) :])
                    rest.append(data[position : len(data) - len(self._held)])
                    break
                rest.append(data[position : opening.start()])
                self._number, self._body, position = int(opening[1]), b"", opening.end()
                continue
            ending = _ENDING.search(data, position)
            end = ending.start() if ending else len(data)
            if self._body is not None:
                fits = len(self._body) + end - position <= BODY_LIMIT
                self._body = self._body + data[position:end] if fits else None
            terminator = data[end : end + 2]
            if terminator in (b"", b"\x1b"):
                self._held = terminator
                break
            length = _terminator_length(terminator)
            if length and self._body is not None:
                found.append(Sequence(self._number, self._body))
            self._number, position = 0, end + length
        return b"".join(rest), found


def _terminator_length(data: bytes) -> int:
    """0 if `data` starts with something that abandons the sequence."""
    if data.startswith(b"\x07"):
        return 1
    return 2 if data == b"\x1b\\" else 0


def _possible_opening(tail: bytes) -> bytes:
    start = tail[tail.rfind(b"\x1b") :] if b"\x1b" in tail else b""
    return start if any(opening.startswith(start) for opening in _OPENINGS) else b""
