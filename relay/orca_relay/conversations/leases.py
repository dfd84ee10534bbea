"""This host's leases. A change is on disk before anybody sees it, and then shows in its jobs' records."""

import asyncio
import logging
from collections.abc import Callable, Iterator

import msgspec

from orca_proto.errors import Code, FleetError
from orca_proto.names import retired
from orca_relay.conversations import lease as rules
from orca_relay.conversations.lease import Lease
from orca_relay.jobs.job import Job
from orca_relay.jobs.table import Jobs
from orca_relay.store import Store, upsert

log = logging.getLogger(__name__)


class Leases:
    def __init__(self, store: Store, jobs: Jobs) -> None:
        self._store = store
        self._jobs = jobs
        self._by_id: dict[str, Lease] = {}
        self._changing = asyncio.Lock()

    async def open(self) -> None:
        for lease_id, stored in await self._store.read("SELECT id, row FROM leases ORDER BY rowid"):
            try:
                self._by_id[lease_id] = msgspec.msgpack.decode(stored, type=Lease)
            except msgspec.DecodeError as error:
                log.warning("the lease %s cannot be read: %s", lease_id, error)
        for lease in self._by_id.values():
            self._show(lease)

    def __iter__(self) -> Iterator[Lease]:
        """Newest first."""
        return reversed(list(self._by_id.values()))

    def __getitem__(self, lease_id: str) -> Lease:
        return self._by_id[lease_id]

    def find(self, lease_id: str) -> Lease | None:
        return self._by_id.get(lease_id)

    def of_job(self, job: Job) -> Lease:
        own = job.record.id
        for lease in self:
            if own in (lease.job, lease.owner.job, lease.previous, *(each.job for each in lease.chain[-1:])):
                return lease
        if successor := self._jobs.find(job.record.successor):
            return self.of_job(successor)
        raise FleetError(
            Code.BAD_INPUT,
            f"no agent has run in {job.record.name}, so it has no conversation",
            f"`orca-fleet logs {job.record.name}` shows its output.",
        )

    def of_conversation(self, conversation: str) -> list[Lease]:
        return [lease for lease in self if conversation and lease.conversation == conversation]

    async def add(self, lease: Lease) -> bool:
        """Says whether its id was new."""
        async with self._changing:
            if is_new := lease.id not in self._by_id:
                await self._put(lease)
            return is_new

    async def change(self, lease_id: str, step: Callable[[Lease], Lease]) -> Lease:
        """`step` sees the lease as it is, and nothing else changes it until the outcome is stored."""
        async with self._changing:
            if (lease := step(self._by_id[lease_id])) != self._by_id[lease_id]:
                await self._put(lease)
            return lease

    async def _put(self, lease: Lease) -> None:
        await self._store.write(upsert("leases", id=lease.id, row=msgspec.msgpack.encode(lease)))
        self._by_id[lease.id] = lease
        self._show(lease)

    def _show(self, lease: Lease) -> None:
        if (previous := self._jobs.find(lease.previous)) and previous.exited:
            record = previous.record
            record.name = retired(lease.name, record.id) if record.name == lease.name else record.name
            record.successor, record.hibernated, record.group = lease.job, False, ""
            record.ClearField("lease")
            previous.publish()
        if job := self._jobs.find(lease.job):
            record = job.record
            others = (each for each in self._jobs.all() if each is not job and not each.removed)
            is_taken = any(each.record.name == lease.name for each in others)
            record.name = retired(lease.name, record.id) if lease.name_is_lent or is_taken else lease.name
            if lease.moved:
                record.successor, record.hibernated, record.group = lease.moved.id, False, ""
            record.lease.CopyFrom(rules.view(lease))
            job.publish()
