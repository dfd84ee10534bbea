"""The HostAdmin service. It only translates."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field

from orca_controller.admin import doctor, file_transfer, forwarding
from orca_controller.admin.host_admin import HostAdmin
from orca_controller.admin.login_dialogue import Awaited, LoginDialogue
from orca_controller.parts import Parts
from orca_controller.store.requests import Placement
from orca_deploy.install import Installer
from orca_machine.files.file_transfer import reporting
from orca_proto import fetch_env, rpc
from orca_proto.rpc import Context, served
from orca_proto.v1 import host_admin_pb2 as calls
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.host_admin_pb2 import HostRequest
from orca_proto.v1.host_admin_pb2_grpc import RelayAdminStub, add_HostAdminServicer_to_server
from orca_proto.v1.model_pb2 import Empty, Text


def mount(server: rpc.Server, parts: Parts) -> None:
    installer = Installer(parts.paths.state / "bundles")
    admin = HostAdmin(parts.hosts, parts.replicas, parts.deferred, parts.dialer, installer)
    rpc.mount(add_HostAdminServicer_to_server, _Servicer(parts, admin, installer), server)


@dataclass
class _Servicer:
    parts: Parts
    admin: HostAdmin
    installer: Installer
    awaited: Awaited = field(default_factory=dict)

    @served
    async def AddHost(self, request: HostRequest, context: Context) -> None:
        await self._change("add", request, self.admin.add, context)

    @served
    async def SetHost(self, request: HostRequest, context: Context) -> None:
        await self._change("set", request, self.admin.set, context)

    @served
    async def LogIn(self, request: HostRequest, context: Context) -> None:
        await self._change("login", request, self.admin.log_in, context)

    @served
    async def UpgradeHost(self, request: HostRequest, context: Context) -> None:
        await self._change("upgrade", request, self.admin.upgrade, context)

    @served
    async def RemoveHost(self, request: HostRequest, context: Context) -> None:
        await self._change("remove", request, self.admin.remove, context)

    @served
    async def AnswerLogin(self, request: calls.LoginAnswer, context: Context) -> Empty:
        """One that comes too late is dropped: the call that asked reports how the login ended."""
        if (answer := self.awaited.get(request.id)) and not answer.done():
            answer.set_result(request.text if request.HasField("text") else None)
        return Empty()

    @served
    async def ReadHostLog(self, request: HostRequest, context: Context) -> Text:
        session = await self.parts.hosts.get(request.name).reach()
        with session.calling():
            return await RelayAdminStub(session.channel).ReadOwnLog(Empty(), metadata=session.metadata)

    @served
    async def Diagnose(self, request: HostRequest, context: Context) -> calls.Diagnosis:
        return await doctor.diagnose(self.parts, request.name)

    @served
    async def BuildBundle(self, request: calls.BundleRequest, context: Context) -> calls.BundleFiles:
        env = fetch_env.applied(request.fetch_env, os.environ)
        paths = await self.installer.build_ahead(
            request.platform, request.python_version, env, with_python=request.with_python
        )
        return calls.BundleFiles(paths=map(str, paths))

    @served
    async def ListPorts(self, request: calls.PortRequest, context: Context) -> calls.Ports:
        return await forwarding.ports(self.parts, request)

    @served
    async def CheckForward(self, request: calls.PortRequest, context: Context) -> Text:
        return Text(text=await forwarding.check(self.parts, request))

    @served
    async def Tunnel(self, frames: AsyncIterator[calls.TunnelFrame], context: Context) -> None:
        await forwarding.tunnel(self.parts, frames, context.write)

    @served
    async def Copy(self, frames: AsyncIterator[calls.CopyFrame], context: Context) -> None:
        async with reporting(context.write) as send:
            await file_transfer.copy(self.parts, frames, send)

    async def _change(
        self,
        verb: str,
        request: HostRequest,
        work: Callable[[HostRequest, LoginDialogue], Awaitable[Listing]],
        context: Context,
    ) -> None:
        parts, dialogue = self.parts, LoginDialogue(request, self.awaited)
        parts.dialer.ssh_agent = request.ssh_agent or parts.dialer.ssh_agent

        async def place() -> Placement:
            return [(request.name, "")]

        async def once() -> Listing:
            # Consent to a key, the terminal and the agent's address may differ in a repeat.
            payload = HostRequest(
                name=request.name, settings=request.settings, force=request.force, uninstall=request.uninstall
            )
            return parts.as_of_now(
                await parts.requests.once(
                    request.request_id, payload, place, lambda _: work(request, dialogue), verb=verb
                )
            )

        await dialogue.follow(once(), context.write)
