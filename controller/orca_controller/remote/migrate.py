"""The user's own controller making way for one on a server. Nothing changes here until the last step."""

import asyncio
import contextlib
from dataclasses import dataclass

from orca_controller.admin.login_dialogue import LoginDialogue
from orca_controller.alerts.rules import Rules
from orca_controller.hosts.host import Host
from orca_controller.links import command, ssh_config, wsl
from orca_controller.parts import Parts
from orca_controller.plans.model import Plan
from orca_controller.remote import installer
from orca_machine.files import atomic
from orca_proto import rpc, task_states
from orca_proto.errors import Code, FleetError
from orca_proto.names import LOCAL, printable
from orca_proto.rpc import Context, served
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.host_admin_pb2 import HostRequest
from orca_proto.v1.model_pb2 import Empty
from orca_proto.v1.remote_pb2 import ControllerCommand, FleetExport, KnownHost
from orca_proto.v1.remote_pb2_grpc import ServingStub


def _known(host: Host) -> KnownHost:
    config = host.config
    return KnownHost(name=host.name, settings=config.settings, root=config.root, relay_id=config.relay_id)


def _goes_on(plan: Plan) -> bool:
    return any(task.state in (*task_states.WAITING, task_states.DISPATCHED) for task in plan.tasks.values())


@dataclass
class Leaving(installer.Installing):
    parts: Parts
    rules: Rules
    stopping: asyncio.Event

    @served
    async def UseServer(self, request: HostRequest, context: Context) -> None:
        dialogue = self._person(request)
        try:
            await dialogue.follow(self._move_to(self.parts.hosts.get(request.name), dialogue), context.write)
        finally:
            if self.seat.server.exists():
                self.stopping.set()

    @served
    async def DirectServer(self, request: ControllerCommand, context: Context) -> Empty:
        raise FleetError(Code.FAILED, "the controller in use has just changed", "Try again.")

    async def _move_to(self, host: Host, dialogue: LoginDialogue) -> Listing:
        server = _known(host)
        link, notices = await self._install(server, dialogue)
        with contextlib.closing(link), installer.about(server):
            dialogue.progress("Handing over the hosts", 0, 0)
            estate = await self._estate(host, notices)
            async with installer.connected(link, server, self.seat) as (channel, _):
                with rpc.calling("its controller"):
                    notices += map(printable, (await ServingStub(channel).ImportFleet(estate)).notices)
        if running := [entry for entry in self.parts.replicas.on(LOCAL) if not entry.exited]:
            notices.append(
                f"{len(running)} job(s) go on running on local, out of sight until `controller use local`"
            )
        if plans := [plan.name for plan in self.parts.book.plans.values() if _goes_on(plan)]:
            notices.append(
                f"these plans stay with this machine's controller: {', '.join(plans)}. What their hosts hold "
                "runs on, and the rest waits for `controller use local`"
            )
        atomic.write(self.seat.server, server.SerializeToString(), mode=0o600, flush=True)
        return Listing(notices=notices)

    async def _estate(self, server: Host, notices: list[str]) -> FleetExport:
        estate = FleetExport(controller=self.parts.store.controller_id, rules=self.rules.by_id.values())
        for host in self.parts.hosts:
            known = _known(host)
            if host is server:
                estate.hosts.append(known)
            elif known.settings.target.startswith((command.PREFIX, wsl.PREFIX)):
                notices.append(f"{host.name} is left out: a command of this machine's leads to it")
            elif host.name != LOCAL:
                with contextlib.suppress(FleetError):
                    config = await ssh_config.resolve(known.settings, self.dialer.ssh_agent)
                    address = f"[{config.host}]" if ":" in config.host else config.host
                    known.address = f"{config.user}@{address}:{config.port}"
                estate.hosts.append(known)
        return estate
