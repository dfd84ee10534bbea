"""The RelayAdmin service. It only translates."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from orca_machine.daemon import lifecycle
from orca_machine.files import file_transfer
from orca_proto import rpc
from orca_proto.errors import Code, FleetError
from orca_proto.rpc import Context, served
from orca_proto.v1 import host_admin_pb2 as calls
from orca_proto.v1.host_admin_pb2 import CopyFrame
from orca_proto.v1.host_admin_pb2_grpc import add_RelayAdminServicer_to_server
from orca_proto.v1.model_pb2 import Empty, Text
from orca_relay import login_session
from orca_relay.admin import health, maintenance, ports, shutdown_checks
from orca_relay.alerts import outbox
from orca_relay.parts import Parts
from orca_relay.tasks import queued_task


def mount(server: rpc.Server, parts: Parts) -> None:
    maintenance.begin(parts)
    rpc.mount(add_RelayAdminServicer_to_server, _Servicer(parts), server)


@dataclass
class _Servicer:
    parts: Parts

    @served
    async def ReadOwnLog(self, request: Empty, context: Context) -> Text:
        with self.parts.links.of(context):
            return Text(text=await asyncio.to_thread(lifecycle.logs, self.parts.paths))

    @served
    async def Retire(self, request: Empty, context: Context) -> Empty:
        parts = self.parts
        with parts.links.of(context):
            idle = not await queued_task.unfinished(parts.store) and all(
                job.exited for job in parts.jobs.loaded()
            )
            if idle and not await outbox.any_pending(parts.store) and len(parts.links) == 1:
                parts.stopping.set()
            return Empty()

    @served
    async def CheckUninstall(self, request: calls.UninstallCheck, context: Context) -> Empty:
        with self.parts.links.of(context):
            await shutdown_checks.check_uninstall(self.parts, request.stored)
            return Empty()

    @served
    async def Examine(self, request: Empty, context: Context) -> calls.Examination:
        with self.parts.links.of(context):
            return calls.Examination(checks=await health.examine(self.parts))

    @served
    async def ReadClock(self, request: Empty, context: Context) -> calls.Clock:
        with self.parts.links.of(context):
            return calls.Clock(now=time.time())

    @served
    async def ReadOrigin(self, request: Empty, context: Context) -> calls.Origin:
        with self.parts.links.of(context):
            by_link = login_session.BY_LINK_VARIABLE in os.environ
            return calls.Origin(by_link=by_link, in_slurm_step=login_session.in_slurm_step())

    @served
    async def ListPorts(self, request: calls.PortRequest, context: Context) -> calls.Ports:
        with self.parts.links.of(context):
            job = self.parts.jobs.get(request.place) if request.place else None
            return calls.Ports(
                ports=await asyncio.to_thread(lambda: ports.listening(job.members() if job else None))
            )

    @served
    async def Tunnel(self, frames: AsyncIterator[calls.TunnelFrame], context: Context) -> None:
        with self.parts.links.of(context) as link:
            await ports.tunnel((await rpc.first(frames)).open, frames, context.write, link.credit)

    @served
    async def ReadFiles(self, request: calls.Location, context: Context) -> None:
        with self.parts.links.of(context) as link:
            async for frame in file_transfer.read(Path(os.fsdecode(await self._path(request)))):
                for piece in [CopyFrame(data=each) for each in link.credit.frames(frame.data)] or [frame]:
                    await link.credit.spend(piece.ByteSize())
                    await context.write(piece)

    @served
    async def WriteFiles(self, frames: AsyncIterator[CopyFrame], context: Context) -> None:
        with self.parts.links.of(context):
            target = (await rpc.first(frames)).target
            async with file_transfer.reporting(context.write) as send:
                totals = await file_transfer.write(await self._path(target.location), target.name, frames)
                await send(CopyFrame(received=totals))

    async def _path(self, location: calls.Location) -> bytes:
        """From the job's folder, or from the home folder."""
        if b"\0" in location.path:
            raise FleetError(Code.BAD_INPUT, "a path cannot hold a NUL byte")
        job = await self.parts.jobs.started(location.place) if location.place else None
        start = await job.kept("cwd") if job else bytes(Path.home())
        return os.path.join(start, os.path.expanduser(location.path))
