"""The HostAdmin service. It only translates."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

from orca_controller.admin import file_transfer, forwarding
from orca_controller.admin.host_admin import HostAdmin
from orca_controller.admin.login_dialogue import LoginDialogue, LoginDialogues
from orca_controller.api.base import Servicer
from orca_controller.replicas.catalog import Catalog
from orca_controller.store.requests import Requests
from orca_machine.files.file_transfer import reporting
from orca_proto import fetch_env
from orca_proto.rpc import Context
from orca_proto.v1 import host_admin_pb2 as calls
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.host_admin_pb2 import HostRequest
from orca_proto.v1.model_pb2 import Empty, Text


@dataclass
class HostAdminServicer(Servicer):
    catalog: Catalog
    requests: Requests
    admin: HostAdmin
    diagnose: Callable[[str], Awaitable[calls.Diagnosis]]
    dialogues: LoginDialogues

    async def AddHost(self, request: HostRequest, context: Context) -> None:
        await self._change("add", request, self.admin.add, context)

    async def SetHost(self, request: HostRequest, context: Context) -> None:
        await self._change("set", request, self.admin.set, context)

    async def LogIn(self, request: HostRequest, context: Context) -> None:
        await self._change("login", request, self.admin.log_in, context)

    async def UpgradeHost(self, request: HostRequest, context: Context) -> None:
        await self._change("upgrade", request, self.admin.upgrade, context)

    async def RemoveHost(self, request: HostRequest, context: Context) -> None:
        await self._change("remove", request, self.admin.remove, context)

    async def AnswerLogin(self, request: calls.LoginAnswer, context: Context) -> Empty:
        self.dialogues.answer(request)
        return Empty()

    async def ReadHostLog(self, request: HostRequest, context: Context) -> Text:
        session = await self.catalog.hosts.reach(request.name)
        return await session.admin.ReadOwnLog(Empty())

    async def Diagnose(self, request: HostRequest, context: Context) -> calls.Diagnosis:
        return await self.diagnose(request.name)

    async def BuildBundle(self, request: calls.BundleRequest, context: Context) -> calls.BundleFiles:
        env = fetch_env.applied(request.fetch_env, os.environ)
        paths = await self.admin.installer.build_ahead(
            request.platform, request.python_version, env, with_python=request.with_python
        )
        return calls.BundleFiles(paths=map(str, paths))

    async def ListPorts(self, request: calls.PortRequest, context: Context) -> calls.Ports:
        session, job = await self.catalog.reach_host_or_job(request.place)
        return await session.admin.ListPorts(calls.PortRequest(place=job))

    async def CheckForward(self, request: calls.PortRequest, context: Context) -> Text:
        return Text(text=await forwarding.check(self.catalog, request))

    async def Tunnel(self, frames: AsyncIterator[calls.TunnelFrame], context: Context) -> None:
        await forwarding.tunnel(self.catalog, frames, context.write)

    async def Copy(self, frames: AsyncIterator[calls.CopyFrame], context: Context) -> None:
        async with reporting(context.write) as send:
            await file_transfer.copy(self.catalog, self.requests, frames, send)

    async def _change(
        self,
        verb: str,
        request: HostRequest,
        work: Callable[[HostRequest, LoginDialogue], Awaitable[Listing]],
        context: Context,
    ) -> None:
        dialogue = self.dialogues.open(request)
        # The consent to a host key, the terminal and ssh-agent's address may differ in a repeat.
        payload = HostRequest(
            name=request.name, settings=request.settings, force=request.force, uninstall=request.uninstall
        )

        async def once() -> Listing:
            answer = await self.requests.once(
                request.request_id, payload, Listing, lambda _: work(request, dialogue), verb=verb
            )
            return self.catalog.refreshed(answer)

        await dialogue.run(once(), context.write)
