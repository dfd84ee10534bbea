"""The Alerts service. It only translates."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from orca_controller.alerts.rules import Rules
from orca_controller.parts import Parts
from orca_controller.store.requests import Placement
from orca_proto import alert_rules, rpc
from orca_proto.rpc import Context, served
from orca_proto.v1.alerts_pb2 import AlertListing, AlertRule, AlertRuleRequest
from orca_proto.v1.alerts_pb2_grpc import add_AlertsServicer_to_server
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.model_pb2 import Empty


def mount(server: rpc.Server, parts: Parts, rules: Rules) -> None:
    rpc.mount(add_AlertsServicer_to_server, _Servicer(parts, rules), server)


@dataclass
class _Servicer:
    parts: Parts
    rules: Rules

    @served
    async def AddAlertRule(self, request: AlertRuleRequest, context: Context) -> AlertListing:
        rule = alert_rules.completed(request.rule)

        async def add() -> AlertListing:
            for name in rule.hosts:
                self.parts.hosts.get(name)
            await self.rules.add(rule)
            return await self.rules.spread(rule)

        return await self._once("add", request, add, alert_rules.without_secrets(rule))

    @served
    async def RemoveAlertRule(self, request: AlertRuleRequest, context: Context) -> AlertListing:
        async def remove() -> AlertListing:
            rule = self.rules.get(request.rule.id)
            await self.rules.remove(rule.id)
            return await self.rules.spread(rule)

        return await self._once("remove", request, remove, AlertRule(id=request.rule.id))

    @served
    async def ListAlertRules(self, request: Empty, context: Context) -> AlertListing:
        return await self.rules.listing()

    @served
    async def TestAlertRule(self, request: AlertRuleRequest, context: Context) -> AlertListing:
        return await self.rules.test(self.rules.get(request.rule.id))

    async def _once(
        self,
        verb: str,
        request: AlertRuleRequest,
        change: Callable[[], Awaitable[AlertListing]],
        rule: AlertRule,
    ) -> AlertListing:
        """`rule` is for an answer that version 0.1 stored, which has nothing in it."""

        async def place() -> Placement:
            return []

        async def work(_: Placement) -> Listing:
            return Listing(other=(await change()).SerializeToString())

        answer = await self.parts.requests.once(request.request_id, request.rule, place, work, verb=verb)
        return AlertListing.FromString(answer.other) if answer.other else AlertListing(rules=[rule])
