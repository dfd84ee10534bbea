"""Waiting for jobs to exit or to reach a state, on the replicas alone, so outages do not matter."""

from orca_controller.replicas.job_replicas import JobEntry, JobReplicas
from orca_proto.errors import Code, FleetError
from orca_proto.v1.controller_pb2 import VERDICT_EXITED, Job, WaitRequest


def is_met(job: Job, request: WaitRequest) -> bool:
    if job.prompt_pending:
        return False
    if job.verdict == VERDICT_EXITED and (request.exit or not request.states):
        return True
    counts = bool(job.record.agent) or not request.agents_only
    return counts and job.state_current and job.record.status.state in request.states


async def wait(request: WaitRequest, replicas: JobReplicas) -> list[JobEntry]:
    entries = replicas.resolve_all(request.jobs)
    # One that has hibernated is woken by its prompt as another job.
    prompted = {entry for entry in entries if entry.prompt_pending}

    def is_decided() -> bool:
        for index, entry in enumerate(entries):
            if entry in prompted and not entry.prompt_pending:
                entries[index] = replicas.latest(entry)
        prompted.clear()
        prompted.update(entry for entry in entries if entry.prompt_pending)
        met = [is_met(entry.view(), request) for entry in entries]
        over = [(entry.exited and not entry.prompt_pending) or entry.removed for entry in entries]
        hopeless = [is_over and not ok for is_over, ok in zip(over, met, strict=True)]
        if request.any:
            return any(met) or all(hopeless)
        return all(met) or any(hopeless)

    await replicas.changes.until(is_decided)
    for entry in entries:
        if entry.removed and not entry.exited:
            raise FleetError(Code.FAILED, f"{entry.record.name} never started, or its host has been removed")
    return entries
