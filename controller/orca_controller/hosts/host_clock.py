"""Turning a host's times into ours. They are only ever shown: no verdict or decision reads them."""

# A host whose clock is this close to ours keeps its times as they are, and jitter moves no offset.
TOLERANCE_SECONDS = 0.5
# A better measurement of the same clock moves the offset by less than this. More means that it was set.
_LEAST_STEP_SECONDS = 10.0


class HostClock:
    def __init__(self) -> None:
        # The host's clock minus ours.
        self.offset = 0.0
        # When that was last confirmed, on our clock.
        self._checked_at: float | None = None
        # The offset before the host's clock was last set, and when that one was last confirmed.
        self._former: tuple[float, float] | None = None

    def observe(self, reading: float, earliest: float, latest: float) -> None:
        """The host's clock showed `reading` at some moment between these two times of ours."""
        least, most = reading - latest, reading - earliest
        if not least - TOLERANCE_SECONDS <= self.offset <= most + TOLERANCE_SECONDS:
            measured = (least + most) / 2
            if self._checked_at is not None and abs(measured - self.offset) > _LEAST_STEP_SECONDS:
                self._former = self.offset, self._checked_at
            self.offset = measured
        self._checked_at = earliest

    def ours(self, at: float, now: float) -> float:
        """Converts a time in the past. 0 means "not set", and stays 0."""
        if not at:
            return 0.0
        found, latest = at - self.offset, now + TOLERANCE_SECONDS
        if self._former:
            offset, checked_at = self._former
            if not checked_at <= found <= latest and at - offset <= latest:
                found = at - offset  # it was noted before the clock was set
        return found if found <= latest else now
