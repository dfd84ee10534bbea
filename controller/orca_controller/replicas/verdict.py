"""Whether a job's process runs. Silence is never death.

`exited` needs the host's word on this very process, and is then final. `live` needs the host's word
and a recent echo of our probe on the link that is open now. All else is `unverifiable`.
"""

from dataclasses import dataclass

from orca_proto.v1.controller_pb2 import VERDICT_EXITED, VERDICT_LIVE, VERDICT_UNVERIFIABLE, Verdict
from orca_proto.v1.model_pb2 import PHASE_EXITED, PHASE_RUNNING, JobRecord

# Three probes and a round trip. With the relay's own look each second, `live` outlasts its evidence by
# less than 10 s.
FRESH_SECONDS = 7.0


@dataclass(frozen=True)
class Liveness:
    """What we have heard from a host."""

    # When we sent the last probe that came back on the open link, on our clock that counts sleep.
    probe_sent_at: float | None = None
    # Why there is none.
    silence: str = ""


def doubt(liveness: Liveness, now: float) -> str | None:
    """Why the host's word is too old to go by, if it is."""
    if liveness.probe_sent_at is None:
        return liveness.silence
    return "the host has stopped answering" if now - liveness.probe_sent_at > FRESH_SECONDS else None


def judge(
    record: JobRecord, confirmed: bool, liveness: Liveness, now: float
) -> tuple[Verdict.ValueType, str]:
    """The verdict and its evidence. A record that is not `confirmed` is only our own note of a start."""
    if not confirmed:
        return VERDICT_UNVERIFIABLE, "; ".join(
            filter(None, ["the host has not confirmed its start", liveness.silence])
        )
    if record.phase == PHASE_EXITED:
        return VERDICT_EXITED, record.evidence
    if (why := doubt(liveness, now)) is not None:
        return VERDICT_UNVERIFIABLE, why
    return VERDICT_LIVE if record.phase == PHASE_RUNNING else VERDICT_UNVERIFIABLE, record.evidence
