"""The RelayAdmin service: the relay itself, and its host's ports and files."""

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
from orca_proto.v1 import host_admin_pb2 as api
from orca_proto.v1.model_pb2 import Empty, Text
from orca_relay import login_session
from orca_relay.admin import autostart, health, ports
from orca_relay.admin.shutdown_checks import ShutdownChecks
from orca_relay.api.base import Servicer, over_link
from orca_relay.jobs.environment import LoginEnvironment
from orca_relay.jobs.table import Jobs
from orca_relay.launch.sandboxes import Sandboxes
from orca_relay.link.links import Call
from orca_relay.paths import RelayPaths


@dataclass
class AdminServicer(Servicer):
    paths: RelayPaths
    login: LoginEnvironment
    jobs: Jobs
    checks: ShutdownChecks
    stopping: asyncio.Event
    sandboxes: Sandboxes

    @over_link
    async def ReadOwnLog(self, request: Empty, call: Call) -> Text:
        return Text(text=await asyncio.to_thread(lifecycle.logs, self.paths))

    @over_link
    async def Retire(self, request: Empty, call: Call) -> Empty:
        if await self.checks.is_idle():
            self.stopping.set()
        return Empty()

    @over_link
    async def CheckUninstall(self, request: api.UninstallCheck, call: Call) -> Empty:
        await self.checks.check_uninstall(request.stored)
        return Empty()

    @over_link
    async def Examine(self, request: Empty, call: Call) -> api.Examination:
        return api.Examination(checks=await health.examine(self.login, self.paths))

    @over_link
    async def ReadClock(self, request: Empty, call: Call) -> api.Clock:
        return api.Clock(now=time.time())

    @over_link
    async def ReadOrigin(self, request: Empty, call: Call) -> api.Origin:
        by_link = login_session.BY_LINK_VARIABLE in os.environ
        return api.Origin(by_link=by_link, in_slurm_step=login_session.in_slurm_step())

    @over_link
    async def SetAutostart(self, request: api.AutostartRequest, call: Call) -> Text:
        return Text(text=await asyncio.to_thread(autostart.of_relay(self.paths).set, enabled=request.enabled))

    @over_link
    async def ListPorts(self, request: api.PortRequest, call: Call) -> api.Ports:
        job = self.jobs.get(request.place) if request.place else None
        pids = await asyncio.to_thread(job.pids) if job else None
        find = ports.listening_in_sandbox if job and job.record.HasField("sandbox") else ports.listening
        return api.Ports(ports=await asyncio.to_thread(find, pids))

    @over_link
    async def Tunnel(self, frames: AsyncIterator[api.TunnelFrame], call: Call) -> None:
        request = (await rpc.first(frames)).open
        job = self.jobs.latest(request.place) if request.place else None
        door = self.paths.sandbox_door(job.record.id) if job and job.record.HasField("sandbox") else None
        await ports.tunnel(request, door, frames, call)

    @over_link
    async def ReadFiles(self, request: api.Location, call: Call) -> None:
        path, within = await self._path(request)
        async for frame in file_transfer.read(Path(os.fsdecode(path)), within):
            if not frame.data:
                await call.write_bulk(frame)
            for data in call.credit.frames(frame.data):
                await call.write_bulk(api.CopyFrame(data=data))

    @over_link
    async def WriteFiles(self, frames: AsyncIterator[api.CopyFrame], call: Call) -> None:
        target = (await rpc.first(frames)).target
        async with file_transfer.reporting(call.write) as send:
            path, within = await self._path(target.location)
            totals = await file_transfer.write(path, target.name, frames, within)
            await send(api.CopyFrame(received=totals))

    async def _path(self, location: api.Location) -> tuple[bytes, Path | None]:
        """A relative path starts at the job's folder, or without a job at the home folder."""
        if b"\0" in location.path:
            raise FleetError(Code.BAD_INPUT, "a path cannot hold a NUL byte")
        job = await self.jobs.started(location.place) if location.place else None
        start = await job.read_start_file("cwd") if job else bytes(Path.home())
        path = os.path.join(start, os.path.expanduser(location.path))
        return await self.sandboxes.host_path(path, job)
