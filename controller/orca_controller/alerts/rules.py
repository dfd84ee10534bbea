"""The rules for alerts, and keeping each host's copy of them current.

A host is sent all of its rules on each connection and after each change. So one that was away, or is added
later, needs nothing special.
"""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from orca_controller.hosts.ask_all import ask_all
from orca_controller.hosts.host import Host
from orca_controller.hosts.hosts import Hosts
from orca_controller.hosts.session import SILENCE_SECONDS, Session
from orca_controller.store import tables
from orca_controller.store.store import Store, upsert
from orca_machine.daemon.service import Changes, Tasks
from orca_proto import alert_rules
from orca_proto.errors import NO_ANSWER, Code, FleetError, unknown
from orca_proto.names import printable
from orca_proto.v1.alerts_pb2 import AlertListing, AlertRule, AlertRules, AlertTallies, AlertTally
from orca_proto.v1.model_pb2 import Empty, Text

log = logging.getLogger(__name__)

_FAILURE_LIMIT = 1000
# After a host has refused its rules, as one with a full disk does.
_RETRY_SECONDS = 30.0


def covers(rule: AlertRule, host: Host) -> bool:
    return not rule.hosts or host.name in rule.hosts


class AlertRuleSync:
    def __init__(self, store: Store, hosts: Hosts, changes: Changes, tasks: Tasks) -> None:
        """`changes` is announced when a host connects."""
        self.by_id: dict[str, AlertRule] = {}
        self._store = store
        self._hosts = hosts
        self._changes = changes
        self._tasks = tasks
        # By host: the last session that the rules were sent on.
        self._synced: dict[str, Session] = {}
        self._sending: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._released: set[Host] = set()
        self._page = ""

    async def load(self) -> None:
        for row in await self._store.read(tables.alert_rules.select().order_by(tables.alert_rules.c.id)):
            self.by_id[row.id] = AlertRule.FromString(row.rule)

    async def run(self) -> None:
        """Sends the rules on each new connection."""
        while True:
            await self._changes.until(self._newly_connected)
            for host in self._newly_connected():
                session = self._synced[host.name] = host.current_session()
                self._tasks.retry(f"sending rules to {host.name}", partial(self._sync, host, session))

    def set_page(self, url: str) -> None:
        """Alerts link to the web page at this address, or to none for an empty one."""
        if url != self._page:
            self._page = url
            self._synced.clear()
            self._changes.announce()

    def get(self, rule_id: str) -> AlertRule:
        if rule_id not in self.by_id:
            raise unknown("rule", rule_id, self.by_id, "`orca-fleet notify list` lists them.")
        return self.by_id[rule_id]

    async def add(self, rule: AlertRule) -> None:
        if len(self.by_id.keys() | {rule.id}) > alert_rules.MOST_RULES:
            raise FleetError(
                Code.BAD_INPUT, f"there can be at most {alert_rules.MOST_RULES} rules", "Remove one."
            )
        await self._store.write(*upsert(tables.alert_rules, id=rule.id, rule=rule.SerializeToString()))
        self.by_id[rule.id] = rule

    async def remove(self, rule_id: str) -> None:
        self._store.erase_removed()
        await self._store.write(tables.alert_rules.delete().where(tables.alert_rules.c.id == rule_id))
        self.by_id.pop(rule_id, None)

    async def publish(self, rule: AlertRule) -> AlertListing:
        """Tells its hosts that it has been added or removed, as far as they can be reached."""
        listing = await self._ask([rule], self.send)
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
                return await session.alerts.ReadAlertTallies(Empty(), timeout=SILENCE_SECONDS)

        return await self._ask(list(self.by_id.values()), read)

    async def test(self, rule: AlertRule) -> AlertListing:
        async def send(host: Host, session: Session) -> AlertTallies:
            await self.send(host, session)
            await session.alerts.SendTestAlert(Text(text=rule.id))
            return AlertTallies(tallies=[AlertTally(rule=rule.id, delivered=1)])

        return await self._ask([rule], send)

    async def release(self, host: Host) -> None:
        """Takes our rules off a host that is being removed."""
        self._released.add(host)
        if session := host.session:
            with contextlib.suppress(FleetError):
                await self.send(host, session)

    async def adopt(self, controller: str, rules: Iterable[AlertRule], hosts: list[Host]) -> None:
        """Takes over another controller's rules on these hosts, so that removing one here ends it."""

        async def replace_on(host: Host) -> None:
            with contextlib.suppress(FleetError):  # the other's rules then stay, and fire as before
                session = await host.reach()
                await self.send(host, session)
                await session.alerts.SetAlertRules(AlertRules(controller=controller), timeout=SILENCE_SECONDS)

        for rule in rules:
            if any(covers(rule, host) for host in hosts):
                await self.add(rule)
        await asyncio.gather(*map(replace_on, hosts))
        await self._ask(list(self.by_id.values()), self.send)

    async def _ask(
        self, rules: list[AlertRule], call: Callable[[Host, Session], Awaitable[AlertTallies]]
    ) -> AlertListing:
        """Makes the call to each host that one of `rules` covers, and gathers those rules' tallies."""
        await self._hosts.wake()
        hosts = [host for host in self._hosts if any(covers(rule, host) for rule in rules)]
        replies = await ask_all(hosts, call)
        listing = AlertListing(rules=map(alert_rules.without_secrets, rules))
        for host in hosts:
            covering = [rule.id for rule in rules if covers(rule, host)]
            error = replies.failures.get(host)
            if error is None:
                tallies = [each for each in replies.answers[host].tallies if each.rule in covering]
            elif error.code in NO_ANSWER:
                listing.uncovered.append(host.name)
                continue
            else:
                reason = error.message.removeprefix(f"{host.name}: ")
                tallies = [AlertTally(rule=rule_id, failure=reason) for rule_id in covering]
            for tally in tallies:
                tally.host, tally.failure = host.name, printable(tally.failure[:_FAILURE_LIMIT])
            listing.tallies.extend(tallies)
        return listing

    async def send(self, host: Host, session: Session) -> AlertTallies:
        async with self._sending[host.name]:
            request = AlertRules(controller=self._store.controller_id, host=host.name, page=self._page)
            if host not in self._released:
                request.rules.extend(rule for rule in self.by_id.values() if covers(rule, host))
            return await session.alerts.SetAlertRules(request, timeout=SILENCE_SECONDS)

    def _newly_connected(self) -> list[Host]:
        return [
            host for host in self._hosts if host.session and self._synced.get(host.name) is not host.session
        ]

    async def _sync(self, host: Host, session: Session) -> None:
        while host.session is session:
            try:
                await self.send(host, session)
                return
            except FleetError as error:
                if self.by_id and error.code not in NO_ANSWER:
                    log.warning("the rules for alerts were not taken by %s", error.message)
            await host.changes.until(lambda: host.session is not session, _RETRY_SECONDS)
