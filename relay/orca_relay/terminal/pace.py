"""When a viewer gets repaints in place of the raw output. The log has every byte either way."""

from dataclasses import dataclass

# A burst that is over within this time, and that the link carries within it, is shown whole.
PATIENCE_SECONDS = 0.25
REPAINT_SECONDS = 1 / 30
# Some 100,000 lines a second. Nobody reads that, few terminals draw it, and carrying it slows the job.
FLOOD_BYTES_PER_SECOND = 8e6


@dataclass
class Pace:
    _behind_since: float | None = None
    _sampled_at: float = 0.0
    _sampled_end: int = 0

    def is_overrun(self, now: float, end: int, lag: int, window: float) -> bool:
        """Asked before each piece of output. `end` is the log's, and `window` the link's credit."""
        flooded = False
        if (elapsed := now - self._sampled_at) >= PATIENCE_SECONDS:
            flooded = bool(self._sampled_at) and (end - self._sampled_end) / elapsed > FLOOD_BYTES_PER_SECOND
            self._sampled_at, self._sampled_end = now, end
        if lag <= 2 * window:
            self._behind_since = None
            return flooded
        self._behind_since = self._behind_since or now
        return flooded or now - self._behind_since > PATIENCE_SECONDS


def has_calmed(lag: int, window: float) -> bool:
    """Whether the output since the last repaint is little enough to be streamed again."""
    return lag <= min(window, FLOOD_BYTES_PER_SECOND * REPAINT_SECONDS / 2)
