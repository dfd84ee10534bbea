"""The rules, and seeing that every host has its share of them.

A host is sent all of its rules on each connection and after each change. So one that was away, or is added
later, needs nothing special.
"""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from orca_controller.hosts.host import Host
from orca_controller.hosts.session import SILENCE_SECONDS, Session
from orca_controller.parts import Parts
from orca_controller.store import tables
from orca_controller.store.store import replacing
from orca_proto import alert_rules
from orca_proto.errors import NO_ANSWER, Code, FleetError, unknown
from orca_proto.names import printable
from orca_proto.v1.alerts_pb2 import AlertListing, AlertRule, AlertRules, AlertTallies, AlertTally
from orca_proto.v1.alerts_pb2_grpc import RelayAlertsStub
from orca_proto.v1.model_pb2 import Empty, Text

log = logging.getLogger(__name__)

_FAILURE_LIMIT = 1000
# After a host has refused its rules, as one with a full disk does.
_RETRY_SECONDS = 30.0


def _covers(rule: AlertRule, host: Host) -> bool:
    return not rule.hosts or host.name in rule.hosts


class Rules:
    def __init__(self, parts: Parts) -> None:
        self.by_id: dict[str, AlertRule] = {}
        self._parts = parts
        self._greeted: dict[str, Session] = {}
        self._sending: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._released: set[Host] = set()

    async def open(self) -> None:
        for row in await self._parts.store.read(
            tables.alert_rules.select().order_by(tables.alert_rules.c.id)
        ):
            self.by_id[row.id] = AlertRule.FromString(row.rule)
        self._parts.tasks.start("sending rules for alerts", self._greet_newcomers())

    def get(self, rule_id: str) -> AlertRule:
        if rule_id not in self.by_id:
            raise unknown("rule", rule_id, self.by_id, "`orca-fleet notify list` lists them.")
        return self.by_id[rule_id]

    async def add(self, rule: AlertRule) -> None:
        if len(self.by_id.keys() | {rule.id}) > alert_rules.MOST_RULES:
            raise FleetError(
                Code.BAD_INPUT, f"there can be at most {alert_rules.MOST_RULES} rules", "Remove one."
            )
        await self._parts.store.write(
            *replacing(tables.alert_rules, id=rule.id, rule=rule.SerializeToString())
        )
        self.by_id[rule.id] = rule

    async def remove(self, rule_id: str) -> None:
        self._parts.store.erase_removed()
        await self._parts.store.write(tables.alert_rules.delete().where(tables.alert_rules.c.id == rule_id))
        self.by_id.pop(rule_id, None)

    async def spread(self, rule: AlertRule) -> AlertListing:
        """Tells its hosts that it has been added or removed, as far as they can be reached."""
        listing = await self._ask([rule], self._send)
        away = ", ".join(listing.uncovered)
        if away and rule.id in self.by_id:
            listing.notices.append(f"{away} will get the rule on being reached")
        elif away:
            listing.notices.append(f"{away} will go on with the rule until reached")
        if rule.id not in self.by_id and (kept := ", ".join(each.host for each in listing.tallies)):
            listing.notices.append(f"another controller has given {kept} the same rule, and that one stays")
        return listing

    async def listing(self) -> AlertListing:
        async def read(host: Host, session: Session) -> AlertTallies:
            async with self._sending[host.name]:
                stub = RelayAlertsStub(session.channel)
                return await stub.ReadAlertTallies(
                    Empty(), metadata=session.metadata, timeout=SILENCE_SECONDS
                )

        return await self._ask(self.by_id.values(), read)

    async def test(self, rule: AlertRule) -> AlertListing:
        async def send(host: Host, session: Session) -> AlertTallies:
            await self._send(host, session)
            await RelayAlertsStub(session.channel).SendTestAlert(
                Text(text=rule.id), metadata=session.metadata
            )
            return AlertTallies(tallies=[AlertTally(rule=rule.id, delivered=1)])

        return await self._ask([rule], send)

    async def release(self, host: Host) -> None:
        """Takes our rules off a host that is no longer to be ours."""
        self._released.add(host)
        if session := host.session:
            with contextlib.suppress(FleetError), session.calling():
                await self._send(host, session)

    async def inherit(self, controller: str, rules: Iterable[AlertRule], hosts: list[Host]) -> None:
        """Takes another controller's place on these hosts, so that a rule that is removed here is gone."""

        async def succeed(host: Host) -> None:
            with contextlib.suppress(FleetError):  # its rules then stay, and fire as before
                session = await host.reach()
                with session.calling():
                    await self._send(host, session)
                    await RelayAlertsStub(session.channel).SetAlertRules(
                        AlertRules(controller=controller), metadata=session.metadata, timeout=SILENCE_SECONDS
                    )

        for rule in rules:
            if any(_covers(rule, host) for host in hosts):
                await self.add(rule)
        await asyncio.gather(*map(succeed, hosts))
        await self._ask(self.by_id.values(), self._send)

    async def _ask(
        self, of_rules: Iterable[AlertRule], call: Callable[[Host, Session], Awaitable[AlertTallies]]
    ) -> AlertListing:
        rules = list(of_rules)
        listing = AlertListing(rules=map(alert_rules.without_secrets, rules))

        async def ask(host: Host, own: list[str]) -> list[AlertTally] | None:
            if not (session := host.session):
                return None
            try:
                with session.calling():
                    tallies = [each for each in (await call(host, session)).tallies if each.rule in own]
            except FleetError as error:
                if error.code in NO_ANSWER:
                    return None
                reason = error.message.removeprefix(f"{host.name}: ")
                tallies = [AlertTally(rule=rule_id, failure=reason) for rule_id in own]
            for tally in tallies:
                tally.host, tally.failure = host.name, printable(tally.failure[:_FAILURE_LIMIT])
            return tallies

        await self._parts.hosts.wake()
        shares = {
            host: own for host in self._parts.hosts if (own := [r.id for r in rules if _covers(r, host)])
        }
        answers = await asyncio.gather(*(ask(host, own) for host, own in shares.items()))
        for host, tallies in zip(shares, answers, strict=True):
            listing.tallies.extend(tallies or ())
            listing.uncovered.extend([host.name] * (tallies is None))
        return listing

    async def _send(self, host: Host, session: Session) -> AlertTallies:
        async with self._sending[host.name]:
            rules = [
                each for each in self.by_id.values() if _covers(each, host) and host not in self._released
            ]
            share = AlertRules(controller=self._parts.store.controller_id, host=host.name, rules=rules)
            stub = RelayAlertsStub(session.channel)
            return await stub.SetAlertRules(share, metadata=session.metadata, timeout=SILENCE_SECONDS)

    def _newcomers(self) -> list[tuple[Host, Session]]:
        hosts = self._parts.hosts
        return [
            (host, host.session)
            for host in hosts
            if host.session and self._greeted.get(host.name) is not host.session
        ]

    async def _greet_newcomers(self) -> None:
        while True:
            await self._parts.replicas.changes.until(self._newcomers)
            for host, session in self._newcomers():
                self._greeted[host.name] = session
                self._parts.tasks.retry(f"sending rules to {host.name}", partial(self._greet, host, session))

    async def _greet(self, host: Host, session: Session) -> None:
        while host.session is session:
            try:
                with session.calling():
                    await self._send(host, session)
                return
            except FleetError as error:
                if self.by_id and error.code not in NO_ANSWER:
                    log.warning("the rules for alerts were not taken by %s", error.message)
            await host.changes.until(lambda: host.session is not session, _RETRY_SECONDS)
