"""One rule's alerts, from the moment that they are made until they are delivered or given up.

An alert leaves the disk only after its delivery, so a crash between the two sends it again, under its id.
On a full disk alerts lose that safety but are still sent, since that is just when jobs fail.
"""

import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import msgspec

from orca_machine import clock
from orca_machine.daemon.service import Changes
from orca_proto.v1.alerts_pb2 import AlertTally, StoredAlertRule
from orca_relay.alerts.delivery import Failure
from orca_relay.alerts.triggers import Alert, plain
from orca_relay.store.store import Statement, Store, upsert

log = logging.getLogger(__name__)

# Past this, the oldest are dropped.
MOST_PENDING = 1000
# An alert that is older than this is not worth a person's attention.
GIVE_UP_SECONDS = 86400.0
_LONGEST_PAUSE = 300.0
# Alerts keep their order, until one has failed so often that the fault may be its own.
_TRIES_IN_ORDER = 5


def pause_after(tries: int, asked: float) -> float:
    return min(_LONGEST_PAUSE, max(asked, 2.0 ** min(tries - 1, 10)))


async def try_write(store: Store, *statements: Statement) -> None:
    try:
        await store.write(*statements)
    except OSError as error:
        log.warning("alerts could not be stored: %s", error)


async def any_pending(store: Store) -> bool:
    return bool(await store.read("SELECT 1 FROM alerts LIMIT 1"))


@dataclass(eq=False)
class _Pending:
    alert: Alert
    tries: int = 0
    due: float = 0.0


class Outbox:
    def __init__(self, stored_rule: StoredAlertRule, store: Store) -> None:
        self.stored_rule = stored_rule
        self.rule = stored_rule.rule
        self._store = store
        self._pending: list[_Pending] = []
        self._changes = Changes()

    @property
    def tally(self) -> AlertTally:
        tally = AlertTally(rule=self.rule.id, pending=len(self._pending))
        tally.MergeFrom(self.stored_rule.tally)
        return tally

    def rule_row(self) -> Statement:
        return upsert("alert_rules", id=self.rule.id, row=self.stored_rule.SerializeToString())

    def alert_row(self, alert: Alert) -> Statement:
        query = "INSERT OR IGNORE INTO alerts (rule, id, alert) VALUES (?, ?, ?)"
        return query, [self.rule.id, alert.id, msgspec.json.encode(alert)]

    def add(self, alert: Alert) -> list[Statement]:
        """Returns the statements to write if it pushes out the oldest alert."""
        self._pending.append(_Pending(alert))
        self._changes.announce()
        if len(self._pending) <= MOST_PENDING:
            return []
        self.stored_rule.tally.dropped += 1
        return [self._remove(self._pending[0]), self.rule_row()]

    def has(self, alert_id: str) -> bool:
        return any(each.alert.id == alert_id for each in self._pending)

    def withdraw(self, alert_id: str) -> list[Statement]:
        statements = [self._remove(each) for each in list(self._pending) if each.alert.id == alert_id]
        self._changes.announce()
        return statements

    async def run(self, deliver: Callable[[Alert], Awaitable[Failure | None]]) -> None:
        while True:
            first = self._first()
            if first is None or first.due > clock.now():
                wait = first.due - clock.now() if first else None
                await self._changes.until(lambda: self._first() is not first, wait)  # noqa: B023
            else:
                failure = await deliver(first.alert)
                if first in self._pending:
                    await try_write(self._store, *self._settle(first, failure), self.rule_row())

    def _first(self) -> _Pending | None:
        return min(self._pending, key=lambda each: each.tries >= _TRIES_IN_ORDER, default=None)

    def _settle(self, pending: _Pending, failure: Failure | None) -> list[Statement]:
        tally, alert = self.stored_rule.tally, pending.alert
        if failure is None:
            tally.delivered += 1
            tally.failure = ""
            return [self._remove(pending)]
        tally.failure = plain(failure.reason)
        pending.tries += 1
        if failure.final or time.time() - alert.at.timestamp() > GIVE_UP_SECONDS:
            log.warning("the alert %s of the rule %s is given up: %s", alert.id, self.rule.id, tally.failure)
            tally.dropped += 1
            return [self._remove(pending)]
        if pending.tries == 1:
            log.warning(
                "the alert %s of the rule %s will be retried: %s", alert.id, self.rule.id, tally.failure
            )
        pending.due = clock.now() + pause_after(pending.tries, failure.wait)
        return []

    def _remove(self, pending: _Pending) -> Statement:
        self._pending.remove(pending)
        return "DELETE FROM alerts WHERE rule = ? AND id = ?", [self.rule.id, pending.alert.id]
