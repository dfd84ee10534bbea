"""The Overview service: hosts, jobs, tasks and the inbox once, and then only what changes."""

import asyncio
import copy
import time
from dataclasses import dataclass
from typing import Any

from orca_controller.api.base import Servicer
from orca_controller.plans.model import Task
from orca_controller.plans.plan_store import PlanStore
from orca_controller.replicas.catalog import RECENT_SECONDS, Catalog, is_listed
from orca_controller.replicas.job_replicas import JobEntry
from orca_machine import clock
from orca_proto.rpc import Context
from orca_proto.v1.hosts_pb2 import Host
from orca_proto.v1.model_pb2 import Empty
from orca_proto.v1.plans_pb2 import InboxMessage
from orca_proto.v1.watching_pb2 import OverviewChange

# A verdict also changes when nothing happens, as its evidence grows old.
_POLL_SECONDS = 1.0
# Brings the hosts' load, and tells the follower that what it has is still current.
_HEARTBEAT_SECONDS = 3.0
# A burst of changes makes one message.
_GATHER_SECONDS = 0.03
# Well within one message, at the largest that a record gets.
_ITEMS_PER_MESSAGE = 200


class _Follower:
    """Remembers what one follower has been told."""

    def __init__(self, catalog: Catalog, plan_store: PlanStore, touched: dict[Task, None]) -> None:
        """The plan store adds each task that changes to `touched`."""
        self._catalog = catalog
        self._plan_store = plan_store
        self._touched = touched
        self._tasks: dict[Task, None] = {}
        self._messages: set[int] = set()
        self._jobs: dict[str, tuple[object, ...]] = {}
        self._hosts: list[Host] = []
        self._told_at = float("-inf")

    def news(self) -> list[OverviewChange]:
        last = OverviewChange(hosts=map(self._catalog.host_view, self._catalog.hosts))
        found: dict[str, list[Any]] = {
            "jobs": [entry.view() for entry in self._changed_jobs(last)],
            "tasks": [task.view() for task in self._changed_tasks(last)],
            "messages": self._new_messages(last),
        }
        removed = last.removed_jobs or last.removed_tasks or last.removed_messages
        steady, due = list(map(_steady, last.hosts)), clock.now() - self._told_at >= _HEARTBEAT_SECONDS
        if not (any(found.values()) or removed or steady != self._hosts or due):
            return []
        self._hosts, self._told_at = steady, clock.now()
        parts = [
            OverviewChange(more=True, **{field: items[start : start + _ITEMS_PER_MESSAGE]})
            for field, items in found.items()
            for start in range(0, len(items), _ITEMS_PER_MESSAGE)
        ]
        return [*parts, last]

    def _changed_tasks(self, change: OverviewChange) -> list[Task]:
        before = self._tasks
        self._tasks = dict.fromkeys(
            task for plan in self._plan_store.plans.values() for task in plan.tasks.values()
        )
        change.removed_tasks.extend(task.name for task in before if task not in self._tasks)
        changed = [task for task in self._tasks if task in self._touched or task not in before]
        self._touched.clear()
        return changed

    def _new_messages(self, change: OverviewChange) -> list[InboxMessage]:
        inbox = self._plan_store.inbox.values()
        unread = [message for message in inbox if not message.acknowledged or message.unanswered]
        before, self._messages = self._messages, {message.id for message in unread}
        change.removed_messages.extend(before - self._messages)
        return [message for message in unread if message.id not in before]

    def _changed_jobs(self, change: OverviewChange) -> list[JobEntry]:
        """A record is replaced and never edited, so comparing an unchanged one costs nothing."""
        before, self._jobs, changed = self._jobs, {}, []
        since = time.time() - RECENT_SECONDS
        for host in self._catalog.hosts:
            doubt = host.liveness.doubt(clock.now())
            for entry in self._catalog.replicas.on(host.name):
                record = entry.record
                if is_listed(entry, since):
                    facts = (
                        record,
                        entry.corrections,
                        entry.confirmed,
                        entry.stop_grace,
                        doubt,
                        entry.pull_request,
                    )
                    self._jobs[record.id] = facts
                    if before.get(record.id) != facts:
                        changed.append(entry)
        change.removed_jobs.extend(before.keys() - self._jobs.keys())
        return changed


def _steady(host: Host) -> Host:
    """Without what differs at every probe."""
    steady = copy.deepcopy(host)
    steady.ClearField("vitals")
    steady.ClearField("round_trip")
    return steady


@dataclass
class OverviewServicer(Servicer):
    catalog: Catalog
    plan_store: PlanStore

    async def Follow(self, request: Empty, context: Context) -> None:
        await self.catalog.hosts.wake()
        changes = self.catalog.replicas.changes  # plans announce their changes there too
        with self.plan_store.following() as touched:
            follower = _Follower(self.catalog, self.plan_store, touched)
            while True:
                changed = changes.since_now()
                for message in follower.news():
                    await context.write(message)
                await asyncio.sleep(_GATHER_SECONDS)
                await changes.until(changed, _POLL_SECONDS)
