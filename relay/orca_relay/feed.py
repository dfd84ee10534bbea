"""What replicas are built from: a snapshot, then every change in order under one epoch."""

import os
from collections import Counter
from collections.abc import Callable

from orca_proto.v1.model_pb2 import JobRecord
from orca_proto.v1.relay_pb2 import FromRelay, Mutation, Snapshot

# Keeps each part of a snapshot small enough to cross a slow link between two probes.
_JOBS_A_PART = 50

Subscriber = Callable[[FromRelay], None]


class Feed:
    def __init__(self) -> None:
        self.epoch = os.urandom(8).hex()
        self.revision = 0
        self._jobs: dict[str, JobRecord] = {}
        self._names: Counter[str] = Counter()
        self._subscribers: list[Subscriber] = []

    def subscribe(self, subscriber: Subscriber) -> None:
        jobs = list(self._jobs.values())
        for start in range(0, len(jobs) or 1, _JOBS_A_PART):
            end = start + _JOBS_A_PART
            part = Snapshot(
                epoch=self.epoch, revision=self.revision, jobs=jobs[start:end], last=end >= len(jobs)
            )
            subscriber(FromRelay(snapshot=part))
        self._subscribers.append(subscriber)

    def unsubscribe(self, subscriber: Subscriber) -> None:
        self._subscribers.remove(subscriber)

    def record_of(self, job_id: str) -> JobRecord:
        return self._jobs[job_id]

    def has_name(self, name: str) -> bool:
        return name in self._names

    def job_changed(self, record: JobRecord) -> bool:
        """Says whether it had changed."""
        if self._jobs.get(record.id) == record:
            return False
        mutation = Mutation(job_changed=record)
        self._unname(record.id)
        self._names[record.name] += 1
        self._jobs[record.id] = mutation.job_changed  # a copy
        self._publish(mutation)
        return True

    def job_removed(self, job_id: str) -> None:
        self._unname(job_id)
        del self._jobs[job_id]
        self._publish(Mutation(job_removed=job_id))

    def _unname(self, job_id: str) -> None:
        if record := self._jobs.get(job_id):
            self._names[record.name] -= 1
            if not self._names[record.name]:
                del self._names[record.name]

    def _publish(self, mutation: Mutation) -> None:
        self.revision += 1
        mutation.epoch, mutation.revision = self.epoch, self.revision
        for subscriber in self._subscribers:
            subscriber(FromRelay(mutation=mutation))
