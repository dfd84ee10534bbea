"""Whether a job's process runs. Silence is never death.

`exited` needs the host's report on this very process, and is then final. `live` needs the host's report
and a recent echo of our probe on the link that is open now. Everything else is `unverifiable`.
"""

from orca_controller.hosts.liveness import Liveness
from orca_proto.v1.controller_pb2 import VERDICT_EXITED, VERDICT_LIVE, VERDICT_UNVERIFIABLE, Verdict
from orca_proto.v1.model_pb2 import PHASE_EXITED, PHASE_RUNNING, JobRecord


def judge(
    record: JobRecord, confirmed: bool, liveness: Liveness, now: float
) -> tuple[Verdict.ValueType, str]:
    """The verdict and its evidence. A record that is not `confirmed` is only our own note of a start."""
    if not confirmed:
        evidence = "the host has not confirmed its start"
        return VERDICT_UNVERIFIABLE, f"{evidence}; {liveness.silence}" if liveness.silence else evidence
    if record.phase == PHASE_EXITED:
        return VERDICT_EXITED, record.evidence
    if (why := liveness.doubt(now)) is not None:
        return VERDICT_UNVERIFIABLE, why
    return VERDICT_LIVE if record.phase == PHASE_RUNNING else VERDICT_UNVERIFIABLE, record.evidence
