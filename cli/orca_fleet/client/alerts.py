"""The client's calls about alerts."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from orca_fleet.client import convert
from orca_fleet.client.models.alerts import AlertRule
from orca_fleet.client.part import Part
from orca_proto import request_ids
from orca_proto.errors import Code, FleetError
from orca_proto.v1 import alerts_pb2 as wire
from orca_proto.v1.model_pb2 import Empty

_RuleCall = Callable[[wire.AlertRuleRequest], Awaitable[wire.AlertListing]]


def _rule(rule: wire.AlertRule, listing: wire.AlertListing) -> AlertRule:
    return AlertRule(
        id=rule.id,
        hosts=list(rule.hosts),
        on=list(rule.events),
        selective=rule.selective,
        command=rule.command or None,
        webhook=rule.webhook or None,
        format=rule.format or None,
        headers=sorted(rule.headers),
        tallies=[convert.alert_tally(each) for each in listing.tallies if each.rule == rule.id],
        uncovered=[host for host in listing.uncovered if not rule.hosts or host in rule.hosts],
    )


def _as_list(given: Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given


class AlertCalls(Part):
    async def add_alert_rule(
        self,
        *,
        command: str | None = None,
        webhook: str | None = None,
        hosts: Sequence[str] = (),
        on: Sequence[str] = (),
        format: str | None = None,
        headers: Mapping[str, str] | None = None,
        request_id: str | None = None,
    ) -> AlertRule:
        """Has hosts run a command or call a webhook. By default every host, for what is worth waking for."""
        if (command is None) == (webhook is None):
            raise FleetError(
                Code.BAD_INPUT, "a rule has either a command or a webhook", "Give one of the two."
            )
        rule = wire.AlertRule(
            hosts=_as_list(hosts), events=_as_list(on), format=format or "", headers=headers
        )
        if webhook is None:
            rule.command = command or ""
        else:
            rule.webhook = webhook
        return await self._call(self.connection.alerts.AddAlertRule, rule, request_id)

    async def remove_alert_rule(self, rule_id: str, *, request_id: str | None = None) -> AlertRule:
        """Removes the rule, with its undelivered alerts."""
        rule = wire.AlertRule(id=rule_id)
        return await self._call(self.connection.alerts.RemoveAlertRule, rule, request_id)

    async def test_alert_rule(self, rule_id: str) -> AlertRule:
        """Has each of the rule's hosts send one alert now. The tallies count only that alert."""
        return await self._call(self.connection.alerts.TestAlertRule, wire.AlertRule(id=rule_id), None)

    async def alert_rules(self) -> list[AlertRule]:
        listing = await self.connection.alerts.ListAlertRules(Empty())
        return [_rule(rule, listing) for rule in listing.rules]

    async def _call(self, method: _RuleCall, rule: wire.AlertRule, request_id: str | None) -> AlertRule:
        request = wire.AlertRuleRequest(request_id=request_id or request_ids.generate(), rule=rule)
        listing = await method(request)
        self.connection.notices(listing.notices)
        return _rule(listing.rules[0], listing)
