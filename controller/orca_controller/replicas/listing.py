"""Answers about jobs and hosts, from the replicas alone."""

import time
from collections.abc import Iterator

from orca_controller.hosts.hosts import Hosts
from orca_controller.replicas.job_replicas import JobReplicas
from orca_proto.names import printable
from orca_proto.v1.controller_pb2 import VERDICT_EXITED, VERDICT_UNVERIFIABLE, Listing, ListRequest

RECENT_SECONDS = 86400
# Well within one message, at the largest that a job's record gets.
_JOBS_A_MESSAGE = 500


def listings(
    request: ListRequest, hosts: Hosts, replicas: JobReplicas, notes: list[str]
) -> Iterator[Listing]:
    if request.jobs:
        yield hosts.listing(replicas.resolve_all(request.jobs))
        return
    chosen = [hosts.get(request.host)] if request.host else list(hosts)
    yield Listing(hosts=map(hosts.view, chosen))
    if request.hosts_only:
        return
    vitals = {host.name: host.session.vitals for host in chosen if host.session and host.session.vitals}
    said = [f"{name}: {printable(note)}" for name, each in vitals.items() for note in each.notes]
    if notices := [*map(printable, notes), *said]:
        yield Listing(notices=notices)
    since = 0 if request.all else time.time() - RECENT_SECONDS
    entries = [
        entry for host in chosen for entry in replicas.on(host.name) if (entry.exit_seen_at or since) >= since
    ]
    entries = [entry for entry in entries if request.all or not entry.record.successor]
    entries.sort(key=lambda entry: entry.first_seen_at)
    for start in range(0, len(entries), _JOBS_A_MESSAGE):
        yield Listing(jobs=[entry.view() for entry in entries[start : start + _JOBS_A_MESSAGE]])


def as_of_now(answer: Listing, hosts: Hosts, replicas: JobReplicas) -> Listing:
    """The answer to a repeated request is old, and an old `live` proves nothing."""
    for job in answer.jobs:
        if entry := replicas.get(job.host, job.record.id):
            job.CopyFrom(entry.view())
        elif job.verdict != VERDICT_EXITED:
            job.verdict, job.evidence = VERDICT_UNVERIFIABLE, "it is no longer listed"
    for view in answer.hosts:
        if host := hosts.find(view.name):
            view.CopyFrom(hosts.view(host))
    return answer
