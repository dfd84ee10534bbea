"""Alerts about what only the controller sees. For each rule, one host that has the rule sends them."""

import asyncio
import contextlib
import copy
import logging
import os
import time
from collections import defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass, field

from orca_controller.alerts.rules import AlertRuleSync, covers
from orca_controller.hosts.host import Host
from orca_controller.hosts.hosts import Hosts
from orca_controller.hosts.session import SILENCE_SECONDS
from orca_machine.daemon.service import Changes
from orca_proto.errors import NO_ANSWER, FleetError
from orca_proto.names import LOCAL
from orca_proto.v1.alerts_pb2 import AlertRule, FleetAlert

log = logging.getLogger(__name__)

# Past this, the oldest are dropped.
_MOST_UNSENT = 1000
_RETRY_SECONDS = 2.0


@dataclass(eq=False)
class _Unsent:
    alert: FleetAlert
    # The hosts that it concerns. A rule that covers none of them does not get it.
    hosts: Collection[str]
    # The ids of the rules that have yet to get it.
    rules: list[str]


@dataclass
class FleetAlerts:
    rules: AlertRuleSync
    hosts: Hosts
    _unsent: deque[_Unsent] = field(default_factory=lambda: deque(maxlen=_MOST_UNSENT))
    _changes: Changes = field(default_factory=Changes)

    def add(self, alert: FleetAlert, hosts: Collection[str], *, is_minor: bool = False) -> None:
        """Fills in the alert's id and time. A minor one is not worth waking for."""
        alert.id, alert.at = os.urandom(8).hex(), time.time()
        rules = [
            rule.id
            for rule in self.rules.by_id.values()
            if (not is_minor if rule.selective else alert.event in rule.events)
            and (not rule.hosts or not hosts or set(rule.hosts) & set(hosts))
        ]
        if rules:
            self._unsent.append(_Unsent(alert, hosts, rules))
            self._changes.announce()

    async def withdraw(self, alert: FleetAlert) -> None:
        """For one that no longer holds, and may not have been delivered yet."""
        for unsent in self._unsent:
            if unsent.alert.id == alert.id:
                unsent.rules.clear()
        for host in list(self.hosts):
            if session := host.session:
                with contextlib.suppress(FleetError):
                    await session.alerts.RaiseAlert(
                        FleetAlert(id=alert.id, withdrawn=True), timeout=SILENCE_SECONDS
                    )

    async def run(self) -> None:
        while True:
            await self._changes.until(lambda: self._unsent)
            for unsent in list(self._unsent):
                await self._send(unsent)
                if not unsent.rules and unsent in self._unsent:
                    self._unsent.remove(unsent)
            await asyncio.sleep(_RETRY_SECONDS if self._unsent else 0)

    async def _send(self, unsent: _Unsent) -> None:
        unsent.rules = [each for each in unsent.rules if each in self.rules.by_id]
        by_sender = defaultdict(list)
        for rule_id in unsent.rules:
            if sender := self._sender(self.rules.by_id[rule_id], unsent.hosts):
                by_sender[sender].append(rule_id)
        for sender, rule_ids in by_sender.items():
            request = copy.deepcopy(unsent.alert)
            request.rules.extend(rule_ids)
            try:
                session = sender.current_session()
                await self.rules.send(sender, session)
                await session.alerts.RaiseAlert(request, timeout=SILENCE_SECONDS)
            except FleetError as error:
                if error.code in NO_ANSWER:
                    continue
                log.warning("the alert %r was not taken by %s", request.title, error.message)
            unsent.rules = [each for each in unsent.rules if each not in rule_ids]

    def _sender(self, rule: AlertRule, concerned: Collection[str]) -> Host | None:
        """This machine comes last, as it may be about to sleep."""
        able = [host for host in self.hosts if host.session and covers(rule, host)]
        return min(able, key=lambda host: (host.name not in concerned, host.name == LOCAL), default=None)
