"""Adding, changing, upgrading and removing hosts. Nothing is stored until the relay has answered."""

import asyncio
import contextlib
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import replace

from orca_controller.admin import survival
from orca_controller.admin.login_dialogue import LoginDialogue
from orca_controller.hosts import session as sessions
from orca_controller.hosts.dialer import TRANSPORTS, Dialer
from orca_controller.hosts.host import Host, HostConfig, wrong_relay
from orca_controller.hosts.hosts import Hosts
from orca_controller.jobs.deferred_prompts import DeferredPrompts
from orca_controller.links.base import HostLink
from orca_controller.replicas.job_replicas import JobReplicas
from orca_deploy import install, relay
from orca_deploy.install import Installer, InstallGoal
from orca_machine.bundles import is_newer
from orca_proto import VERSION, names
from orca_proto.errors import Code, FleetError
from orca_proto.names import LOCAL
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.host_admin_pb2 import HostRequest, UninstallCheck
from orca_proto.v1.host_admin_pb2_grpc import RelayAdminStub
from orca_proto.v1.hosts_pb2 import CONTACT_CONNECTED, CONTACT_REFUSED, HostSettings
from orca_proto.v1.model_pb2 import Empty

_PYTHON_SETTINGS = ("python", "python_archive")
_LINK_SETTINGS = ("target", "ssh_config", "identity", "transport", "dir", *_PYTHON_SETTINGS)


def merged(old: HostSettings, change: HostSettings) -> HostSettings:
    new = HostSettings()
    new.MergeFrom(old)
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


@contextlib.contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except FleetError as error:
        hint = error.hint.replace(" NAME", f" {name}")
        raise FleetError(
            error.code, f"{name}: {error.message}", hint, fingerprint=error.fingerprint
        ) from None


class HostAdmin:
    def __init__(
        self,
        hosts: Hosts,
        replicas: JobReplicas,
        deferred: DeferredPrompts,
        dialer: Dialer,
        installer: Installer,
    ) -> None:
        self._hosts = hosts
        self._replicas = replicas
        self._deferred = deferred
        self._dialer = dialer
        self._installer = installer
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def add(self, request: HostRequest, person: LoginDialogue) -> Listing:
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
                return await (self._result(host) if name == LOCAL else self._deploy(host.config, person))
            self._hosts.check_name_free(name)
            self._hosts.reserved.add(name)
            try:
                return await self._deploy(HostConfig(name, change), person)
            finally:
                self._hosts.reserved.remove(name)

    async def set(self, request: HostRequest, person: LoginDialogue) -> Listing:
        async with self._changing(request.name) as host:
            old = host.config.settings
            config = replace(host.config, settings=merged(old, request.settings))
            if not _same(config.settings, old):
                if host.name == LOCAL:
                    raise FleetError(
                        Code.BAD_INPUT, "local is this machine: only its labels and slots can be set"
                    )
                config.settings.ClearField("openssh_because")
                same_python = _same(config.settings, old, _PYTHON_SETTINGS)
                return await self._deploy(
                    config, person, InstallGoal.A_RELAY if same_python else InstallGoal.THIS_BUILD
                )
            await self._hosts.put(config)
            if host.contact == CONTACT_REFUSED and not request.settings.ListFields():
                return await self._log_in(host, person)
            host.dial_now()
            return Listing(hosts=[self._hosts.view(host)])

    async def log_in(self, request: HostRequest, person: LoginDialogue) -> Listing:
        async with self._changing(request.name) as host:
            return await (self._result(host) if host.session else self._log_in(host, person))

    async def upgrade(self, request: HostRequest, person: LoginDialogue) -> Listing:
        async with self._changing(request.name) as host:
            if host.session:
                with _about(host.name):
                    install.refuse_downgrade(host.session.welcome.version)
            if host.name != LOCAL:
                return await self._deploy(
                    host.config, person, InstallGoal.A_RESTART if request.force else InstallGoal.THIS_BUILD
                )
            old = await host.reach()
            if not request.force and not is_newer(VERSION, old.welcome.version):
                return await self._result(host, "its relay is up to date")
            with _about(LOCAL):
                await relay.start(old.link, self._dialer.launcher(LOCAL, ""), "restart")
            await host.changes.until(lambda: host.session is not old, sessions.OPEN_SECONDS)
            return await self._result(host, f"its relay is now version {VERSION}")

    async def remove(self, request: HostRequest, person: LoginDialogue) -> Listing:
        name = request.name
        if name == LOCAL:
            raise FleetError(
                Code.BAD_INPUT,
                "local is this machine, and cannot be removed",
                "It gets no jobs unasked once there are other hosts.",
            )
        async with self._changing(name) as host:
            self._deferred.check_none_for(name)
            left = [entry for entry in self._replicas.on(name) if not entry.exited]
            answer = Listing(hosts=[self._hosts.view(host)])
            if request.uninstall:
                answer.notices.extend(await self._uninstall(host, person, request.stored))
            else:
                if left:
                    answer.notices.append(
                        f"{len(left)} job(s) on {name} were not stopped; adding it again brings them back"
                    )
                if unsent := [entry.record.name for entry in left if entry.stop_grace is not None]:
                    answer.notices.append(f"the pending stop of {', '.join(unsent)} was never delivered")
                answer.notices.append(f"the relay's files and any worktrees stay in {host.config.root} there")
            await self._hosts.remove(host)
            return answer

    @contextlib.asynccontextmanager
    async def _changing(self, name: str) -> AsyncIterator[Host]:
        self._hosts.get(name)
        async with self._locks[name]:
            yield self._hosts.get(name)

    async def _log_in(self, host: Host, person: LoginDialogue) -> Listing:
        settings = merged(host.config.settings, HostSettings())
        with _about(host.name):
            link = await self._dial(host.name, settings, person)
        await self._hosts.redial(await self._hosts.put(replace(host.config, settings=settings)), link)
        await host.changes.until(lambda: host.session or host.trouble, sessions.OPEN_SECONDS)
        if not host.session and (trouble := host.trouble):
            raise FleetError(trouble.code, f"{host.name}: {trouble.message}", trouble.hint)
        return await self._result(host)

    async def _uninstall(self, host: Host, person: LoginDialogue, stored: Iterable[str]) -> list[str]:
        receipt = UninstallCheck(stored=stored)

        async def check() -> None:
            session = await host.reach()
            with session.calling():
                await RelayAdminStub(session.channel).CheckUninstall(receipt, metadata=session.metadata)

        await check()  # before a person is asked to log in, and again after
        with _about(host.name):
            link = await self._dial(host.name, merged(host.config.settings, HostSettings()), person)
        with contextlib.closing(link):
            await check()
            person.progress("Uninstalling", 0, 0)
            await self._hosts.hang_up(host)
            try:
                with _about(host.name):
                    return await install.uninstall(link, host.config.root)
            except FleetError:
                await self._hosts.redial(host)
                raise

    async def _dial(self, name: str, settings: HostSettings, person: LoginDialogue) -> HostLink:
        """A link beside the host's own, which may have no session to spare and has keystrokes to carry."""
        person.progress("Connecting", 0, 0)
        return await self._dialer.find_way(name, settings, person.login)

    async def _deploy(
        self, config: HostConfig, person: LoginDialogue, goal: InstallGoal = InstallGoal.A_RELAY
    ) -> Listing:
        name, settings = config.name, merged(config.settings, HostSettings())
        old = self._hosts.find(name)
        before = old and old.session
        with _about(name), contextlib.ExitStack() as undo:
            _check(settings)
            link = await self._dial(name, settings, person)
            undo.callback(link.close)
            installed = await self._installer.install(
                link, settings, goal, person.progress, person.env, again=bool(config.relay_id)
            )
            person.progress("Starting the relay", 0, 0)
            link.started = installed.started
            relay_id, notices, warnings = await self._greet(config, link, installed.root)
            async with self._locks[""]:
                self._check_single_name(name, relay_id)
                stays = old and old.contact == CONTACT_CONNECTED and _same(old.config.settings, settings)
                host = await self._hosts.put(
                    HostConfig(name, settings, installed.root, relay_id, installed.warnings + warnings)
                )
            if not stays:
                await self._hosts.redial(host, link)
                undo.pop_all()
        if installed.started and installed.started.replaced:
            await host.changes.until(lambda: not before or host.session is not before, sessions.OPEN_SECONDS)
            if old:
                notices.append(f"its relay is now version {VERSION}")
        elif goal is not InstallGoal.A_RELAY:
            notices.append("its relay is up to date")
        return await self._result(host, *notices)

    async def _greet(self, config: HostConfig, link: HostLink, root: str) -> tuple[str, list[str], list[str]]:
        """The relay's id, what to tell of the link now, and the warnings that stay with the host."""
        launcher, key = self._dialer.launcher(config.name, root), os.urandom(8).hex()
        async with sessions.opened(config.name, link, launcher, key, self._dialer.runtime) as session:
            if config.relay_id not in ("", session.welcome.relay_id):
                with contextlib.suppress(FleetError), session.calling():
                    await RelayAdminStub(session.channel).Retire(Empty(), metadata=session.metadata)
                raise wrong_relay(config.name, "another relay answers there than the one that was added")
            notices = list(link.notes)
            if link.forwards_agent and not session.ssh_agent:
                notices.append("its sshd does not allow agent forwarding, so jobs get no SSH_AUTH_SOCK")
            risk = await survival.risk(session)
            return session.welcome.relay_id, notices, [f"{risk.detail}. {risk.fix}"] if risk else []

    def _check_single_name(self, name: str, relay_id: str) -> None:
        for other in self._hosts:
            if other.name != name and self._hosts.view(other).relay_id == relay_id:
                raise FleetError(
                    Code.NAME_TAKEN,
                    f"that is the host {other.name} under another name",
                    f"Use {other.name}, or change its target with `orca-fleet hosts set {other.name}`.",
                )

    async def _result(self, host: Host, *notices: str) -> Listing:
        await host.reach(sessions.OPEN_SECONDS)
        said = [f"{host.name}: {each}" for each in (*notices, *host.config.warnings)]
        return Listing(hosts=[self._hosts.view(host)], notices=said)
