"""This host's leases. A change is on disk before anybody sees it, and then shows in its jobs' records."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import msgspec

from orca_proto.errors import Code, FleetError
from orca_proto.names import retired
from orca_relay.conversations import lease as rules
from orca_relay.conversations.lease import Lease
from orca_relay.jobs.job import Job
from orca_relay.jobs.table import Jobs
from orca_relay.launch.successors import note_successor
from orca_relay.store.store import Statement, Store, upsert
from orca_relay.worktrees.records import Worktree

log = logging.getLogger(__name__)

_DECODER = msgspec.msgpack.Decoder(Lease)
_NO_LEASE = Lease(id="")


def _row(lease_id: str, lease: Lease | None) -> Statement:
    if lease is None:
        return "DELETE FROM leases WHERE id = ?", [lease_id]
    return upsert("leases", id=lease_id, row=msgspec.msgpack.encode(lease))


class _Index:
    """Leases' ids by key, in the order in which they were added."""

    def __init__(self) -> None:
        self._ids: defaultdict[str, list[str]] = defaultdict(list)

    def newest_first(self, key: str) -> list[str]:
        return list(reversed(self._ids.get(key, [])))

    def move(self, lease_id: str, before: set[str], after: set[str]) -> None:
        for key in after - before:
            self._ids[key].append(lease_id)
        for key in before - after:
            self._ids[key].remove(lease_id)
            if not self._ids[key]:
                del self._ids[key]


class Leases:
    def __init__(self, store: Store, jobs: Jobs) -> None:
        self._store = store
        self._jobs = jobs
        self._by_id: dict[str, Lease] = {}
        # The ids of the leases, by each of their jobs and by their conversation.
        self._by_job = _Index()
        self._by_conversation = _Index()
        self._changing = asyncio.Lock()

    async def open(self) -> None:
        for lease_id, stored in await self._store.read("SELECT id, row FROM leases ORDER BY rowid"):
            try:
                self._set(lease_id, _DECODER.decode(stored))
            except msgspec.DecodeError as error:
                log.warning("the lease %s cannot be read: %s", lease_id, error)
        for lease in self._by_id.values():
            record = self._jobs.record_of(lease.job)
            # An idle lease's view changes only with its fence. Checking that avoids loading archived jobs.
            if not record or rules.is_busy(lease) or record.lease.fence != lease.fence:
                self._update_records(lease)

    def __iter__(self) -> Iterator[Lease]:
        """Newest first."""
        return reversed(list(self._by_id.values()))

    def __getitem__(self, lease_id: str) -> Lease:
        if lease := self._by_id.get(lease_id):
            return lease
        raise FleetError(Code.CONFLICT, "the conversation's job has been removed meanwhile", "Try again.")

    def find(self, lease_id: str) -> Lease | None:
        return self._by_id.get(lease_id)

    def of_job(self, job: Job) -> Lease:
        if found := self.all_of_job(job.record.id):
            return found[0]
        if successor := self._jobs.find(job.record.successor):
            return self.of_job(successor)
        raise FleetError(
            Code.BAD_INPUT,
            f"no agent has run in {job.record.name}, so it has no conversation",
            f"`orca-fleet logs {job.record.name}` shows its output.",
        )

    def all_of_job(self, job_id: str) -> list[Lease]:
        return [self._by_id[each] for each in self._by_job.newest_first(job_id)]

    def of_conversation(self, conversation: str) -> list[Lease]:
        return [self._by_id[each] for each in self._by_conversation.newest_first(conversation)]

    def agents_in(self, worktree: Worktree) -> list[str]:
        """The names of the listed agents that run there, or would be resumed there."""
        return [
            lease.name
            for lease in self
            if not lease.moved
            and self._jobs.record_of(lease.job)
            and lease.path.is_relative_to(worktree.path)
        ]

    def is_unused(self, lease: Lease) -> bool:
        """Whether it has no job left, and is more than a tombstone."""
        if self._jobs.record_of(lease.job) or rules.is_busy(lease) or rules.tombstone(lease) == lease:
            return False
        return not any(map(self._jobs.record_of, lease.jobs))

    async def add(self, lease: Lease) -> bool:
        """Returns whether its id was new. If not, nothing changes."""
        async with self._changing:
            if is_new := lease.id not in self._by_id:
                await self._put(lease)
            return is_new

    async def change(self, lease_id: str, step: Callable[[Lease], Lease]) -> Lease:
        """`step` sees the lease as it is, and nothing else changes it until the outcome is stored."""
        async with self._changing:
            if (lease := step(self[lease_id])) != self[lease_id]:
                await self._put(lease)
            return lease

    async def delete(self, unused: Sequence[Lease]) -> None:
        """Deletes them or leaves their tombstones, but skips any that has changed since it was read."""
        async with self._changing:
            left = {each.id: rules.tombstone(each) for each in unused if self.find(each.id) == each}
            await self._store.write(*(_row(*each) for each in left.items()))
            for lease_id, tombstone in left.items():
                self._set(lease_id, tombstone)

    async def _put(self, lease: Lease) -> None:
        await self._store.write(_row(lease.id, lease))
        self._set(lease.id, lease)
        self._update_records(lease)

    def _set(self, lease_id: str, lease: Lease | None) -> None:
        old, new = self._by_id.get(lease_id, _NO_LEASE), lease or _NO_LEASE
        self._by_job.move(lease_id, old.jobs, new.jobs)
        self._by_conversation.move(lease_id, {old.conversation} - {""}, {new.conversation} - {""})
        if lease:
            self._by_id[lease_id] = lease
        else:
            del self._by_id[lease_id]

    def _update_records(self, lease: Lease) -> None:
        if (previous := self._jobs.find(lease.previous)) and previous.exited:
            record = previous.record
            record.name = retired(lease.name, record.id) if record.name == lease.name else record.name
            note_successor(record, lease.job)
            record.ClearField("lease")
            previous.publish()
        if job := self._jobs.find(lease.job):
            record = job.record
            is_taken = self._jobs.has_name(lease.name, besides=job)
            record.name = retired(lease.name, record.id) if lease.name_is_lent or is_taken else lease.name
            if lease.moved:
                note_successor(record, lease.moved.id)
            record.lease.CopyFrom(rules.view(lease))
            job.publish()
