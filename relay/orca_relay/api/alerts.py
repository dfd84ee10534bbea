"""The RelayAlerts service. It only translates."""

import asyncio
from dataclasses import dataclass

from orca_proto import rpc
from orca_proto.rpc import Context, served
from orca_proto.v1.alerts_pb2 import AlertRules, AlertTallies
from orca_proto.v1.alerts_pb2_grpc import add_RelayAlertsServicer_to_server
from orca_proto.v1.model_pb2 import Empty, Text
from orca_relay.alerts.alerts import Alerts
from orca_relay.parts import Parts


def mount(server: rpc.Server, parts: Parts, alerts: Alerts) -> None:
    rpc.mount(add_RelayAlertsServicer_to_server, _Servicer(parts, alerts), server)


@dataclass
class _Servicer:
    parts: Parts
    alerts: Alerts

    @served
    async def SetAlertRules(self, request: AlertRules, context: Context) -> AlertTallies:
        with self.parts.links.of(context):
            await asyncio.shield(self.parts.tasks.shared("setting rules", self.alerts.set_rules(request)))
            return self.alerts.tallies()

    @served
    async def ReadAlertTallies(self, request: Empty, context: Context) -> AlertTallies:
        with self.parts.links.of(context):
            return self.alerts.tallies()

    @served
    async def SendTestAlert(self, request: Text, context: Context) -> Empty:
        with self.parts.links.of(context):
            await self.alerts.test(request.text)
            return Empty()
