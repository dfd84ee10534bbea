"""Adding, changing, upgrading and removing hosts. Nothing is stored until the relay has answered."""

import asyncio
import contextlib
import copy
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass, replace

from orca_controller.admin import autostart, survival
from orca_controller.admin.login_dialogue import LoginDialogue
from orca_controller.alerts.rules import AlertRuleSync
from orca_controller.hosts.dialer import TRANSPORTS, Dialer
from orca_controller.hosts.errors import about_host, wrong_relay
from orca_controller.hosts.host import Host, HostConfig
from orca_controller.hosts.hosts import Hosts
from orca_controller.hosts.session import OPEN_SECONDS, open_session
from orca_controller.jobs.deferred_prompts import DeferredPrompts
from orca_controller.links.base import HostLink
from orca_controller.replicas.catalog import Catalog
from orca_deploy import install, relay
from orca_deploy.install import Installer, InstallGoal
from orca_machine.bundles import is_newer
from orca_proto import VERSION, plurals
from orca_proto.errors import Code, FleetError
from orca_proto.names import LOCAL, check_name
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.host_admin_pb2 import HostRequest, UninstallCheck
from orca_proto.v1.hosts_pb2 import CONTACT_CONNECTED, CONTACT_REFUSED, HostSettings

_PYTHON_SETTINGS = ("python", "python_archive")
_LINK_SETTINGS = ("target", "ssh_config", "identity", "transport", "dir", *_PYTHON_SETTINGS)


def merged(old: HostSettings, change: HostSettings) -> HostSettings:
    new = copy.deepcopy(old)
    new.MergeFrom(change)
    for label in [label for label, value in new.labels.items() if not value]:
        del new.labels[label]
    return new


def _same(one: HostSettings, other: HostSettings, fields: tuple[str, ...] = _LINK_SETTINGS) -> bool:
    return all(getattr(one, name) == getattr(other, name) for name in fields)


def _check(settings: HostSettings) -> None:
    for path in filter(None, (settings.ssh_config, settings.identity, settings.python_archive)):
        if not os.path.exists(path):
            raise FleetError(Code.NOT_FOUND, f"there is no file {path}", "Check its path.")
    if settings.transport not in ("", *TRANSPORTS):
        raise FleetError(
            Code.BAD_INPUT, f"there is no transport {settings.transport!r}", "Use asyncssh or openssh."
        )
    if ":" in settings.dir:
        raise FleetError(
            Code.BAD_INPUT, "the folder goes on a PATH, so it cannot hold ':'", "Choose another."
        )
    if settings.python and settings.python_archive:
        raise FleetError(
            Code.BAD_INPUT, "both a Python and an archive of one are named", "An empty value clears either."
        )


@dataclass
class HostAdmin:
    hosts: Hosts
    catalog: Catalog
    deferred: DeferredPrompts
    rules: AlertRuleSync
    dialer: Dialer
    installer: Installer

    def __post_init__(self) -> None:
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        # Two adds of one machine under different names must not both pass the check for that.
        self._storing = asyncio.Lock()

    async def add(self, request: HostRequest, dialogue: LoginDialogue) -> Listing:
        name = check_name(request.name, "host")
        async with self._locks[name]:
            change = merged(HostSettings(target=name), request.settings)
            if host := self.hosts.find(name):
                if merged(host.settings, change) != host.settings:
                    raise FleetError(
                        Code.NAME_TAKEN,
                        f"the host {name} ({host.settings.target}) exists, with other settings",
                        f"`orca-fleet hosts set {name}` changes them.",
                    )
                return await (self._result(host) if name == LOCAL else self._deploy(host.config, dialogue))
            with self.catalog.reserved_for_host(name):
                return await self._deploy(HostConfig(name, change), dialogue)

    async def set(self, request: HostRequest, dialogue: LoginDialogue) -> Listing:
        async with self._changing(request.name) as host:
            old = host.settings
            config = replace(host.config, settings=merged(old, request.settings))
            sets_autostart = request.settings.HasField("autostart")
            if host.name == LOCAL and (sets_autostart or not _same(config.settings, old)):
                raise FleetError(
                    Code.BAD_INPUT, "local is this machine: only its labels and slots can be set"
                )
            if not _same(config.settings, old):
                config.settings.ClearField("openssh_because")
                same_python = _same(config.settings, old, _PYTHON_SETTINGS)
                goal = InstallGoal.ANY_WORKING if same_python else InstallGoal.THIS_BUILD
                return await self._deploy(config, dialogue, goal)
            done = await autostart.apply(await host.reach(), config.settings) if sets_autostart else ""
            await self.hosts.put(config)
            if host.contact == CONTACT_REFUSED and not request.settings.ListFields():
                return await self._log_in(host, dialogue)
            host.dial_now()
            return self.catalog.of_host(host, [f"{host.name}: {done}"] if done else [])

    async def log_in(self, request: HostRequest, dialogue: LoginDialogue) -> Listing:
        async with self._changing(request.name) as host:
            return await (self._result(host) if host.session else self._log_in(host, dialogue))

    async def upgrade(self, request: HostRequest, dialogue: LoginDialogue) -> Listing:
        async with self._changing(request.name) as host:
            if host.session:
                with about_host(host.name):
                    install.refuse_downgrade(host.session.welcome.version)
            if host.name != LOCAL:
                goal = InstallGoal.RESTART if request.force else InstallGoal.THIS_BUILD
                return await self._deploy(host.config, dialogue, goal)
            old = await host.reach()
            if not request.force and not is_newer(VERSION, old.welcome.version):
                return await self._result(host, "its relay is up to date")
            with about_host(LOCAL):
                await relay.start(old.link, self.dialer.launcher(LOCAL, ""), "restart")
            await host.changes.until(lambda: host.session is not old, OPEN_SECONDS)
            return await self._result(host, f"its relay is now version {VERSION}")

    async def remove(self, request: HostRequest, dialogue: LoginDialogue) -> Listing:
        name = request.name
        if name == LOCAL:
            raise FleetError(
                Code.BAD_INPUT,
                "local is this machine, and cannot be removed",
                "Once there are other hosts, it gets only the jobs that name it.",
            )
        async with self._changing(name) as host:
            self.deferred.check_none_for(name)
            answer = self.catalog.of_host(host)
            if request.uninstall:
                answer.notices.extend(await self._uninstall(host, dialogue, request.stored))
            else:
                answer.notices.extend(self._left_behind(host))
            await self.rules.release(host)
            await self.hosts.remove(host)
            return answer

    def _left_behind(self, host: Host) -> Iterator[str]:
        running = [entry for entry in self.catalog.replicas.on(host.name) if not entry.exited]
        if running:
            jobs = f"{plurals.count(len(running), 'job')} on {host.name}"
            verb, pronoun = ("was", "it") if len(running) == 1 else ("were", "them")
            yield f"{jobs} {verb} not stopped; adding the host again brings {pronoun} back"
        if unsent := [entry.record.name for entry in running if entry.stop_grace is not None]:
            yield f"the pending stop of {', '.join(unsent)} was never delivered"
        yield f"the relay's files and any worktrees stay in {host.config.root} there"
        if autostart.is_wanted(host.name, host.settings):
            yield "so does any entry that starts the relay at boot, which `--uninstall` would have removed"

    @contextlib.asynccontextmanager
    async def _changing(self, name: str) -> AsyncIterator[Host]:
        self.hosts.get(name)
        async with self._locks[name]:
            yield self.hosts.get(name)

    async def _log_in(self, host: Host, dialogue: LoginDialogue) -> Listing:
        settings = copy.deepcopy(host.settings)
        with about_host(host.name):
            link = await dialogue.log_in(host.name, settings)
        await self.hosts.redial(await self.hosts.put(replace(host.config, settings=settings)), link)
        await host.changes.until(lambda: host.session or host.trouble, OPEN_SECONDS)
        if not host.session and (trouble := host.trouble):
            raise FleetError(trouble.code, f"{host.name}: {trouble.message}", trouble.hint)
        return await self._result(host)

    async def _uninstall(self, host: Host, dialogue: LoginDialogue, stored: Iterable[str]) -> list[str]:
        receipt = UninstallCheck(stored=stored)

        async def check() -> None:
            session = await host.reach()
            await session.admin.CheckUninstall(receipt)

        await check()  # before the user is asked to log in, and again after
        with about_host(host.name):
            link = await dialogue.log_in(host.name, copy.deepcopy(host.settings))
        with contextlib.closing(link):
            await check()
            dialogue.progress("Uninstalling", 0, 0)
            await self.hosts.disconnect(host)
            try:
                with about_host(host.name):
                    return await install.uninstall(link, host.config.root)
            except FleetError:
                await self.hosts.redial(host)
                raise

    async def _deploy(
        self, config: HostConfig, dialogue: LoginDialogue, goal: InstallGoal = InstallGoal.ANY_WORKING
    ) -> Listing:
        name, settings = config.name, copy.deepcopy(config.settings)
        old = self.hosts.find(name)
        old_session = old and old.session
        with about_host(name), contextlib.ExitStack() as undo:
            _check(settings)
            link = await dialogue.log_in(name, settings)
            undo.callback(link.close)
            prepared = await autostart.prepare(link, name, settings)
            installed = await self.installer.install(
                link, settings, goal, dialogue.progress, dialogue.env, again=bool(config.relay_id)
            )
            dialogue.progress("Starting the relay", 0, 0)
            link.started = installed.started
            relay_id, notices, warnings = await self._greet(config, link, installed.root)
            async with self._storing:
                self._check_single_name(name, relay_id)
                keeps_link = old and old.contact == CONTACT_CONNECTED and _same(old.settings, settings)
                host = await self.hosts.put(
                    HostConfig(name, settings, installed.root, relay_id, installed.warnings + warnings)
                )
            if not keeps_link:
                await self.hosts.redial(host, link)
                undo.pop_all()
        if installed.started and installed.started.replaced:
            await host.changes.until(lambda: not old_session or host.session is not old_session, OPEN_SECONDS)
            if old:
                notices.append(f"its relay is now version {VERSION}")
        elif goal is not InstallGoal.ANY_WORKING:
            notices.append("its relay is up to date")
        notices += prepared + await autostart.try_to_apply(await host.reach(OPEN_SECONDS), settings)
        return await self._result(host, *notices)

    async def _greet(self, config: HostConfig, link: HostLink, root: str) -> tuple[str, list[str], list[str]]:
        """The relay's id, notices about the link, and the warnings that stay with the host."""
        async with open_session(config.name, link, self.dialer, root) as session:
            if config.relay_id not in ("", session.welcome.relay_id):
                await session.retire()
                raise wrong_relay(config.name)
            notices = list(link.notes)
            if link.forwards_agent and not session.ssh_agent:
                notices.append("its sshd does not allow agent forwarding, so jobs get no SSH_AUTH_SOCK")
            risk = await survival.risk(session)
            return session.welcome.relay_id, notices, [f"{risk.detail}. {risk.fix}"] if risk else []

    def _check_single_name(self, name: str, relay_id: str) -> None:
        for other in self.hosts:
            if other.name != name and self.catalog.host_view(other).relay_id == relay_id:
                raise FleetError(
                    Code.NAME_TAKEN,
                    f"that is the host {other.name} under another name",
                    f"Use {other.name}, or change its target with `orca-fleet hosts set {other.name}`.",
                )

    async def _result(self, host: Host, *notices: str) -> Listing:
        await host.reach(OPEN_SECONDS)
        said = [f"{host.name}: {each}" for each in (*notices, *host.config.warnings)]
        return self.catalog.of_host(host, said)
