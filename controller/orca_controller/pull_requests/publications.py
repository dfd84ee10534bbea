"""What has been pushed of each worktree, and its pull request: in memory, and stored with the inbox."""

import asyncio
import copy
import time
from collections import defaultdict
from collections.abc import Iterator

from orca_controller.plans.model import Task
from orca_controller.plans.plan_store import PlanStore
from orca_controller.plans.results import PlanResults
from orca_controller.pull_requests.teller import Teller
from orca_controller.replicas.job_replicas import JobEntry, JobReplicas
from orca_controller.store import tables
from orca_controller.store.store import Statement, Store, upsert
from orca_machine.daemon.service import Changes
from orca_proto.v1.pull_requests_pb2 import PULL_OPEN, Publication

# A worktree may outlast its jobs, and be pushed again.
_ORPHAN_SECONDS = 30 * 86400
_table = tables.publications
# A worktree's host and id.
Key = tuple[str, str]


def key_of(publication: Publication) -> Key:
    return publication.host, publication.id


def is_watched(publication: Publication) -> bool:
    """Its pull request is open, or has yet to be opened by us."""
    view = publication.pull_request
    return bool(view.number or view.following) and view.state == PULL_OPEN and not publication.orphaned_at


def _delete(key: Key) -> Statement:
    return _table.delete().where((_table.c.host == key[0]) & (_table.c.id == key[1]))


class Publications:
    def __init__(
        self, store: Store, replicas: JobReplicas, plan_store: PlanStore, results: PlanResults, teller: Teller
    ) -> None:
        self.teller = teller
        self.changes = Changes()
        self._locks: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._store, self._replicas, self._plan_store, self._results = store, replicas, plan_store, results
        self._by_key: dict[Key, Publication] = {}
        # Each as it was last stored.
        self._saved: dict[Key, Publication] = {}

    async def load(self) -> None:
        for row in await self._store.read(_table.select()):
            self._by_key[row.host, row.id] = publication = Publication.FromString(row.record)
            if is_watched(publication) and publication.pull_request.number:
                publication.pull_request.stale = "the controller has only just started"
            self._publish(publication)

    def __iter__(self) -> Iterator[Publication]:
        return iter(list(self._by_key.values()))

    def get(self, key: Key) -> Publication | None:
        return self._by_key.get(key)

    def lock(self, publication: Publication) -> asyncio.Lock:
        """Held for a step of following, and for a client's change."""
        return self._locks[id(publication)]

    def add(self, given: Publication) -> Publication:
        """The record of that worktree, which is made if there is none."""
        new = Publication(host=given.host, id=given.id, project=given.project)
        publication = self._by_key.setdefault(key_of(given), new)
        publication.name = publication.pull_request.name = given.name
        publication.orphaned_at = 0
        return publication

    def jobs(self, publication: Publication) -> list[JobEntry]:
        """The jobs that run or ran in its worktree, or have taken over from one of those. The newest last."""
        inside = (
            self._replicas.latest(each)
            for each in self._replicas.on(publication.host)
            if publication.id in (each.record.worktree.id, each.record.id)
        )
        own = (each for each in dict.fromkeys(inside) if each.record.worktree.id and not each.record.check_of)
        return sorted(own, key=lambda each: each.first_seen_at)

    def agent(self, publication: Publication) -> JobEntry | None:
        return next((each for each in reversed(self.jobs(publication)) if each.record.agent), None)

    def tasks(self, publication: Publication) -> list[Task]:
        return [] if publication.host else self._results.tasks_of(publication.name, publication.id)

    async def save(self, publication: Publication, *more: Statement, is_known: bool = False) -> None:
        """Tells of what has changed in its pull request, unless that is known."""
        key = key_of(publication)
        before = self._saved.get(key, Publication())
        if before == publication:
            return
        if before.pull_request != publication.pull_request and not is_known:
            url = publication.pull_request.url
            # A plan and the job that follows for it have one pull request.
            newest = [each for each in self if each.pull_request.url == url][-1]
            agent = self.agent(publication)
            self.teller.changed(publication, before.pull_request, agent, is_repeat=newest is not publication)
        self._publish(publication)
        record = publication.SerializeToString()
        await self._plan_store.commit(*more, *upsert(_table, host=key[0], id=key[1], record=record))

    async def tidy(self) -> None:
        """Follows the jobs that have moved, and lets go of what has been removed."""
        for publication in self:
            jobs = self.jobs(publication)
            if jobs:
                await self.follow_move(publication, jobs[-1])
            if jobs or self.tasks(publication):
                if publication.orphaned_at:
                    publication.orphaned_at = 0
                    await self.save(publication)
            elif not publication.orphaned_at:
                publication.orphaned_at = time.time()
                publication.pull_request.following, publication.pull_request.waiting = False, ""
                publication.ClearField("following")
                self._replicas.pull_requests.pop(
                    ("", publication.name), None
                )  # a later plan may have its name
                self.teller.forget(publication)
                self._store.erase_removed()
                await self.save(publication)
            elif publication.orphaned_at < time.time() - _ORPHAN_SECONDS:
                await self._store.write(self._drop(publication))

    async def follow_move(self, publication: Publication, job: JobEntry) -> None:
        now = job.host.name, job.record.worktree.id
        if now != key_of(publication) and now not in self._by_key:
            deletion = self._drop(publication)
            self._saved[now] = copy.deepcopy(publication)
            publication.host, publication.id = now
            self._by_key[now] = publication
            await self.save(publication, deletion)

    def _drop(self, publication: Publication) -> Statement:
        key = key_of(publication)
        for each in (self._by_key, self._saved, self._replicas.pull_requests):
            each.pop(key, None)
        return _delete(key)

    def _publish(self, publication: Publication) -> None:
        saved = self._saved[key_of(publication)] = copy.deepcopy(publication)
        if saved.pull_request.number and (saved.host or not saved.orphaned_at):
            self._replicas.pull_requests[saved.host, saved.id if saved.host else saved.name] = (
                saved.pull_request
            )
        self._replicas.changes.announce()
        self.changes.announce()
