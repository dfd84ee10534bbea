"""The feed of jobs' records from which controllers build replicas: a snapshot, then each change in order."""

import os
from collections import Counter
from collections.abc import Callable, Iterator

from orca_proto.v1.model_pb2 import JobRecord
from orca_proto.v1.relay_pb2 import FromRelay, Mutation

# Keeps each part of a snapshot small enough to cross a slow link between two probes.
_JOBS_PER_PART = 50

Subscriber = Callable[[FromRelay], None]
# Takes a job's id and its record, or None once the job has been removed.
Listener = Callable[[str, JobRecord | None], None]


def _parts(jobs: list[JobRecord | bytes], epoch: str, revision: int) -> Iterator[FromRelay]:
    """Safe to read lazily, as the feed replaces a record and never changes one."""
    for start in range(0, len(jobs) or 1, _JOBS_PER_PART):
        message, end = FromRelay(), start + _JOBS_PER_PART
        part = message.snapshot
        part.epoch, part.revision, part.last = epoch, revision, end >= len(jobs)
        for each in jobs[start:end]:
            if isinstance(each, bytes):
                part.jobs.add().MergeFromString(each)
            else:
                part.jobs.append(each)
        yield message


class Feed:
    def __init__(self) -> None:
        self.epoch = os.urandom(8).hex()
        self.revision = 0
        # An archived job's record stays serialised until something has to read it.
        self._jobs: dict[str, JobRecord | bytes] = {}
        self._all_parsed = True
        # Counts only the records that have been parsed.
        self._names: Counter[str] = Counter()
        self._subscribers: list[Subscriber] = []
        self._listeners: list[Listener] = []

    def __len__(self) -> int:
        return len(self._jobs)

    def restore(self, job_id: str, stored: bytes) -> None:
        """Adds an archived job. Only call it before there is any subscriber."""
        self._jobs[job_id], self._all_parsed = stored, False

    def add_listener(self, listener: Listener) -> None:
        """For the relay's own parts. It is first called for each job, except perhaps archived ones."""
        self._listeners.append(listener)
        for record in list(self._jobs.values()):
            if isinstance(record, JobRecord):
                listener(record.id, record)

    def subscribe(self, subscriber: Subscriber) -> Iterator[FromRelay]:
        """Subscribes to the changes from now on. Returns this moment's snapshot, which is built lazily."""
        self._subscribers.append(subscriber)
        return _parts(list(self._jobs.values()), self.epoch, self.revision)

    def unsubscribe(self, subscriber: Subscriber) -> None:
        self._subscribers.remove(subscriber)

    def ids(self) -> list[str]:
        return list(self._jobs)

    def record_of(self, job_id: str) -> JobRecord:
        record = self._jobs[job_id]
        if isinstance(record, bytes):
            record = self._jobs[job_id] = JobRecord.FromString(record)
            self._names[record.name] += 1
        return record

    def find(self, job_id: str) -> JobRecord | None:
        return self.record_of(job_id) if job_id in self._jobs else None

    def records(self) -> list[JobRecord]:
        records = [self.record_of(job_id) for job_id in self._jobs]
        self._all_parsed = True
        return records

    def has_name(self, name: str, besides: str = "") -> bool:
        """`besides` is the id of a job that does not count."""
        if not self._all_parsed:
            self.records()
        own = self.find(besides)
        return self._names[name] > (1 if own and own.name == name else 0)

    def job_changed(self, record: JobRecord) -> bool:
        """Returns whether the record differs from the last one."""
        if self.find(record.id) == record:
            return False
        mutation = Mutation(job_changed=record)
        self._uncount_name(record.id)
        self._names[record.name] += 1
        self._jobs[record.id] = mutation.job_changed  # a copy
        self._publish(mutation, record.id, mutation.job_changed)
        return True

    def job_removed(self, job_id: str) -> None:
        self._uncount_name(job_id)
        del self._jobs[job_id]
        self._publish(Mutation(job_removed=job_id), job_id, None)

    def _uncount_name(self, job_id: str) -> None:
        if record := self.find(job_id):
            self._names[record.name] -= 1
            if not self._names[record.name]:
                del self._names[record.name]

    def _publish(self, mutation: Mutation, job_id: str, record: JobRecord | None) -> None:
        self.revision += 1
        mutation.epoch, mutation.revision = self.epoch, self.revision
        for subscriber in self._subscribers:
            subscriber(FromRelay(mutation=mutation))
        for listener in self._listeners:
            listener(job_id, record)
