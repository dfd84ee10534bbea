"""Whether a link is slow, from the time that numbered messages take to be acknowledged."""

from collections import deque
from typing import NamedTuple

# A wait for each key is felt from about here on. The gap between the two keeps a link from flapping.
_SLOW_SECONDS, _FAST_SECONDS = 0.04, 0.03
# This many in a row have to agree, as one can be slow because a machine was busy.
_SAMPLES = 3
# On a fast link, a key is timed this seldom.
_INTERVAL_SECONDS = 2.0
# An answer that came behind more output than this tells of the output, and not of the link.
_BULK_BYTES = 32 << 10


class _Timed(NamedTuple):
    number: int
    sent_at: float
    output_bytes: int


class LinkSpeed:
    def __init__(self) -> None:
        self.is_slow = False
        # All that the job has sent so far.
        self.output_bytes = 0
        self._samples: deque[float] = deque(maxlen=_SAMPLES)
        self._timed: _Timed | None = None
        self._next_at = float("-inf")

    def wants_sample(self, now: float) -> bool:
        return self._timed is None and now >= self._next_at

    def sent(self, number: int, now: float) -> None:
        self._timed = self._timed or _Timed(number, now, self.output_bytes)

    def lost(self) -> None:
        """What was sent will get no answer."""
        self._timed, self._next_at = None, float("-inf")

    def received(self, number: int, now: float) -> bool:
        """Says whether the link seems to have become slow, so that another sample is needed at once."""
        timed = self._timed
        if timed is None or number < timed.number:
            return False
        self._timed, self._next_at = None, now + _INTERVAL_SECONDS
        if self.output_bytes - timed.output_bytes > _BULK_BYTES:
            return False
        self._samples.append(now - timed.sent_at)
        if len(self._samples) == _SAMPLES and min(self._samples) >= _SLOW_SECONDS:
            self.is_slow = True
        elif max(self._samples) < _FAST_SECONDS:
            self.is_slow = False
        return not self.is_slow and self._samples[-1] >= _SLOW_SECONDS
