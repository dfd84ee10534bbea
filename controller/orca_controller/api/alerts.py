"""The Alerts service. It only translates."""

from dataclasses import dataclass

from orca_controller.alerts.rules import AlertRuleSync
from orca_controller.api.base import Servicer
from orca_controller.hosts.hosts import Hosts
from orca_controller.store.requests import Placement, Requests
from orca_proto import alert_rules
from orca_proto.rpc import Context
from orca_proto.v1.alerts_pb2 import AlertListing, AlertRule, AlertRuleRequest
from orca_proto.v1.model_pb2 import Empty


def _or_only(answer: AlertListing, rule: AlertRule) -> AlertListing:
    """An answer that version 0.1 stored is empty."""
    return answer if answer.rules else AlertListing(rules=[rule])


@dataclass
class AlertsServicer(Servicer):
    hosts: Hosts
    requests: Requests
    rules: AlertRuleSync

    async def AddAlertRule(self, request: AlertRuleRequest, context: Context) -> AlertListing:
        rule = alert_rules.completed(request.rule)

        async def add(_: Placement) -> AlertListing:
            for name in rule.hosts:
                self.hosts.get(name)  # raises for an unknown host
            await self.rules.add(rule)
            return await self.rules.publish(rule)

        answer = await self.requests.once(request.request_id, request.rule, AlertListing, add, verb="add")
        return _or_only(answer, alert_rules.without_secrets(rule))

    async def RemoveAlertRule(self, request: AlertRuleRequest, context: Context) -> AlertListing:
        async def remove(_: Placement) -> AlertListing:
            rule = self.rules.get(request.rule.id)
            await self.rules.remove(rule.id)
            return await self.rules.publish(rule)

        answer = await self.requests.once(
            request.request_id, request.rule, AlertListing, remove, verb="remove"
        )
        return _or_only(answer, AlertRule(id=request.rule.id))

    async def ListAlertRules(self, request: Empty, context: Context) -> AlertListing:
        return await self.rules.listing()

    async def TestAlertRule(self, request: AlertRuleRequest, context: Context) -> AlertListing:
        return await self.rules.test(self.rules.get(request.rule.id))
