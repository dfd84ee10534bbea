"""The task events that each controller has yet to acknowledge, in the table `mail`.

An event is written in the same commit as the step that it reports, and is deleted only once the controller
has it on its own disk. Each assignment makes a bounded number of events.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

from orca_machine.daemon.service import Changes, Tasks
from orca_proto.v1.plans_pb2 import TaskEvent, TaskEvents
from orca_relay.alerts import triggers
from orca_relay.alerts.alerts import Alerts
from orca_relay.alerts.triggers import Raised
from orca_relay.store.store import Statement, Store
from orca_relay.tasks.queued_task import QueuedTask

# Small enough for a slow link, with the longest summaries.
_BATCH = 50
# Each batch costs both ends a commit, so events in quick succession are batched.
_GATHER_SECONDS = 0.1
# Tidying one at a time would fall behind tasks that run in parallel, and their worktrees would pile up.
_TIDIED_AT_ONCE = 8


class EventOutbox:
    def __init__(self, store: Store, tasks: Tasks, alerts: Alerts) -> None:
        self._store = store
        self._tasks = tasks
        self._alerts = alerts
        self._changes = Changes()
        self._tidying = asyncio.Semaphore(_TIDIED_AT_ONCE)

    async def post(
        self, controller: str, events: list[TaskEvent], *statements: Statement, alerts: Sequence[Raised] = ()
    ) -> None:
        """Commits the events with `statements`, and with the alerts that they raise."""
        query = "INSERT INTO mail (controller, mail) VALUES (?, ?)"
        event_rows = [(query, [controller, event.SerializeToString()]) for event in events]
        async with self._alerts.sending(alerts) as alert_rows:
            await self._store.write(*statements, *alert_rows, *event_rows)
        self._changes.announce()

    async def save(self, queued: QueuedTask, *events: TaskEvent) -> None:
        """Stores an assignment with events. It has changed in memory, so a full disk is waited out."""
        alerts = [alert for event in events for alert in triggers.of_task(queued.name, event)]
        await self._tasks.keep_trying(
            f"storing the task {queued.name}",
            lambda: self.post(queued.controller, list(events), queued.row(), alerts=alerts),
        )

    async def follow(self, controller: str, after: int) -> AsyncIterator[TaskEvents]:
        while True:
            has_more = self._changes.since_now()
            events = await self._read(controller, "sequence > ?", after)
            after = events[-1].sequence if events else after
            is_last = len(events) < _BATCH
            yield TaskEvents(events=events, last=is_last)
            if is_last:
                await asyncio.sleep(_GATHER_SECONDS if len(events) > 1 else 0)
                await self._changes.until(has_more)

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
