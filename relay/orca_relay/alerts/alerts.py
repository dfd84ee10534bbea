"""The host's alert rules, and the watch on its jobs for anything that they cover.

Each job has a cursor that says how much of it has been reported. The cursor is written with its alerts, and
after the status that it was read from. So whenever the relay dies, the next one makes each alert exactly
once. With no rule, nothing is watched or written.
"""

import asyncio
import contextlib
import functools
import itertools
import os
import time
from collections.abc import AsyncIterator, Container, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from orca_machine.daemon.service import Tasks
from orca_proto.errors import Code, FleetError
from orca_proto.v1.alerts_pb2 import AlertRules, AlertTallies, FleetAlert, StoredAlertRule
from orca_proto.v1.model_pb2 import JobRecord
from orca_relay.agents.status.statuses import Statuses
from orca_relay.alerts import delivery, triggers
from orca_relay.alerts.delivery import Failure
from orca_relay.alerts.outbox import Outbox, try_write
from orca_relay.alerts.triggers import Alert, Cursor, Raised
from orca_relay.jobs.environment import LoginEnvironment, with_cli
from orca_relay.jobs.table import Jobs
from orca_relay.link.feed import Feed
from orca_relay.paths import RelayPaths
from orca_relay.store.store import Statement, Store, upsert


def _cursor_row(job_id: str, cursor: Cursor) -> Statement:
    return upsert("alert_marks", job=job_id, mark=msgspec.json.encode(cursor))


class _Change(NamedTuple):
    job_id: str
    cursor_row: Statement
    alerts: list[Raised]


@dataclass
class Alerts:
    paths: RelayPaths
    store: Store
    tasks: Tasks
    login: LoginEnvironment
    jobs: Jobs
    statuses: Statuses
    _outboxes: dict[str, Outbox] = field(default_factory=dict)
    _senders: dict[str, asyncio.Task[None]] = field(default_factory=dict)
    _cursors: dict[str, Cursor] = field(default_factory=dict)
    _changing: asyncio.Lock = field(default_factory=asyncio.Lock)
    _unstored: asyncio.Queue[_Change] = field(default_factory=asyncio.Queue)
    # The ids of the agents that are working on a task that they were given.
    _given_tasks: set[str] = field(default_factory=set)
    # The ids of the rules that have had this boot's `held` alert.
    _told_of_hold: set[str] = field(default_factory=set)

    async def open(self, feed: Feed) -> None:
        """Call it after the jobs have been adopted."""
        for (row,) in await self.store.read("SELECT row FROM alert_rules"):
            self._add_rule(StoredAlertRule.FromString(row))
        for rule, stored in await self.store.read("SELECT rule, alert FROM alerts ORDER BY sequence"):
            self._outboxes[rule].add(msgspec.json.decode(stored, type=Alert))
        for job_id, stored in await self.store.read("SELECT job, mark FROM alert_marks"):
            self._cursors[job_id] = msgspec.json.decode(stored, type=Cursor)
        feed.add_listener(self._job_changed)
        if self._outboxes:  # a job may have been archived before its exit was reported
            for job_id in feed.ids():
                if job_id not in self._cursors or not self._cursors[job_id].exited:
                    self._job_changed(job_id, feed.record_of(job_id))
        self.tasks.start("storing alerts", self._store_changes())

    def tallies(self) -> AlertTallies:
        return AlertTallies(tallies=[outbox.tally for outbox in self._outboxes.values()])

    async def set_rules(self, request: AlertRules) -> None:
        async with self._changing:
            statements = [] if self._outboxes or not request.rules else self._start_from_now()
            wanted = {rule.id for rule in request.rules}
            for rule in request.rules:
                outbox = self._outboxes.get(rule.id) or self._add_rule(StoredAlertRule(rule=rule))
                if request.controller not in outbox.stored_rule.controllers:
                    outbox.stored_rule.controllers.append(request.controller)
                outbox.stored_rule.host = request.host
                outbox.stored_rule.pages[request.controller] = request.page
            for rule_id, outbox in list(self._outboxes.items()):
                if rule_id not in wanted and request.controller in outbox.stored_rule.controllers:
                    outbox.stored_rule.controllers.remove(request.controller)
                    outbox.stored_rule.pages.pop(request.controller, "")
                statements += (
                    [outbox.rule_row()] if outbox.stored_rule.controllers else self._remove_rule(rule_id)
                )
            if statements:
                await self.store.write(*statements)

    async def test(self, rule_id: str) -> None:
        if rule_id not in self._outboxes:
            raise FleetError(Code.NOT_FOUND, f"it has no rule {rule_id}")
        alert = Alert(
            id=os.urandom(8).hex(),
            event="test",
            at=datetime.now(UTC),
            title="a test",
            text=f"The rule {rule_id} works.",
        )
        if failure := await self._deliver(self._outboxes[rule_id].stored_rule, alert):
            raise FleetError(Code.FAILED, failure.reason)

    async def take(self, given: FleetAlert) -> None:
        """A repeat adds nothing while the first is pending."""
        if given.withdrawn:
            if rows := [row for outbox in self._outboxes.values() for row in outbox.withdraw(given.id)]:
                await self.store.write(*rows)
            return
        rules = [
            key for key, outbox in self._outboxes.items() if key in given.rules and not outbox.has(given.id)
        ]
        async with self.sending([triggers.of_controller(given)], only=rules) as alert_rows:
            await try_write(self.store, *alert_rows)

    @contextlib.contextmanager
    def during_task(self, job_id: str) -> Iterator[None]:
        """The turns of an agent that has been given a task are the task's own, and no finished job."""
        self._given_tasks.add(job_id)
        try:
            yield
        finally:
            self._given_tasks.discard(job_id)

    @contextlib.asynccontextmanager
    async def sending(
        self, alerts: Sequence[Raised], only: Container[str] | None = None
    ) -> AsyncIterator[list[Statement]]:
        """Yields the alerts' rows, for the caller to write with their cause. Delivery starts after that."""
        async with self._changing if alerts else contextlib.nullcontext():
            due, told = [], set(self._told_of_hold)
            for (rule_id, outbox), raised in itertools.product(self._outboxes.items(), alerts):
                is_hold = raised.alert.event == "held"
                if (
                    raised.suits(outbox.rule)
                    and (only is None or rule_id in only)
                    and not (is_hold and rule_id in told)
                ):
                    due.append((outbox, raised.alert))
                    if is_hold:
                        told.add(rule_id)
            yield [outbox.alert_row(alert) for outbox, alert in due]
            self._told_of_hold |= told
            if displaced := [statement for outbox, alert in due for statement in outbox.add(alert)]:
                await try_write(self.store, *displaced)

    def _add_rule(self, stored_rule: StoredAlertRule) -> Outbox:
        outbox = self._outboxes[stored_rule.rule.id] = Outbox(stored_rule, self.store)
        sending = functools.partial(outbox.run, functools.partial(self._deliver, stored_rule))
        self._senders[stored_rule.rule.id] = self.tasks.retry(f"alerts of {stored_rule.rule.id}", sending)
        return outbox

    def _remove_rule(self, rule_id: str) -> list[Statement]:
        del self._outboxes[rule_id]
        self._senders.pop(rule_id).cancel()
        return [
            ("DELETE FROM alert_rules WHERE id = ?", [rule_id]),
            ("DELETE FROM alerts WHERE rule = ?", [rule_id]),
        ]

    def _start_from_now(self) -> list[Statement]:
        """For the first rule, so that it reports nothing from before it was added."""
        records = filter(triggers.has_begun, self.jobs.records())
        self._cursors = {record.id: triggers.cursor_of(record) for record in records}
        return [("DELETE FROM alert_marks", []), *(_cursor_row(*each) for each in self._cursors.items())]

    async def _deliver(self, stored: StoredAlertRule, alert: Alert) -> Failure | None:
        env = with_cli(await self.login.get(), self.paths.bin)
        page = next(filter(None, map(stored.pages.get, reversed(stored.controllers))), None)
        filled = msgspec.structs.replace(alert, host=alert.host or stored.host, url=page and alert.link(page))
        return await delivery.deliver(stored.rule, filled, env)

    def _job_changed(self, job_id: str, record: JobRecord | None) -> None:
        if not self._outboxes:
            return
        if record is None:
            if self._cursors.pop(job_id, None):
                self._unstored.put_nowait(
                    _Change("", ("DELETE FROM alert_marks WHERE job = ?", [job_id]), [])
                )
            return
        before = self._cursors.get(job_id, Cursor())
        after = triggers.cursor_of(record, before)
        if after != before and triggers.has_begun(record):
            self._cursors[job_id] = after
            has_task = not self._given_tasks.isdisjoint([job_id, record.first_job])
            alerts = triggers.since(before, record, time.time(), has_task=has_task)
            self._unstored.put_nowait(_Change(job_id, _cursor_row(job_id, after), alerts))

    async def _store_changes(self) -> None:
        while True:
            changes = [await self._unstored.get()]
            while not self._unstored.empty():
                changes.append(self._unstored.get_nowait())
            for job_id in {change.job_id for change in changes}:
                with contextlib.suppress(OSError):
                    if (job := self.jobs.find(job_id)) and job.record.status.history:
                        await self.statuses.of(job).saved()
            async with self.sending([alert for change in changes for alert in change.alerts]) as alert_rows:
                await try_write(self.store, *(change.cursor_row for change in changes), *alert_rows)
