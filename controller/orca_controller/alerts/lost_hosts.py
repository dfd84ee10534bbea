"""The alert for a host that has work, and has stopped answering."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from orca_controller.alerts.fleet_alerts import FleetAlerts
from orca_controller.hosts.hosts import Hosts
from orca_machine.git.run import some
from orca_proto.v1.alerts_pb2 import FleetAlert

# Longer than a reboot.
LOST_SECONDS = 180.0
_LOOK_SECONDS = 5.0


@dataclass
class LostHosts:
    hosts: Hosts
    alerts: FleetAlerts
    # The names of a host's unfinished jobs and tasks.
    work_on: Callable[[str], list[str]]
    # By host, for how long it has been away while this machine was awake.
    _away: dict[str, float] = field(default_factory=dict)
    _told: dict[str, FleetAlert] = field(default_factory=dict)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            await self.look(_LOOK_SECONDS)

    async def look(self, elapsed: float) -> None:
        away = [host for host in self.hosts if not host.session]
        self._away = {host.name: self._away.get(host.name, 0) + elapsed for host in away}
        for host in away:
            is_due = self._away[host.name] >= LOST_SECONDS and host.name not in self._told
            if is_due and (work := self.work_on(host.name)):
                alert = self._told[host.name] = FleetAlert(
                    event="host-lost",
                    host=host.name,
                    title=f"no answer for {LOST_SECONDS / 60:g} minutes",
                    text=f"{host.outage}\nIt may still be running {some(work)}.",
                )
                self.alerts.add(alert, [host.name])
        for name in self._told.keys() - self._away.keys():
            await self.alerts.withdraw(self._told.pop(name))
