"""Waiting for jobs to exit or to reach a state, on the replicas alone, and so through any outage."""

from orca_controller.jobs.ledger import Entry, Ledger
from orca_proto.errors import Code, FleetError
from orca_proto.v1.controller_pb2 import VERDICT_EXITED, Job, WaitRequest


def is_met(job: Job, request: WaitRequest) -> bool:
    if job.verdict == VERDICT_EXITED and (request.exit or not request.states):
        return True
    heeded = bool(job.record.agent) or not request.agents_only
    return heeded and job.state_current and job.record.status.state in request.states


async def wait(request: WaitRequest, ledger: Ledger) -> list[Entry]:
    entries = ledger.resolve_all(request.jobs)

    def is_decided() -> bool:
        met = [is_met(entry.view(), request) for entry in entries]
        lost = [(entry.exited or entry.removed) and not ok for entry, ok in zip(entries, met, strict=True)]
        return any(met) or all(lost) if request.any else all(met) or any(lost)

    await ledger.changes.until(is_decided)
    for entry in entries:
        if entry.removed and not entry.exited:
            raise FleetError(Code.FAILED, f"{entry.record.name} never started, or its host has been removed")
    return entries
