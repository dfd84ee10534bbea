"""How recently a host has proved that it is there."""

from dataclasses import dataclass

# Three probes and a round trip. As the relay checks its jobs each second, `live` outlasts its evidence by
# less than 10 s.
FRESH_SECONDS = 7.0


@dataclass(frozen=True)
class Liveness:
    # When we sent the last probe that came back on the open link, on our clock that counts sleep.
    probe_sent_at: float | None = None
    # Why there is none.
    silence: str = ""

    def doubt(self, now: float) -> str | None:
        """Why the host's last report is too old to rely on, or None if it is recent."""
        if self.probe_sent_at is None:
            return self.silence
        return "the host has stopped answering" if now - self.probe_sent_at > FRESH_SECONDS else None
