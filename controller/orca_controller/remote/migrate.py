"""Handing the fleet from the local controller to a remote one. Nothing changes here until the last step."""

import asyncio
import contextlib
from dataclasses import dataclass

from orca_controller.admin.login_dialogue import LoginDialogue, SendProgress
from orca_controller.alerts.rules import AlertRuleSync
from orca_controller.hosts.dialer import Dialer
from orca_controller.hosts.errors import about_host
from orca_controller.hosts.host import Host
from orca_controller.hosts.hosts import Hosts
from orca_controller.links import command, ssh_config, wsl
from orca_controller.plans.model import Plan
from orca_controller.plans.plan_store import PlanStore
from orca_controller.remote import connection
from orca_controller.remote.installer import ServerInstaller, choice_changed
from orca_controller.replicas.job_replicas import JobReplicas
from orca_machine.daemon.controller_location import ControllerLocation
from orca_machine.files import atomic
from orca_proto import plurals, rpc, task_states
from orca_proto.errors import FleetError
from orca_proto.names import LOCAL, printable
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.remote_pb2 import ControllerCommand, ControllerReport, FleetExport, KnownHost
from orca_proto.v1.remote_pb2_grpc import ServingStub


def _exported(host: Host) -> KnownHost:
    config = host.config
    return KnownHost(name=host.name, settings=config.settings, root=config.root, relay_id=config.relay_id)


def _is_unfinished(plan: Plan) -> bool:
    return any(task.state in (*task_states.WAITING, task_states.DISPATCHED) for task in plan.tasks.values())


@dataclass
class Migration:
    location: ControllerLocation
    installer: ServerInstaller
    dialer: Dialer
    hosts: Hosts
    replicas: JobReplicas
    plan_store: PlanStore
    rules: AlertRuleSync
    # Setting it stops this controller.
    stopping: asyncio.Event

    async def use_server(self, name: str, dialogue: LoginDialogue, send: SendProgress) -> None:
        try:
            await dialogue.run(self._move_to(self.hosts.get(name), dialogue), send)
        finally:
            if self.location.server.exists():
                self.stopping.set()

    async def direct(self, command: ControllerCommand) -> ControllerReport:
        raise choice_changed()

    async def _move_to(self, host: Host, dialogue: LoginDialogue) -> Listing:
        server = _exported(host)
        link, notices = await self.installer.install(server, dialogue)
        with contextlib.closing(link), about_host(server.name):
            dialogue.progress("Handing over the hosts", 0, 0)
            fleet = await self._export(host, notices)
            async with connection.connect(link, server, self.dialer.runtime) as (channel, _):
                with rpc.calling("its controller"):
                    notices += map(printable, (await ServingStub(channel).ImportFleet(fleet)).notices)
        if running := [entry for entry in self.replicas.on(LOCAL) if not entry.exited]:
            jobs = plurals.count(len(running), "job goes", "jobs go")
            notices.append(f"{jobs} on running on local, out of sight until `controller use local`")
        if plans := [plan.name for plan in self.plan_store.plans.values() if _is_unfinished(plan)]:
            notices.append(
                f"these plans stay with this machine's controller: {', '.join(plans)}. The tasks that hosts "
                "already have keep running, and the rest wait for `controller use local`"
            )
        atomic.write(self.location.server, server.SerializeToString(), mode=0o600, flush=True)
        return Listing(notices=notices)

    async def _export(self, server: Host, notices: list[str]) -> FleetExport:
        fleet = FleetExport(controller=self.dialer.controller_id, rules=self.rules.by_id.values())
        for host in self.hosts:
            known = _exported(host)
            if host is server:
                fleet.hosts.append(known)
            elif known.settings.target.startswith((command.PREFIX, wsl.PREFIX)):
                notices.append(f"{host.name} is left out: it is reached by a command on this machine")
            elif host.name != LOCAL:
                with contextlib.suppress(FleetError):
                    config = await ssh_config.resolve(known.settings, self.dialer.ssh_agent)
                    address = f"[{config.host}]" if ":" in config.host else config.host
                    known.address = f"{config.user}@{address}:{config.port}"
                fleet.hosts.append(known)
        return fleet
