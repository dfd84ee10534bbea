"""Adding, changing and removing hosts. Nothing is stored until the relay has answered."""

import asyncio
import contextlib
import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from orca_controller.hosts import session as sessions
from orca_controller.hosts.dialer import Dialer
from orca_controller.hosts.host import Host, HostConfig, wrong_relay
from orca_controller.hosts.hosts import Hosts
from orca_controller.jobs.ledger import Ledger
from orca_deploy.install import Installer, Progress
from orca_proto import names
from orca_proto.errors import Code, FleetError
from orca_proto.names import LOCAL
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.host_admin_pb2 import HostRequest
from orca_proto.v1.host_admin_pb2_grpc import RelayAdminStub
from orca_proto.v1.hosts_pb2 import CONTACT_CONNECTED, CONTACT_REFUSED, HostSettings
from orca_proto.v1.model_pb2 import Empty

_LINK_SETTINGS = ("target", "ssh_config", "identity", "dir", "python")


def merged(old: HostSettings, change: HostSettings) -> HostSettings:
    new = HostSettings()
    new.MergeFrom(old)
    new.MergeFrom(change)
    for label in [label for label, value in new.labels.items() if not value]:
        del new.labels[label]
    return new


def _same_link(one: HostSettings, other: HostSettings) -> bool:
    return all(getattr(one, name) == getattr(other, name) for name in _LINK_SETTINGS)


class HostAdmin:
    def __init__(self, hosts: Hosts, ledger: Ledger, dialer: Dialer, cache: Path) -> None:
        self._hosts = hosts
        self._ledger = ledger
        self._dialer = dialer
        self._installer = Installer(cache)
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def add(self, request: HostRequest, progress: Progress) -> Listing:
        name = names.check_name(request.name, "host")
        async with self._locks[name]:
            change = merged(HostSettings(target=name), request.settings)
            if host := self._hosts.find(name):
                if merged(host.config.settings, change) != host.config.settings:
                    raise FleetError(
                        Code.NAME_TAKEN,
                        f"the host {name} ({host.config.settings.target}) exists, with other settings",
                        f"`orca-fleet hosts set {name}` changes them.",
                    )
                return await self._result(
                    host if name == LOCAL else await self._connect(host.config, request, progress)
                )
            self._hosts.check_name_free(name)
            self._hosts.reserved.add(name)
            try:
                return await self._result(await self._connect(HostConfig(name, change), request, progress))
            finally:
                self._hosts.reserved.remove(name)

    async def set(self, request: HostRequest, progress: Progress) -> Listing:
        self._hosts.get(request.name)
        async with self._locks[request.name]:
            host = self._hosts.get(request.name)
            config = replace(host.config, settings=merged(host.config.settings, request.settings))
            same_link = _same_link(config.settings, host.config.settings)
            if host.name == LOCAL and not same_link:
                raise FleetError(
                    Code.BAD_INPUT, "local is this machine: only its labels and slots can be set"
                )
            if host.name != LOCAL and (not same_link or host.contact == CONTACT_REFUSED):
                return await self._result(await self._connect(config, request, progress))
            await self._hosts.put(config)
            if host.contact == CONTACT_REFUSED:
                await self._hosts.redial(host)
            self._dialer.ssh_agent = request.ssh_agent or self._dialer.ssh_agent
            host.dial_now()
            return Listing(hosts=[self._hosts.view(host)])

    async def remove(self, name: str) -> Listing:
        if self._hosts.get(name).name == LOCAL:
            raise FleetError(
                Code.BAD_INPUT,
                "local is this machine, and cannot be removed",
                "It gets no jobs unasked once there are other hosts.",
            )
        async with self._locks[name]:
            host = self._hosts.get(name)
            left = [entry for entry in self._ledger.on(name) if not entry.exited]
            answer = Listing(hosts=[self._hosts.view(host)])
            if left:
                answer.notices.append(
                    f"{len(left)} job(s) on {name} were not stopped; adding it again brings them back"
                )
            if unsent := [entry.record.name for entry in left if entry.stop_grace is not None]:
                answer.notices.append(f"the pending stop of {', '.join(unsent)} was never delivered")
            answer.notices.append(f"the relay's files and any worktrees stay in {host.config.root} there")
            await self._hosts.remove(host)
            return answer

    async def _connect(self, config: HostConfig, request: HostRequest, progress: Progress) -> Host:
        try:
            return await self._deploy(config, request, progress)
        except FleetError as error:
            message = f"{config.name}: {error.message}"
            raise FleetError(error.code, message, error.hint, fingerprint=error.fingerprint) from None

    async def _deploy(self, config: HostConfig, request: HostRequest, progress: Progress) -> Host:
        name, settings = config.name, config.settings
        for path in filter(None, (settings.ssh_config, settings.identity)):
            if not os.path.exists(path):
                raise FleetError(Code.NOT_FOUND, f"there is no file {path}", "Check its path.")
        self._dialer.ssh_agent = request.ssh_agent or self._dialer.ssh_agent
        progress("Connecting", 0, 0)
        link = await self._dialer.dial(
            name, settings, any_new_key=request.accept_new_host_key, fingerprint=request.accept_fingerprint
        )
        with contextlib.ExitStack() as undo:
            undo.callback(link.close)
            installed = await self._installer.install(link, settings.dir, settings.python, progress)
            progress("Starting the relay", 0, 0)
            launcher = self._dialer.launcher(name, installed.root)
            async with sessions.opened(
                name, link, launcher, os.urandom(8).hex(), self._dialer.runtime
            ) as session:
                relay_id = session.welcome.relay_id
                if config.relay_id not in ("", relay_id):
                    with contextlib.suppress(FleetError), session.calling():
                        await RelayAdminStub(session.channel).Retire(Empty(), metadata=session.metadata)
                    raise wrong_relay(name, "another relay answers there than the one that was added")
            async with self._locks[""]:
                self._check_single_name(name, relay_id)
                old = self._hosts.find(name)
                stays = old and old.contact == CONTACT_CONNECTED and _same_link(old.config.settings, settings)
                host = await self._hosts.put(
                    HostConfig(name, settings, installed.root, relay_id, installed.warnings)
                )
            if not stays:
                await self._hosts.redial(host, link)
                undo.pop_all()
        return host

    def _check_single_name(self, name: str, relay_id: str) -> None:
        for other in self._hosts:
            if other.name != name and self._hosts.view(other).relay_id == relay_id:
                raise FleetError(
                    Code.NAME_TAKEN,
                    f"that is the host {other.name} under another name",
                    f"Use {other.name}, or change its target with `orca-fleet hosts set {other.name}`.",
                )

    async def _result(self, host: Host) -> Listing:
        await host.reach()
        return Listing(
            hosts=[self._hosts.view(host)], notices=[f"{host.name}: {each}" for each in host.config.warnings]
        )
