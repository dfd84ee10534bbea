"""Choosing the controller, here or on a server, and managing it: status, logs, database and stop."""

import asyncio
from typing import Unpack

from orca_fleet.client import login
from orca_fleet.client.connection import Connection
from orca_fleet.client.login import LoginOptions
from orca_machine.files import atomic
from orca_proto import VERSION, rpc
from orca_proto.errors import Code, FleetError
from orca_proto.names import LOCAL, check_name
from orca_proto.v1.host_admin_pb2 import HostRequest
from orca_proto.v1.hosts_pb2 import HostSettings
from orca_proto.v1.remote_pb2 import ControllerCommand, ControllerReport, KnownHost
from orca_proto.v1.remote_pb2_grpc import SeatStub


class ControllerAdmin:
    def __init__(self, connection: Connection) -> None:
        connection.check_may_manage()
        self._connection = connection
        self._location = connection.location

    @property
    def host(self) -> str:
        chosen = self._location.server
        return KnownHost.FromString(chosen.read_bytes()).name if chosen.exists() else LOCAL

    async def direct(self, command: ControllerCommand) -> ControllerReport:
        """Starts no controller."""
        if self.host == LOCAL:
            report = await asyncio.to_thread(self._location.perform, command)
        else:
            try:
                async with self._connection.local_daemon() as channel:
                    report = await SeatStub(channel).DirectServer(command)
            finally:
                if command.verb == ControllerCommand.STOP:
                    await self._stop()
        self._connection.notices(report.notices)
        if report.HasField("error"):
            raise rpc.from_wire(report.error)
        return report

    async def use(
        self,
        host: str,
        *,
        own_key: bool = False,
        autostart: bool | None = None,
        **options: Unpack[LoginOptions],
    ) -> None:
        """`host` has been added to this machine's controller. If installing there fails, nothing changes."""
        if self._location.identity.exists():
            raise FleetError(
                Code.BAD_INPUT, "this is the server's own orca-fleet", "Run that on your own machine."
            )
        before = self.host
        request = HostRequest(
            name=check_name(host, "host"), own_key=own_key, settings=HostSettings(autostart=autostart)
        )
        # Only this machine's own controller can reach the hosts that the server is to be let into.
        if host == before and not (own_key and host != LOCAL):
            if host != LOCAL:
                await self._stop()  # it may be older than the files that it would send
                await self._install(request, options)
            return
        if before == LOCAL and (await self._connection.greet()).version != VERSION:
            await self._stop()
        chosen = self._location.server.read_bytes() if before != LOCAL else b""
        if chosen:
            await self._choose(b"")
        try:
            if host != LOCAL:
                await self._install(request, options)
        except BaseException:
            if chosen:
                await self._choose(chosen)
            raise
        if chosen and host != before:
            self._connection.notice(
                f"the controller on {before} is left as it is, with its plans and its rules for alerts"
            )
        if host != LOCAL:
            await self._stop()
            try:
                await self._connection.greet()
            except FleetError:  # the login may need a person again
                await self._install(request, options)

    async def _stop(self) -> None:
        await asyncio.to_thread(self._location.stop)

    async def _choose(self, server: bytes) -> None:
        """Writes the file before the stop, since the next daemon to start reads it."""
        if server:
            atomic.write(self._location.server, server, mode=0o600, flush=True)
        else:
            self._location.server.unlink()
        await self._stop()

    async def _install(self, request: HostRequest, options: LoginOptions) -> None:
        login.prepare(request, options)
        async with self._connection.local_daemon() as channel:
            stub = SeatStub(channel)
            async for update in stub.UseServer(request):
                await login.handle(update, options, self._connection, stub.AnswerServerLogin)
                if update.HasField("result"):
                    return
