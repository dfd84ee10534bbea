"""The services behind `controller use`. They only translate."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from orca_controller.admin.login_dialogue import LoginDialogue, LoginDialogues, SendProgress
from orca_controller.api.base import Servicer
from orca_controller.hosts.session import PROBE_SECONDS
from orca_proto.rpc import Context
from orca_proto.v1.host_admin_pb2 import HostRequest, LoginAnswer
from orca_proto.v1.model_pb2 import Empty, Text
from orca_proto.v1.remote_pb2 import ControllerCommand, ControllerReport, FleetExport, FleetImported


class LocalDaemon(Protocol):
    """What runs on the user's machine: their own controller, or the proxy to a remote one."""

    async def use_server(self, name: str, dialogue: LoginDialogue, send: SendProgress) -> None: ...

    async def direct(self, command: ControllerCommand) -> ControllerReport: ...


@dataclass
class UserSideServicer(Servicer):
    daemon: LocalDaemon
    dialogues: LoginDialogues

    async def UseServer(self, request: HostRequest, context: Context) -> None:
        await self.daemon.use_server(request.name, self.dialogues.open(request), context.write)

    async def AnswerServerLogin(self, request: LoginAnswer, context: Context) -> Empty:
        self.dialogues.answer(request)
        return Empty()

    async def DirectServer(self, request: ControllerCommand, context: Context) -> ControllerReport:
        return await self.daemon.direct(request)


@dataclass
class ServerSideServicer(Servicer):
    import_fleet: Callable[[FleetExport], Awaitable[FleetImported]]
    public_key: Callable[[], Awaitable[str]]

    async def Attend(self, request: Empty, context: Context) -> None:
        while True:
            await context.write(Empty())
            await asyncio.sleep(PROBE_SECONDS)

    async def ImportFleet(self, request: FleetExport, context: Context) -> FleetImported:
        return await self.import_fleet(request)

    async def ReadOwnKey(self, request: Empty, context: Context) -> Text:
        return Text(text=await self.public_key())
