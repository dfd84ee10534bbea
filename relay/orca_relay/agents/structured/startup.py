"""Whether a structured session has come up, and if not, whether a terminal may be tried in its place."""

import shlex
import signal

from orca_proto.errors import Code, FleetError
from orca_proto.v1.agents_pb2 import STAGE_QUEUED, STAGE_SUBMITTED
from orca_relay.agents.structured.session import Session


class Refused(FleetError):
    """The agent has said no to its protocol, before any prompt was sent."""


async def confirm(session: Session, command: list[str], seconds: float) -> FleetError | None:
    """An agent that has said nothing yet is left to it. It may still come up, and a second must not."""
    job, now = session.job, session.state

    def is_decided() -> bool:
        owed = any(
            each.stage in (STAGE_QUEUED, STAGE_SUBMITTED) for each in now.status.delivery.open_prompts[:1]
        )
        return bool(now.refusal) or now.status.gone or job.removed or (now.ready and not owed)

    await job.terminal.output.changes.until(is_decided, seconds)
    if job.removed or job.record.signal in (signal.SIGTERM, signal.SIGHUP) or job.stop_asked.is_set():
        return None
    if not now.refusal and (not now.status.gone or now.status.turns):
        return None
    said = "".join(f"\n    {each[:200]}" for each in now.notices) or " none"
    hint = f"Try it by hand, with `orca-fleet shell HOST -- {shlex.join(command)}`."
    if now.refusal or (not now.ready and job.record.HasField("exit_code")):
        why = now.refusal or ": ".join([job.record.evidence, *list(now.notices)[:1]])
        return Refused(
            Code.LAUNCH_FAILED, f"`{shlex.join(command)}` refused a structured session: {why[:300]}", hint
        )
    cause = f"ended as it started ({job.record.evidence})"
    return FleetError(Code.LAUNCH_FAILED, f"`{shlex.join(command)}` {cause}. Its last output:{said}", hint)
