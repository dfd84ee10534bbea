"""Handing the fleet from the local controller to a remote one. Nothing changes here until the last step."""

import asyncio
import contextlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

from orca_controller.admin.login_dialogue import LoginDialogue, SendProgress
from orca_controller.alerts.rules import AlertRuleSync
from orca_controller.hosts.dialer import Dialer
from orca_controller.hosts.errors import about_host
from orca_controller.hosts.host import Host
from orca_controller.hosts.hosts import Hosts
from orca_controller.links import command, ssh_config, wsl
from orca_controller.plans.model import Plan
from orca_controller.plans.plan_store import PlanStore
from orca_controller.remote import connection, own_key
from orca_controller.remote.installer import ServerInstaller, choice_changed
from orca_controller.replicas.job_replicas import JobReplicas
from orca_machine.daemon.controller_location import ControllerLocation
from orca_machine.files import atomic
from orca_proto import plurals, rpc, task_states
from orca_proto.errors import Code, FleetError
from orca_proto.names import LOCAL, printable
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.model_pb2 import Empty
from orca_proto.v1.remote_pb2 import ControllerCommand, ControllerReport, FleetExport, KnownHost
from orca_proto.v1.remote_pb2_grpc import ServingStub

if TYPE_CHECKING:
    from orca_proto.v1.remote_pb2_grpc import ServingAsyncStub

# A key of the server's own, with the user's trust in the host's key, would mend these.
_REFUSALS = (Code.AUTH_FAILED, Code.HOST_KEY_UNKNOWN)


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
                    notices += map(printable, await self._hand_over(fleet, ServingStub(channel), dialogue))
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

    async def _hand_over(
        self, fleet: FleetExport, stub: "ServingAsyncStub", dialogue: LoginDialogue
    ) -> list[str]:
        """Returns notices."""
        server = dialogue.request.name
        notices: list[str] = []
        left_out = (await stub.ImportFleet(fleet)).left_out
        refusing = [
            each for each in fleet.hosts if each.name in left_out and left_out[each.name].code in _REFUSALS
        ]
        names = ", ".join(each.name for each in refusing)
        question = (
            f"{server} cannot log in to {names}. Make a key on {server}, and add it to "
            f"~/.ssh/authorized_keys there? Whoever can use that account on {server} could then log in."
        )
        if refusing and (dialogue.request.own_key or await dialogue.confirm(question)):
            line = own_key.authorized_line((await stub.ReadOwnKey(Empty())).text, server)
            let_in = [each for each in refusing if await self._let_in(each, line, notices)]
            left_out = (await stub.ImportFleet(fleet)).left_out
            for each in let_in:
                if each.name in left_out:
                    await own_key.authorize(self.hosts.get(each.name), line, allowed=False)
                else:
                    notices.append(f"{each.name}: ~/.ssh/authorized_keys now has the key orca-fleet@{server}")
        elif refusing:
            notices.append(f"`orca-fleet controller use {server} --own-key` gives it a key for {names}")
        return [
            f"{name} is left out, as the server cannot take it on: {error.message}. "
            f"`orca-fleet hosts add {name} TARGET` adds it from there, with its jobs"
            for name, error in sorted(left_out.items())
        ] + notices

    async def _let_in(self, known: KnownHost, line: str, notices: list[str]) -> bool:
        try:
            trusted = await own_key.trusted_fingerprints(known.settings, self.dialer.ssh_agent)
            await own_key.authorize(self.hosts.get(known.name), line, allowed=True)
        except FleetError as error:
            notices.append(error.message)
            return False
        known.has_own_key = True
        known.fingerprints.extend(trusted)
        return True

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
