"""How far each plan with tasks here has come, so that the host can tell of its end with no controller.

The host tells of it if it knows how every task has ended, or if the controller is away. Otherwise the
controller does, once all of the plan's hosts are done.
"""

from collections import Counter
from collections.abc import Callable, Sequence

from orca_proto import plan_endings
from orca_proto.v1.plans_pb2 import HandOverRequest, PlanTally, TaskEvent
from orca_relay.alerts import triggers
from orca_relay.alerts.triggers import Raised
from orca_relay.store.store import Statement, Store, upsert
from orca_relay.tasks.queued_task import QueuedTask


class PlanTallies:
    def __init__(self, store: Store, hears: Callable[[str], bool]) -> None:
        """`hears` says whether a controller is connected."""
        self._store = store
        self._hears = hears
        # Both are by the plan's key.
        self._tallies: dict[str, PlanTally] = {}
        self._queued: Counter[str] = Counter()

    async def load(self) -> None:
        rows = await self._store.read("SELECT key, tally FROM plan_tallies")
        self._tallies = {key: PlanTally.FromString(stored) for key, stored in rows}

    def add(self, queued: QueuedTask) -> None:
        self._queued[queued.plan_key] += 1
        self._tallies.setdefault(queued.plan_key, PlanTally())

    def take(self, request: HandOverRequest, *, has_tasks: bool) -> list[Statement]:
        if has_tasks and not self._queued[request.key]:
            self._tallies[request.key] = PlanTally(completed=request.completed)
        resized = [key for key, tally in self._tallies.items() if request.sizes.get(key, 0) > tally.size]
        for key in resized:
            self._tallies[key].size = request.sizes[key]
        return list(map(self._row, resized))

    def end(self, gone: Sequence[QueuedTask], event: TaskEvent) -> tuple[Statement, list[Raised]]:
        """`event` has ended the first of `gone`, which the others needed. It may set `ended_plan`."""
        key, is_returned = gone[0].plan_key, event.kind == TaskEvent.RETURNED
        tally = self._tallies[key]
        if event.kind == TaskEvent.COMPLETED:
            tally.completed += 1
        elif not is_returned:
            tally.failed += 1
            tally.blocked += len(gone) - 1
        self._queued[key] -= len(gone)
        if self._queued[key]:
            return self._row(key), []
        del self._queued[key], self._tallies[key]
        is_ours_to_tell = not plan_endings.left(tally) or not self._hears(gone[0].controller)
        event.ended_plan = is_ours_to_tell and not is_returned
        alerts = [triggers.of_plan(gone[0].plan.name, tally, event)] if event.ended_plan else []
        return ("DELETE FROM plan_tallies WHERE key = ?", [key]), alerts

    def _row(self, key: str) -> Statement:
        return upsert("plan_tallies", key=key, tally=self._tallies[key].SerializeToString())
