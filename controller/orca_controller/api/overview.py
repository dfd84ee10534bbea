"""The Overview service: hosts, jobs, tasks and the inbox once, and then only what changes."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any

from orca_controller.parts import Parts
from orca_controller.plans.model import Task
from orca_controller.replicas import listing, verdict
from orca_controller.replicas.job_replicas import JobEntry
from orca_machine import clock
from orca_proto import rpc
from orca_proto.rpc import Context, served
from orca_proto.v1.hosts_pb2 import Host
from orca_proto.v1.model_pb2 import Empty
from orca_proto.v1.plans_pb2 import InboxMessage
from orca_proto.v1.watching_pb2 import OverviewChange
from orca_proto.v1.watching_pb2_grpc import add_OverviewServicer_to_server

# A verdict also changes when nothing happens, as its evidence grows old.
_LOOK_SECONDS = 1.0
# Brings the hosts' load, and tells the follower that its picture still holds.
_BEAT_SECONDS = 3.0
# A burst of changes makes one message.
_GATHER_SECONDS = 0.03
# Well within one message, at the largest that a record gets.
_A_MESSAGE = 200


class _Follower:
    """What one follower has been told."""

    def __init__(self, parts: Parts) -> None:
        # The book puts each task here as it changes.
        self.touched: dict[Task, None] = {}
        self._parts = parts
        self._tasks: dict[Task, None] = {}
        self._messages: set[int] = set()
        self._jobs: dict[str, tuple[object, ...]] = {}
        self._hosts: list[Host] = []
        self._told_at = float("-inf")

    def news(self) -> list[OverviewChange]:
        hosts, last = self._parts.hosts, OverviewChange()
        last.hosts.extend(map(hosts.view, hosts))
        found: dict[str, list[Any]] = {
            "jobs": [entry.view() for entry in self._changed_jobs(last)],
            "tasks": [task.view() for task in self._changed_tasks(last)],
            "messages": self._new_messages(last),
        }
        removed = last.removed_jobs or last.removed_tasks or last.removed_messages
        steady, due = list(map(_steady, last.hosts)), clock.now() - self._told_at >= _BEAT_SECONDS
        if not (any(found.values()) or removed or steady != self._hosts or due):
            return []
        self._hosts, self._told_at = steady, clock.now()
        parts = [
            OverviewChange(more=True, **{field: items[start : start + _A_MESSAGE]})
            for field, items in found.items()
            for start in range(0, len(items), _A_MESSAGE)
        ]
        return [*parts, last]

    def _changed_tasks(self, change: OverviewChange) -> list[Task]:
        before = self._tasks
        self._tasks = dict.fromkeys(
            task for plan in self._parts.book.plans.values() for task in plan.tasks.values()
        )
        change.removed_tasks.extend(task.name for task in before if task not in self._tasks)
        changed = [task for task in self._tasks if task in self.touched or task not in before]
        self.touched.clear()
        return changed

    def _new_messages(self, change: OverviewChange) -> list[InboxMessage]:
        inbox = self._parts.book.inbox.values()
        unread = [message for message in inbox if not message.acknowledged or message.unanswered]
        before, self._messages = self._messages, {message.id for message in unread}
        change.removed_messages.extend(before - self._messages)
        return [message for message in unread if message.id not in before]

    def _changed_jobs(self, change: OverviewChange) -> list[JobEntry]:
        """A record is replaced and never edited, so comparing an unchanged one costs nothing."""
        before, self._jobs, changed = self._jobs, {}, []
        since = time.time() - listing.RECENT_SECONDS
        for host in self._parts.hosts:
            doubt = verdict.doubt(host.liveness, clock.now())
            for entry in self._parts.replicas.on(host.name):
                record = entry.record
                if (entry.exit_seen_at or since) >= since and not record.successor:
                    facts = self._jobs[record.id] = (
                        record,
                        entry.corrections,
                        entry.confirmed,
                        entry.stop_grace,
                        doubt,
                    )
                    if before.get(record.id) != facts:
                        changed.append(entry)
        change.removed_jobs.extend(before.keys() - self._jobs.keys())
        return changed


def _steady(host: Host) -> Host:
    """Without what differs at every probe."""
    copy = Host()
    copy.CopyFrom(host)
    copy.ClearField("vitals")
    copy.ClearField("round_trip")
    return copy


@dataclass
class _Servicer:
    parts: Parts

    @served
    async def Follow(self, request: Empty, context: Context) -> None:
        await self.parts.hosts.wake()
        # Plans announce their changes there too.
        changes, book, follower = self.parts.replicas.changes, self.parts.book, _Follower(self.parts)
        book.followers.append(follower.touched)
        try:
            while True:
                changed = changes.since_now()
                for message in follower.news():
                    await context.write(message)
                await asyncio.sleep(_GATHER_SECONDS)
                await changes.until(changed, _LOOK_SECONDS)
        finally:
            book.followers[:] = [each for each in book.followers if each is not follower.touched]


def mount(server: rpc.Server, parts: Parts) -> None:
    rpc.mount(add_OverviewServicer_to_server, _Servicer(parts), server)
