"""The host's rules, and the watch that it keeps on its jobs for them.

Each job has a mark of how much has been told. It is written with the alerts that it stands for, and after
the status that it was read from. So whenever the relay dies, the next one makes each alert exactly once.
With no rule, nothing is looked at or written.
"""

import asyncio
import contextlib
import functools
import os
import time
from collections.abc import AsyncIterator, Sequence

import msgspec

from orca_machine.daemon.service import Tasks
from orca_proto.errors import Code, FleetError
from orca_proto.v1.alerts_pb2 import AlertRules, AlertTallies, StoredAlertRule
from orca_proto.v1.model_pb2 import JobRecord
from orca_proto.v1.relay_pb2 import FromRelay
from orca_relay.agents.status.statuses import Statuses
from orca_relay.alerts import delivery, triggers
from orca_relay.alerts.delivery import Failure
from orca_relay.alerts.outbox import Outbox, try_write
from orca_relay.alerts.triggers import Alert, Cursor
from orca_relay.jobs.environment import LoginEnvironment, with_cli
from orca_relay.jobs.table import Jobs
from orca_relay.link.feed import Feed
from orca_relay.paths import RelayPaths
from orca_relay.store.store import Statement, Store, upsert


def _marked(job_id: str, mark: Cursor) -> Statement:
    return upsert("alert_marks", job=job_id, mark=msgspec.json.encode(mark))


class Alerts:
    def __init__(
        self,
        paths: RelayPaths,
        store: Store,
        tasks: Tasks,
        login: LoginEnvironment,
        jobs: Jobs,
        statuses: Statuses,
    ) -> None:
        self._paths = paths
        self._store = store
        self._tasks = tasks
        self._login = login
        self._jobs = jobs
        self._statuses = statuses
        self._outboxes: dict[str, Outbox] = {}
        self._senders: dict[str, asyncio.Task[None]] = {}
        self._cursors: dict[str, Cursor] = {}
        self._changing = asyncio.Lock()
        # Made and not yet stored: the jobs that they are about, their marks, and the alerts.
        self._made: asyncio.Queue[tuple[str, Statement, list[Alert]]] = asyncio.Queue()

    async def open(self, feed: Feed) -> None:
        """Comes after the jobs have been adopted."""
        for (row,) in await self._store.read("SELECT row FROM alert_rules"):
            self._begin(StoredAlertRule.FromString(row))
        for rule, stored in await self._store.read("SELECT rule, alert FROM alerts ORDER BY sequence"):
            self._outboxes[rule].add(msgspec.json.decode(stored, type=Alert))
        for job_id, stored in await self._store.read("SELECT job, mark FROM alert_marks"):
            self._cursors[job_id] = msgspec.json.decode(stored, type=Cursor)
        feed.subscribe(self._heard, archived=False)
        for job_id in feed.ids() if self._outboxes else ():
            if job_id not in self._cursors or not self._cursors[job_id].exited:  # archived before it was told
                self._look_at(feed.record_of(job_id))
        self._tasks.start("storing alerts", self._store_made())

    def tallies(self) -> AlertTallies:
        return AlertTallies(tallies=[outbox.tally for outbox in self._outboxes.values()])

    async def set_rules(self, given: AlertRules) -> None:
        async with self._changing:
            statements = [] if self._outboxes or not given.rules else self._start_from_now()
            wanted = {rule.id for rule in given.rules}
            for rule in given.rules:
                stored_rule = (
                    self._outboxes.get(rule.id) or self._begin(StoredAlertRule(rule=rule))
                ).stored_rule
                if given.controller not in stored_rule.controllers:
                    stored_rule.controllers.append(given.controller)
                stored_rule.host = given.host
            for rule_id, outbox in list(self._outboxes.items()):
                if rule_id not in wanted and given.controller in outbox.stored_rule.controllers:
                    outbox.stored_rule.controllers.remove(given.controller)
                statements += [outbox.rule_row()] if outbox.stored_rule.controllers else self._end(rule_id)
            if statements:
                await self._store.write(*statements)

    async def test(self, rule_id: str) -> None:
        if rule_id not in self._outboxes:
            raise FleetError(Code.NOT_FOUND, f"it has no rule {rule_id}")
        alert = Alert(
            id=os.urandom(8).hex(),
            event="test",
            at=triggers.moment(time.time()),
            title="a test",
            text=f"The rule {rule_id} works.",
        )
        if failure := await self._deliver(self._outboxes[rule_id].stored_rule, alert):
            raise FleetError(Code.FAILED, failure.reason)

    @contextlib.asynccontextmanager
    async def sending(self, alerts: Sequence[Alert]) -> AsyncIterator[list[Statement]]:
        """Gives what the caller has to write with the step that they tell of. They are delivered after it."""
        async with self._changing if alerts else contextlib.nullcontext():
            boxes = self._outboxes.values()
            due = [
                (outbox, alert) for outbox in boxes for alert in alerts if alert.event in outbox.rule.events
            ]
            yield [outbox.alert_row(alert) for outbox, alert in due]
            if displaced := [statement for outbox, alert in due for statement in outbox.add(alert)]:
                await try_write(self._store, *displaced)

    def _begin(self, stored_rule: StoredAlertRule) -> Outbox:
        outbox = self._outboxes[stored_rule.rule.id] = Outbox(stored_rule, self._store)
        sending = functools.partial(outbox.run, functools.partial(self._deliver, stored_rule))
        self._senders[stored_rule.rule.id] = self._tasks.retry(f"alerts of {stored_rule.rule.id}", sending)
        return outbox

    def _end(self, rule_id: str) -> list[Statement]:
        del self._outboxes[rule_id]
        self._senders.pop(rule_id).cancel()
        return [
            ("DELETE FROM alert_rules WHERE id = ?", [rule_id]),
            ("DELETE FROM alerts WHERE rule = ?", [rule_id]),
        ]

    def _start_from_now(self) -> list[Statement]:
        records = self._jobs.records()
        self._cursors = {
            record.id: triggers.cursor_of(record) for record in records if triggers.has_begun(record)
        }
        return [("DELETE FROM alert_marks", []), *(_marked(*each) for each in self._cursors.items())]

    async def _deliver(self, stored_rule: StoredAlertRule, alert: Alert) -> Failure | None:
        env = with_cli(await self._login.get(), self._paths.bin)
        return await delivery.deliver(
            stored_rule.rule, msgspec.structs.replace(alert, host=stored_rule.host), env
        )

    def _heard(self, message: FromRelay) -> None:
        if not self._outboxes:
            return
        mutation = message.mutation
        for record in [mutation.job_changed] if mutation.HasField("job_changed") else message.snapshot.jobs:
            self._look_at(record)
        if self._cursors.pop(mutation.job_removed, None):
            self._made.put_nowait(("", ("DELETE FROM alert_marks WHERE job = ?", [mutation.job_removed]), []))

    def _look_at(self, record: JobRecord) -> None:
        told, mark = self._cursors.get(record.id, Cursor()), triggers.cursor_of(record)
        if mark != told and triggers.has_begun(record):
            self._cursors[record.id] = mark
            self._made.put_nowait(
                (record.id, _marked(record.id, mark), triggers.since(told, record, time.time()))
            )

    async def _store_made(self) -> None:
        while True:
            made = [await self._made.get()]
            made += [self._made.get_nowait() for _ in range(self._made.qsize())]
            for job_id in {job_id for job_id, _, _ in made}:
                with contextlib.suppress(OSError):
                    if (job := self._jobs.find(job_id)) and job.record.status.history:
                        await self._statuses.of(job).saved()
            async with self.sending([alert for _, _, alerts in made for alert in alerts]) as stored:
                await try_write(self._store, *(mark for _, mark, _ in made), *stored)
