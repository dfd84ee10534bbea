"""The HostAdmin service. It only translates."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from orca_controller.hosts.admin import HostAdmin
from orca_controller.parts import Parts
from orca_controller.requests import Placement
from orca_deploy.install import Progress
from orca_proto import rpc
from orca_proto.rpc import Context, served
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.host_admin_pb2 import HostProgress, HostRequest
from orca_proto.v1.host_admin_pb2_grpc import RelayAdminStub, add_HostAdminServicer_to_server
from orca_proto.v1.model_pb2 import Empty, Text

_PROGRESS_SECONDS = 0.1


def mount(server: rpc.Server, parts: Parts) -> None:
    admin = HostAdmin(parts.hosts, parts.ledger, parts.dialer, parts.paths.state / "bundles")
    rpc.mount(add_HostAdminServicer_to_server, _Servicer(parts, admin), server)


@dataclass
class _Servicer:
    parts: Parts
    admin: HostAdmin

    @served
    async def AddHost(self, request: HostRequest, context: Context) -> None:
        await self._with_progress("add", request, self.admin.add, context)

    @served
    async def SetHost(self, request: HostRequest, context: Context) -> None:
        await self._with_progress("set", request, self.admin.set, context)

    @served
    async def RemoveHost(self, request: HostRequest, context: Context) -> Listing:
        return await self._about_host("remove", request, lambda: self.admin.remove(request.name))

    @served
    async def ReadHostLog(self, request: HostRequest, context: Context) -> Text:
        session = await self.parts.hosts.get(request.name).reach()
        with session.calling():
            return await RelayAdminStub(session.channel).ReadOwnLog(Empty(), metadata=session.metadata)

    async def _about_host(
        self, verb: str, request: HostRequest, work: Callable[[], Awaitable[Listing]]
    ) -> Listing:
        async def place() -> Placement:
            return [(request.name, "")]

        # Consent to a key and the agent's address may differ in a repeat.
        payload = HostRequest(name=request.name, settings=request.settings)
        return self.parts.as_of_now(
            await self.parts.requests.once(request.request_id, payload, place, lambda _: work(), verb=verb)
        )

    async def _with_progress(
        self,
        verb: str,
        request: HostRequest,
        work: Callable[[HostRequest, Progress], Awaitable[Listing]],
        context: Context,
    ) -> None:
        latest = HostProgress()

        def progress(step: str, done: int, total: int) -> None:
            latest.step, latest.done, latest.total = step, done, total

        working = asyncio.create_task(self._about_host(verb, request, lambda: work(request, progress)))
        try:
            while not (await asyncio.wait([working], timeout=_PROGRESS_SECONDS))[0]:
                await context.write(latest)
            await context.write(HostProgress(result=working.result()))
        finally:
            working.cancel()
