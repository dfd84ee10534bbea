"""The client's calls about hosts."""

import asyncio
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from orca_fleet.client import convert, login, receipts
from orca_fleet.client.converter import enum_words
from orca_fleet.client.listing import ListCalls
from orca_fleet.client.login import LoginOptions
from orca_fleet.client.models.hosts import Check, Host
from orca_fleet.client.part import Part, internal
from orca_machine.bundles import is_newer
from orca_machine.checks import warning
from orca_proto import VERSION, fetch_env, request_ids, rpc
from orca_proto.errors import Code, FleetError
from orca_proto.names import check_name
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.host_admin_pb2 import BundleRequest, Health, HostRequest
from orca_proto.v1.host_admin_pb2_grpc import HostAdminStub
from orca_proto.v1.hosts_pb2 import HostSettings
from orca_proto.v1.model_pb2 import Variable

_MOST_SLOTS = 10_000
_HEALTH: dict[int, Any] = enum_words(Health.DESCRIPTOR)


class HostOptions(LoginOptions, total=False):
    ssh_config: str | os.PathLike[str] | None
    identity: str | os.PathLike[str] | None
    transport: str | None
    labels: Mapping[str, str]
    slots: int | None
    drained: bool | None
    autostart: bool | None
    dir: str | None
    python: str | None
    python_archive: str | os.PathLike[str] | None


def _absolute(path: str | os.PathLike[str] | None) -> str | None:
    """The controller runs in another folder. An empty path clears the setting."""
    if not path:
        return None if path is None else ""
    return str(Path(path).expanduser().absolute())


def _settings(target: str | None, options: HostOptions) -> HostSettings:
    if not 0 <= (options.get("slots") or 0) <= _MOST_SLOTS:
        raise FleetError(Code.BAD_INPUT, f"a host has from 0 to {_MOST_SLOTS} slots")
    return HostSettings(
        target=target,
        ssh_config=_absolute(options.get("ssh_config")),
        identity=_absolute(options.get("identity")),
        transport=options.get("transport"),
        labels=options.get("labels"),
        slots=options.get("slots"),
        drained=options.get("drained"),
        autostart=options.get("autostart"),
        dir=options.get("dir"),
        python=options.get("python"),
        python_archive=_absolute(options.get("python_archive")),
    )


@dataclass
class HostCalls(Part):
    listing: ListCalls

    async def add_host(self, name: str, target: str | None = None, **options: Unpack[HostOptions]) -> Host:
        """Probes the machine, installs the relay there and connects. Adding it again changes nothing."""
        request = HostRequest(name=check_name(name, "host"), settings=_settings(target, options))
        return await self._change_host("AddHost", request, options, HostOptions)

    async def set_host(self, name: str, target: str | None = None, **options: Unpack[HostOptions]) -> Host:
        """Changes what is given. An empty label is removed."""
        request = HostRequest(name=name, settings=_settings(target, options))
        return await self._change_host("SetHost", request, options, HostOptions)

    async def log_in(self, name: str, **options: Unpack[LoginOptions]) -> Host:
        """Dials a host that is not connected. `ask` is given the login's questions."""
        return await self._change_host("LogIn", HostRequest(name=name), options)

    async def upgrade_host(self, name: str, *, force: bool = False, **options: Unpack[LoginOptions]) -> Host:
        """Replaces the host's relay with this version's. `force` does so even if they are the same."""
        connection = self.connection
        if is_newer(VERSION, (await connection.greet()).version) and not connection.in_job:
            if connection.location.server.exists():
                raise FleetError(
                    Code.FAILED,
                    f"the controller in use is older than {VERSION}, and can send only its own relay",
                    "`orca-fleet controller use HOST`, with the host that it is on, upgrades it.",
                )
            connection.notice("the controller is older than this version, and is being restarted")
            await asyncio.to_thread(connection.location.stop)
        return await self._change_host("UpgradeHost", HostRequest(name=name, force=force), options)

    async def remove_host(
        self, name: str, *, uninstall: bool = False, **options: Unpack[LoginOptions]
    ) -> Host:
        """Forgets the host. Its jobs and files stay there, unless `uninstall` finds that nothing is lost."""
        request = HostRequest(name=name, uninstall=uninstall)
        # A repeat of the request finds the host gone.
        if uninstall and any(host.name == name for host in await self.listing.hosts()):
            await receipts.send_for_host(self.connection, name)
            request.stored.extend(await receipts.stored_branch_commits(self.connection, name))
        return await self._change_host("RemoveHost", request, options)

    async def doctor(self, name: str | None = None) -> list[Check]:
        """Checks one host, or the controller and every host."""
        request = HostRequest(name="" if name is None else check_name(name, "host"))
        diagnosis = await self.connection.host_admin.Diagnose(request)
        if name is None and is_newer(VERSION, version := (await self.connection.greet()).version):
            detail = f"it is {version}, and this command is {VERSION}"
            outdated = warning("upgrade", detail, "Run `orca-fleet hosts upgrade`.")
            diagnosis.examinations[0].checks.append(outdated)
        return [
            Check(
                host=examination.host or None,
                name=check.name,
                status=_HEALTH.get(check.health, "failed"),
                detail=check.detail,
                fix=check.fix or None,
            )
            for examination in diagnosis.examinations
            for check in examination.checks
        ]

    @internal
    async def build_bundle(self, platform: str, python_version: str | None, with_python: bool) -> list[str]:
        """Downloads what a host of that platform needs, and returns the files in the cache."""
        request = BundleRequest(
            platform=platform,
            python_version=python_version or "",
            with_python=with_python,
            fetch_env=self._fetch_env(),
        )
        return list((await self.connection.host_admin.BuildBundle(request)).paths)

    async def host_log(self, name: str) -> str:
        """The end of the relay's own log."""
        return (await self.connection.host_admin.ReadHostLog(HostRequest(name=name))).text

    def _fetch_env(self) -> list[Variable]:
        """A controller on another machine has a network and files of its own."""
        return [] if self.connection.location.server.exists() else fetch_env.chosen(os.environ)

    async def _change_host(
        self, method: str, request: HostRequest, options: LoginOptions, known: type = LoginOptions
    ) -> Host:
        if unknown := options.keys() - known.__annotations__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        login.prepare(request, options)
        request.request_id = options.get("request_id") or request_ids.generate()
        request.fetch_env.extend(self._fetch_env())

        async def follow(channel: rpc.Channel) -> Listing:
            stub, result = HostAdminStub(channel), Listing()
            call = getattr(stub, method)(request)
            try:
                async for update in call:
                    await login.handle(update, options, self.connection, stub.AnswerLogin)
                    result = update.result
            finally:
                call.cancel()
            return result

        return convert.host((await self.connection.call(follow)).hosts[0])
