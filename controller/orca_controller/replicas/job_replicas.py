"""Every job that the controller knows of, by host: the replicas, and the events that their changes make."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from orca_controller.hosts.feed import Update
from orca_controller.hosts.host import Host
from orca_controller.hosts.session import Session
from orca_controller.replicas import job_times, status_events, verdict
from orca_controller.replicas.events import Events
from orca_controller.store import tables
from orca_controller.store.store import Statement, Store, upsert
from orca_machine import clock
from orca_machine.daemon.service import Changes
from orca_proto import follow_ups
from orca_proto.errors import Code, FleetError, unknown
from orca_proto.names import retired
from orca_proto.slots import holds_slot
from orca_proto.v1.agents_pb2 import LEASE_RESERVED, STAGE_QUEUED, Delivery, Status
from orca_proto.v1.controller_pb2 import VERDICT_EXITED, VERDICT_LIVE, VERDICT_UNVERIFIABLE, Job, Verdict
from orca_proto.v1.hosts_pb2 import Contact
from orca_proto.v1.model_pb2 import PHASE_EXITED, PHASE_STARTING, JobRecord
from orca_proto.v1.pull_requests_pb2 import PullRequest

# After a crash of the controller, the age shown for a silent host is too high by at most this much.
_OBSERVED_SAVE_SECONDS = 10.0
# By a worktree's host and id, or with no host by the name of a plan or a task. A view is never edited.
PullRequestViews = dict[tuple[str, str], PullRequest]
_VERDICT_EVENTS = {
    VERDICT_LIVE: "job.live",
    VERDICT_UNVERIFIABLE: "job.unverifiable",
    VERDICT_EXITED: "job.exited",
}


@dataclass(eq=False)
class JobEntry:
    host: Host
    record: JobRecord
    # False while it is only our note of a start that the host has not answered.
    confirmed: bool
    # Of all jobs.
    pull_requests: PullRequestViews
    # Set while a stop has yet to be delivered to the host.
    stop_grace: float | None = None
    # When we heard of the job, and of its exit. Listings go by these, never by the host's clock.
    first_seen_at: float = field(default_factory=time.time)
    exit_seen_at: float | None = None
    # For the times in `record`, which stay as the host gave them.
    corrections: job_times.Corrections = field(default_factory=dict)
    removed: bool = False
    # The delivery of the last prompt that the controller keeps for it.
    deferred: Delivery | None = None
    announced: Verdict.ValueType = VERDICT_UNVERIFIABLE

    @property
    def exited(self) -> bool:
        return self.record.phase == PHASE_EXITED

    @property
    def is_over(self) -> bool:
        """It has exited, and nothing more follows by itself."""
        return self.exited and not self.prompt_pending and not follow_ups.is_open(self.record)

    @property
    def may_come_back(self) -> bool:
        """A reboot has ended it, and no job has taken over yet."""
        return bool(self.record.recovery) and not self.record.successor

    @property
    def ended_at(self) -> float:
        """On the host's clock; 0 if it has not ended."""
        return self.record.exited_at or self.record.exited_before

    @property
    def begun(self) -> bool:
        return self.confirmed and self.record.phase != PHASE_STARTING

    @property
    def holds_slot(self) -> bool:
        return holds_slot(self.record)

    @property
    def prompt_pending(self) -> bool:
        return self.deferred is not None and self.deferred.stage == STAGE_QUEUED

    @property
    def pull_request(self) -> PullRequest | None:
        if not self.pull_requests or self.record.check_of or (self.record.shell and not self.record.agent):
            return None
        task = self.record.task
        keys = [(self.host.name, self.record.worktree.id), ("", task), ("", task.rpartition(".")[0])]
        return next(filter(None, map(self.pull_requests.get, keys)), None)

    def view(self) -> Job:
        found, evidence = verdict.judge(self.record, self.confirmed, self.host.liveness, clock.now())
        job = Job(
            record=self.record,
            host=self.host.name,
            verdict=found,
            evidence=evidence,
            observed_at=self.exit_seen_at or (self.host.observed_at if self.confirmed else None),
            stop_pending=self.stop_grace is not None and not self.exited,
            prompt_pending=self.prompt_pending,
            pull_request=self.pull_request,
            state_current=found != VERDICT_UNVERIFIABLE
            and not self.prompt_pending
            and not self.record.status.unconfirmed
            and not self.record.status.outdated
            and not follow_ups.is_open(self.record),
        )
        job_times.correct(job.record, self.corrections)
        delivery = job.record.status.delivery
        if self.deferred and (self.prompt_pending or self.deferred.generation == delivery.generation):
            delivery.CopyFrom(self.deferred)
        return job


class JobReplicas:
    def __init__(self, store: Store, events: Events) -> None:
        self.changes = Changes()
        # Gets a job that has changed, if its sandbox has refused something.
        self.refusals_changed: asyncio.Queue[JobEntry] = asyncio.Queue()
        # Gets a job with a pending stop whenever its host may be able to take that stop.
        self.stops_due: asyncio.Queue[JobEntry] = asyncio.Queue()
        # Set when a job has lost its worktree, or has been removed with one.
        self.worktrees_changed = asyncio.Event()
        self.pull_requests: PullRequestViews = {}
        self._store = store
        self._events = events
        self._by_host: defaultdict[str, dict[str, JobEntry]] = defaultdict(dict)
        self._by_name: defaultdict[str, list[JobEntry]] = defaultdict(list)
        # By host: when its `observed_at` was last saved, and the value that was saved.
        self._observed_saved: dict[str, tuple[float, float | None]] = {}

    async def load(self, hosts: Iterable[Host]) -> None:
        by_name = {host.name: host for host in hosts}
        for row in await self._store.read(tables.jobs.select()):
            record, corrections = job_times.loaded(row.record)
            entry = JobEntry(
                by_name[row.host],
                record,
                row.confirmed,
                self.pull_requests,
                row.stop_grace,
                row.first_seen_at,
                row.exit_seen_at,
                corrections,
            )
            entry.announced = entry.view().verdict
            self._add(entry)

    def __iter__(self) -> Iterator[JobEntry]:
        return (entry for entries in self._by_host.values() for entry in entries.values())

    def on(self, host: str) -> list[JobEntry]:
        return list(self._by_host.get(host, {}).values())

    def get(self, host: str, job_id: str) -> JobEntry | None:
        return self._by_host.get(host, {}).get(job_id)

    def placed(self, placement: Iterable[tuple[str, str]]) -> list[JobEntry]:
        """Those of a request's jobs that are still listed."""
        return [entry for host, job_id in placement if (entry := self.get(host, job_id))]

    def succession(self, entry: JobEntry) -> list[JobEntry]:
        """The job, and each that has taken over its conversation since, on any host."""
        chain = [entry]
        while successor := chain[-1].record.successor:
            found = next((each[successor] for each in self._by_host.values() if successor in each), None)
            if found is None or found in chain:
                break
            chain.append(found)
        return chain

    def latest(self, entry: JobEntry) -> JobEntry:
        return self.succession(entry)[-1]

    def after_reboots(self, entry: JobEntry) -> JobEntry:
        """The job, or the one that goes on in its place since a reboot has ended it."""
        return next((each for each in self.succession(entry) if not each.record.recovery), self.latest(entry))

    def with_role_of(self, host: str, job_id: str) -> JobEntry | None:
        """The job, or the one that has its grant since a reboot. The first may have been removed by then."""
        first = self.get(host, job_id)
        if first and not first.exited:
            return first
        line = [
            each for each in self.on(host) if each.record.first_job == job_id and not each.record.successor
        ]
        return min(line, key=lambda each: each.exited, default=first)

    def named(self, name: str) -> list[JobEntry]:
        return self._by_name.get(name, [])

    def group(self, name: str) -> list[JobEntry]:
        """In the order of their numbers."""
        members = (entry for entry in self if name and entry.record.group == name)
        return sorted(members, key=lambda entry: (len(entry.record.name), entry.record.name))

    def resolve_all(self, texts: Iterable[str]) -> list[JobEntry]:
        """Each text is a job or a group."""
        found: list[JobEntry] = []
        for text in texts:
            members = [] if self.named(text) else self.group(text)
            found += members or [self.resolve(text)]
        return list(dict.fromkeys(found))

    def resolve(self, text: str) -> JobEntry:
        """A whole name, or an id or its unique prefix."""
        if not self.named(text) and (members := self.group(text)):
            which = ", ".join(entry.record.name for entry in members[:5])
            raise FleetError(Code.BAD_INPUT, f"{text} is a group", f"Name one of its jobs: {which}.")
        found = self.named(text) or [entry for entry in self if text and entry.record.id.startswith(text)]
        # Between two jobs of one conversation, the first has given up the name and the next is yet to come.
        found = found or [
            entry
            for entry in self
            if entry.record.lease.state == LEASE_RESERVED
            and entry.record.name == retired(text, entry.record.id)
        ]
        if len(found) == 1:
            return found[0]
        if found:
            which = ", ".join(
                f"{each.record.id} ({each.record.name} on {each.host.name})" for each in found[:5]
            )
            raise FleetError(
                Code.BAD_INPUT, f"{text!r} could mean several jobs: {which}", "Give more of the id."
            )
        raise unknown("job", text, list(self._by_name), "`orca-fleet ps --all` lists the jobs.")

    async def wait_for_confirmation(self, entry: JobEntry, session: Session) -> None:
        """Returns once the host has confirmed the job, or the job or the session has gone."""
        await self.changes.until(
            lambda: entry.confirmed or entry.removed or entry.host.session is not session
        )

    def flush_soon(self) -> None:
        """For when a client has been shown the replicas, which it should see again after a crash."""
        self._store.commit_now()

    def slots_used(self, host: str) -> int:
        return sum(entry.holds_slot for entry in self.on(host))

    def expect(self, host: Host, record: JobRecord) -> JobEntry:
        """Notes a start that is about to be sent. It holds the name until the host has answered."""
        return self._add(JobEntry(host, record, confirmed=False, pull_requests=self.pull_requests))

    async def save(self, entry: JobEntry) -> None:
        if not entry.removed:
            await self._store.write(*_row(entry))

    def remove(self, entry: JobEntry) -> None:
        if entry.record.sandbox.refused:
            self.refusals_changed.put_nowait(entry)
        if entry.record.worktree.id:
            self.worktrees_changed.set()
        if entry.removed:
            return
        entry.removed = True
        del self._by_host[entry.host.name][entry.record.id]
        self._drop_name(entry)
        same = (tables.jobs.c.host == entry.host.name) & (tables.jobs.c.id == entry.record.id)
        self._store.write_soon(tables.jobs.delete().where(same))
        if entry.record.status.history:
            self._events.drop_agent_text(entry.record.id)
            self._store.erase_removed()
        if entry.begun:
            self.event("job.removed", entry)
        self.changes.announce()

    def event(self, kind: str, entry: JobEntry, detail: str = "", at: float = 0) -> None:
        """`at` is one of the times in the job's record. Without it, the event has just happened."""
        record, when = entry.record, entry.corrections.get(at)
        self._events.add(kind, entry.host.name, detail, job=record.name, job_id=record.id, at=when)

    def host_added(self, host: Host) -> None:
        self._events.add("host.added", host.name, host.settings.target)

    def host_removed(self, host: Host) -> None:
        for entry in self.on(host.name):
            self.remove(entry)
        self._events.add("host.removed", host.name)

    def updated(self, host: Host, update: Update) -> None:
        entries = self._by_host[host.name]
        gone = entries.keys() - {record.id for record in update.changed} if update.whole else update.removed
        for job_id in gone:
            if entry := entries.get(job_id):
                self.remove(entry)
        for record in update.changed:
            self._apply(entries.get(record.id) or self.expect(host, record), record)
        self.changes.announce()

    def contact_changed(self, host: Host) -> None:
        contact = Contact.Name(host.contact).removeprefix("CONTACT_").lower()
        self._events.add(f"host.{contact}", host.name, host.trouble.message if host.trouble else "")
        self._save_observed(host)
        for entry in self.on(host.name):
            self._announce(entry)
        self.changes.announce()

    def probe_echoed(self, host: Host) -> None:
        if clock.now() - self._observed_saved.get(host.name, (0, None))[0] > _OBSERVED_SAVE_SECONDS:
            self._save_observed(host)

    def _save_observed(self, host: Host) -> None:
        is_new = self._observed_saved.get(host.name, (0, None))[1] != host.observed_at
        if is_new and any(not entry.exited for entry in self.on(host.name)):
            self._observed_saved[host.name] = clock.now(), host.observed_at
            change = tables.hosts.update().where(tables.hosts.c.name == host.name)
            self._store.write_soon(change.values(observed_at=host.observed_at))

    def _add(self, entry: JobEntry) -> JobEntry:
        self._by_host[entry.host.name][entry.record.id] = entry
        self._by_name[entry.record.name].append(entry)
        return entry

    def _drop_name(self, entry: JobEntry) -> None:
        self._by_name[entry.record.name].remove(entry)
        if not self._by_name[entry.record.name]:
            del self._by_name[entry.record.name]

    def _apply(self, entry: JobEntry, record: JobRecord) -> None:
        if entry.confirmed and entry.exited and record.phase != PHASE_EXITED:
            return  # exited is final
        corrections = job_times.corrections_for(record, entry.corrections, entry.host.clock, time.time())
        if entry.confirmed and (entry.record, entry.corrections) == (record, corrections):
            return
        is_revised = entry.announced == VERDICT_EXITED and entry.record.ended_by != record.ended_by
        had_begun, name = entry.begun, entry.record.name
        # A job that began during an outage has had no events yet.
        status = entry.record.status if entry.confirmed else Status()
        if record.name != retired(name, record.id) and name != retired(record.name, record.id):
            record.name = name
        if name != record.name:  # it has lent its name to a job that takes over, or has got it back
            self._drop_name(entry)
            self._by_name[record.name].append(entry)
        if record.sandbox.refused or entry.record.sandbox.refused:
            self.refusals_changed.put_nowait(entry)
        if entry.record.worktree.id and not record.worktree.id:
            self.worktrees_changed.set()
        entry.record, entry.corrections, entry.confirmed = record, corrections, True
        if entry.exited:
            entry.exit_seen_at = entry.exit_seen_at or time.time()
        self._store.write_soon(*_row(entry))
        if entry.begun and not had_begun:
            self.event("job.started", entry, f"pid {record.pid}", record.started_at)
            entry.announced = VERDICT_LIVE
            self._save_observed(entry.host)
        for kind, detail, at in status_events.between(status, record.status):
            self.event(kind, entry, detail, at)
        if is_revised:
            self.event("job.exit_explained", entry, record.evidence, entry.ended_at)
        if entry.host.session:  # otherwise this is a snapshot, which counts once a probe has been echoed
            self._announce(entry)

    def _announce(self, entry: JobEntry) -> None:
        job = entry.view()
        if job.verdict != entry.announced:
            entry.announced = job.verdict
            self.event(_VERDICT_EVENTS[job.verdict], entry, job.evidence, entry.ended_at)
        if entry.stop_grace is not None and entry.confirmed and entry.host.session:
            self.stops_due.put_nowait(entry)


def _row(entry: JobEntry) -> list[Statement]:
    return upsert(
        tables.jobs,
        host=entry.host.name,
        id=entry.record.id,
        record=job_times.stored(entry.record, entry.corrections),
        confirmed=entry.confirmed,
        stop_grace=entry.stop_grace,
        first_seen_at=entry.first_seen_at,
        exit_seen_at=entry.exit_seen_at,
    )
