"""The RelayAlerts service."""

from dataclasses import dataclass

from orca_proto.v1.alerts_pb2 import AlertRules, AlertTallies, FleetAlert
from orca_proto.v1.model_pb2 import Empty, Text
from orca_relay.alerts.alerts import Alerts
from orca_relay.api.base import Servicer, over_link
from orca_relay.link.links import Call


@dataclass
class AlertsServicer(Servicer):
    alerts: Alerts

    @over_link
    async def SetAlertRules(self, request: AlertRules, call: Call) -> AlertTallies:
        await self.shielded("setting rules", self.alerts.set_rules(request))
        return self.alerts.tallies()

    @over_link
    async def ReadAlertTallies(self, request: Empty, call: Call) -> AlertTallies:
        return self.alerts.tallies()

    @over_link
    async def RaiseAlert(self, request: FleetAlert, call: Call) -> Empty:
        await self.shielded("raising an alert", self.alerts.take(request))
        return Empty()

    @over_link
    async def SendTestAlert(self, request: Text, call: Call) -> Empty:
        await self.alerts.test(request.text)
        return Empty()
