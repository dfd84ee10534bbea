"""What the relay has to tell each controller. An event is written with the step that it tells of, and goes
only once that controller has it on its own disk. Each assignment makes a bounded number."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from orca_machine.daemon.service import Changes
from orca_proto.v1.plans_pb2 import TaskEvent, TaskEvents
from orca_relay.alerts import triggers
from orca_relay.alerts.alerts import Alerts
from orca_relay.store.store import Statement, Store

# Small enough for a slow link, with the longest summaries.
_BATCH = 50
# Each batch costs both ends a commit, so events in quick succession are batched.
_GATHER_SECONDS = 0.1
# One at a time falls behind the tasks that run side by side, and their worktrees pile up.
_TIDIED_AT_ONCE = 8


class EventOutbox:
    def __init__(self, store: Store, alerts: Alerts) -> None:
        self._store = store
        self._alerts = alerts
        self._changes = Changes()
        self._posted = 0
        self._tidying = asyncio.Semaphore(_TIDIED_AT_ONCE)

    async def post(
        self, controller: str, events: list[TaskEvent], *statements: Statement, task: str = ""
    ) -> None:
        """`task` names what the first event is about, where a person may have to be alerted to it."""
        query = "INSERT INTO mail (controller, mail) VALUES (?, ?)"
        async with self._alerts.sending(
            triggers.of_task(task, events[0], time.time()) if task else []
        ) as alerts:
            await self._store.write(
                *statements, *alerts, *((query, [controller, event.SerializeToString()]) for event in events)
            )
        self._posted += 1
        self._changes.announce()

    async def follow(self, controller: str, after: int) -> AsyncIterator[TaskEvents]:
        while True:
            posted, events = self._posted, await self._read(controller, "sequence > ?", after)
            after = events[-1].sequence if events else after
            yield TaskEvents(events=events, last=len(events) < _BATCH)
            if len(events) < _BATCH:
                await asyncio.sleep(_GATHER_SECONDS * (len(events) > 1))
                await self._changes.until(lambda: self._posted > posted)  # noqa: B023

    async def acknowledge(
        self, controller: str, sequence: int, tidy: Callable[[TaskEvent], Awaitable[None]]
    ) -> None:
        async def tidy_in_turn(event: TaskEvent) -> None:
            async with self._tidying:
                await tidy(event)

        while events := await self._read(controller, "sequence <= ?", sequence):
            await asyncio.gather(*(tidy_in_turn(event) for event in events))
            query = "DELETE FROM mail WHERE controller = ? AND sequence <= ?"
            await self._store.write((query, [controller, events[-1].sequence]))

    async def _read(self, controller: str, condition: str, sequence: int) -> list[TaskEvent]:
        query = (
            f"SELECT sequence, mail FROM mail WHERE controller = ? AND {condition} ORDER BY sequence LIMIT ?"
        )
        events = []
        for number, stored in await self._store.read(query, controller, sequence, _BATCH):
            events.append(TaskEvent.FromString(stored))
            events[-1].sequence = number
        return events
