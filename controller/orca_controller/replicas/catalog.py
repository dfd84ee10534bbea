"""The hosts and their jobs as calls see them: found by name, listed, and waited for."""

import contextlib
import time
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass

from orca_controller.hosts.errors import Silence, fill_name
from orca_controller.hosts.host import Host
from orca_controller.hosts.hosts import Hosts
from orca_controller.hosts.session import Session
from orca_controller.replicas.job_replicas import JobEntry, JobReplicas
from orca_proto import follow_ups
from orca_proto.errors import Code, FleetError, unknown
from orca_proto.names import printable
from orca_proto.v1 import hosts_pb2
from orca_proto.v1.controller_pb2 import (
    VERDICT_EXITED,
    VERDICT_UNVERIFIABLE,
    Job,
    Listing,
    ListRequest,
    WaitRequest,
)

# How long an exited job is listed without --all.
RECENT_SECONDS = 86400
# Well within the size limit of a message, at the largest that a job's record gets.
_JOBS_PER_MESSAGE = 500


def is_listed(entry: JobEntry, since: float) -> bool:
    """Without --all: it had not exited before `since`, and no job has taken over from it."""
    return (entry.exit_seen_at or since) >= since and not entry.record.successor


@dataclass
class Catalog:
    hosts: Hosts
    replicas: JobReplicas
    # Their names.
    plans: Container[str]

    def __post_init__(self) -> None:
        self._hosts_being_added: set[str] = set()

    def check_name_free(self, name: str) -> None:
        """Hosts, jobs, groups and plans share one set of names."""
        self.hosts.refuse_local_on_server(name)
        if self.hosts.find(name) or name in self._hosts_being_added:
            owner, hint = "a host", "Choose another name."
        elif name in self.plans:
            owner = "a plan"
            hint = f"Choose another name. Once its work is merged, `orca-fleet tasks rm {name}` frees it."
        elif self.replicas.group(name):
            owner, hint = "a group", f"`orca-fleet rm --stop {name}` frees it."
        elif jobs := self.replicas.named(name):
            reuse = (
                "`run --replace` reuses it" if jobs[0].exited else f"`orca-fleet rm --stop {name}` frees it"
            )
            owner, hint = f"a job on {jobs[0].host.name}", f"Choose another name; {reuse}."
        else:
            return
        raise FleetError(Code.NAME_TAKEN, f"{name} is the name of {owner}", hint)

    @contextlib.contextmanager
    def reserved_for_host(self, name: str) -> Iterator[None]:
        self.check_name_free(name)
        self._hosts_being_added.add(name)
        try:
            yield
        finally:
            self._hosts_being_added.remove(name)

    async def reach_job(self, name: str) -> tuple[Session, str]:
        """The session with the job's host, once that has confirmed the job, and the job's id."""
        await self.hosts.wake()
        entry = self.replicas.resolve(name)
        session = await entry.host.reach()
        await self.replicas.wait_for_confirmation(entry, session)
        if entry.removed:
            raise FleetError(Code.NOT_FOUND, f"{entry.record.name} did not start, or has been removed")
        return session, entry.record.id

    async def reach_host_or_job(self, name: str) -> tuple[Session, str]:
        """The session with its host, and the job's id, which is empty for a host."""
        if host := self.hosts.find(name):
            return await host.reach(), ""
        await self.hosts.wake()
        try:
            entry = self.replicas.resolve(name)
        except FleetError as error:
            if error.code != Code.NOT_FOUND:
                raise
            known = [*(host.name for host in self.hosts), *(entry.record.name for entry in self.replicas)]
            hint = "`orca-fleet hosts list` and `ps --all` list them."
            raise unknown("host or job", name, known, hint) from None
        return await entry.host.reach(), entry.record.id

    def host_view(self, host: Host) -> hosts_pb2.Host:
        view = hosts_pb2.Host(
            name=host.name,
            settings=host.settings,
            contact=host.contact,
            relay_id=host.config.relay_id,
            slots_used=self.replicas.slots_used(host.name),
            warnings=host.config.warnings,
        )
        view.settings.slots = host.slots
        if host.trouble:
            view.reason, view.hint = host.trouble.message, fill_name(host.trouble.hint, host.name)
            view.went_silent = isinstance(host.trouble, Silence)
        if session := host.session:
            view.relay_pid, view.relay_version = session.welcome.pid, printable(session.welcome.version)
            view.relay_id, view.route = session.welcome.relay_id, session.route
            view.transport = session.link.transport
            if session.vitals and session.round_trip is not None:
                view.vitals.CopyFrom(session.vitals)
                view.round_trip = session.round_trip
        return view

    def of_host(self, host: Host, notices: Iterable[str] = ()) -> Listing:
        return Listing(hosts=[self.host_view(host)], notices=notices)

    def of_jobs(self, entries: Iterable[JobEntry], notices: Iterable[str] = ()) -> Listing:
        """The jobs, and the hosts that they are on."""
        entries = list(entries)
        hosts = dict.fromkeys(entry.host for entry in entries)
        jobs = [entry.view() for entry in entries]
        return Listing(jobs=jobs, hosts=map(self.host_view, hosts), notices=notices)

    def pages(self, request: ListRequest, notes: list[str]) -> Iterator[Listing]:
        if request.jobs:
            yield self.of_jobs(self.replicas.resolve_all(request.jobs))
            return
        hosts = self.hosts.one_or_all(request.host)
        yield Listing(hosts=map(self.host_view, hosts))
        if request.hosts_only:
            return
        notices = [printable(note) for note in notes]
        for host in hosts:
            if host.session and host.session.vitals:
                notices += [f"{host.name}: {printable(note)}" for note in host.session.vitals.notes]
        if notices:
            yield Listing(notices=notices)
        entries = [entry for host in hosts for entry in self.replicas.on(host.name)]
        if not request.all:
            since = time.time() - RECENT_SECONDS
            entries = [entry for entry in entries if is_listed(entry, since)]
        entries.sort(key=lambda entry: entry.first_seen_at)
        for start in range(0, len(entries), _JOBS_PER_MESSAGE):
            yield Listing(jobs=[entry.view() for entry in entries[start : start + _JOBS_PER_MESSAGE]])

    def refreshed(self, answer: Listing) -> Listing:
        """The stored answer to a repeated request is old, and an old `live` proves nothing."""
        for job in answer.jobs:
            if entry := self.replicas.get(job.host, job.record.id):
                job.CopyFrom(entry.view())
            elif job.verdict != VERDICT_EXITED:
                job.verdict, job.evidence = VERDICT_UNVERIFIABLE, "it is no longer listed"
        for view in answer.hosts:
            if host := self.hosts.find(view.name):
                view.CopyFrom(self.host_view(host))
        return answer


def is_met(job: Job, request: WaitRequest) -> bool:
    if job.prompt_pending or (job.verdict == VERDICT_EXITED and follow_ups.is_open(job.record)):
        return False
    if job.verdict == VERDICT_EXITED and (request.exit or not request.states):
        return True
    counts = bool(job.record.agent) or not request.agents_only
    return counts and job.state_current and job.record.status.state in request.states


async def wait(request: WaitRequest, replicas: JobReplicas) -> list[JobEntry]:
    """Waits for jobs to exit or to reach a state. It reads only the replicas, so it outlasts any outage."""
    entries = replicas.resolve_all(request.jobs)
    # One that has hibernated is woken by its prompt as another job.
    prompted = {entry for entry in entries if entry.prompt_pending}

    def is_decided() -> bool:
        for index, entry in enumerate(entries):
            if entry in prompted and not entry.prompt_pending:
                entries[index] = replicas.latest(entry)
            elif entry.record.recovery:
                entries[index] = replicas.after_reboots(entry)
        prompted.clear()
        prompted.update(entry for entry in entries if entry.prompt_pending)
        met = [is_met(entry.view(), request) for entry in entries]
        over = [entry.is_over or entry.removed for entry in entries]
        hopeless = [is_over and not ok for is_over, ok in zip(over, met, strict=True)]
        if request.any:
            return any(met) or all(hopeless)
        return all(met) or any(hopeless)

    await replicas.changes.until(is_decided)
    for entry in entries:
        if entry.removed and not entry.exited:
            raise FleetError(Code.FAILED, f"{entry.record.name} never started, or its host has been removed")
    return entries
