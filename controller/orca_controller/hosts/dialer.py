"""Choosing and opening the link for a host."""

import asyncio
import contextlib
import importlib
import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from orca_controller.links import command, ssh_agent, ssh_config, wsl
from orca_controller.links.base import HostLink, Transport
from orca_controller.links.local import LocalLink
from orca_controller.links.login import Login, NeedsOpenSsh
from orca_controller.links.openssh import OpenSsh
from orca_controller.links.ssh_config import SshConfig
from orca_controller.links.tcp import NoGreeting, NoLocalNetwork
from orca_deploy import relay
from orca_machine import clock, programs
from orca_machine.daemon.paths import controller_paths
from orca_proto.errors import Code, FleetError
from orca_proto.names import LOCAL
from orca_proto.v1.hosts_pb2 import HostSettings

TRANSPORTS = (Transport.ASYNCSSH, Transport.OPENSSH)
# A default sshd starts dropping connections at ten that have not yet authenticated.
_HANDSHAKES_AT_ONCE = 8
# The Keychain may have been locked. Tries are this far apart, as sshd counts logins that are broken off.
_KEYCHAIN_SECONDS = 30.0
# macOS lets only Apple's ssh onto the local network, and not one from Homebrew, for example.
_APPLE_BIN = "/usr/bin"


async def _has_kerberos_ticket() -> bool:
    """Many systems turn GSSAPI on for every host, so the setting alone says little."""
    with contextlib.suppress(OSError):
        return not (await programs.run(["klist", "-s"])).status
    return False


def _ssh_may_do_better(error: FleetError, settings: HostSettings, login: Login) -> bool:
    is_ssh = not settings.target.startswith((command.PREFIX, wsl.PREFIX))
    if not is_ssh or settings.transport or settings.openssh_because:
        return False
    if error.code == Code.AUTH_FAILED:
        # A user who has answered would be asked the same again, and ssh would try more than the named key.
        has_answered = login.questions and not login.unanswered
        return not (has_answered or settings.identity)
    return error.code == Code.UNSUPPORTED_HOST or isinstance(error, NoGreeting)


class Dialer:
    def __init__(self, home: Path, runtime: Path, controller_id: str) -> None:
        self.runtime = runtime
        self.controller_id = controller_id
        self.ssh_agent = os.environ.get("SSH_AUTH_SOCK", "")
        self._home = home
        self._openssh = OpenSsh(controller_paths(home).state, runtime)
        self._handshakes: defaultdict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_HANDSHAKES_AT_ONCE)
        )

    def launcher(self, name: str, root: str) -> relay.Launcher:
        return relay.from_this_python(self._home / LOCAL) if name == LOCAL else relay.installed_at(root)

    async def dial(self, name: str, settings: HostSettings, login: Login | None = None) -> HostLink:
        login = login or Login()
        if name == LOCAL:
            return LocalLink()
        if settings.target.startswith(command.PREFIX):
            return command.CommandLink(command.parse(settings.target))
        if settings.target.startswith(wsl.PREFIX):
            return await wsl.connect(settings.target, wake=login.wake)
        config = await ssh_config.resolve(settings, self.ssh_agent)
        because = "" if settings.transport else config.beyond_asyncssh or settings.openssh_because
        if not settings.transport and not because and config.gssapi and await _has_kerberos_ticket():
            because = "your ssh config asks for GSSAPI, and you hold a Kerberos ticket"
        login.agent = await ssh_agent.read(self.ssh_agent, config.agent)
        async with self._handshakes[config.address]:
            if because or settings.transport == Transport.OPENSSH:
                link: HostLink = await self._openssh.connect(config, login)
            elif settings.transport:
                link = await self._by_asyncssh(config, login, may_fall_back=False)
            else:
                link, because = await self._by_either(config, login)
        notes = [f"the openssh transport is used, as {because}"] if because else []
        if config.has_remote_command:
            notes.append("the RemoteCommand and RequestTTY of your ssh config are not used")
        link.notes = notes
        return link

    async def dial_with_fallback(self, name: str, settings: HostSettings, login: Login) -> HostLink:
        """Like `dial`. If ssh gets in where asyncssh does not, `settings` notes that for later dials."""
        try:
            return await self.dial(name, settings, login)
        except FleetError as error:
            if not _ssh_may_do_better(error, settings, login):
                raise
            settings.openssh_because = "ssh logs in there and asyncssh does not"
            ask = None if login.questions else login.ask
            try:
                return await self.dial(name, settings, Login(login.any_new_key, ask=ask, tell=login.tell))
            except FleetError as theirs:
                got_further = error.code != Code.AUTH_FAILED and theirs.code != Code.UNREACHABLE
                raise theirs if got_further else error from None

    async def may_try_again(self, settings: HostSettings, failed: Login, *, is_needed: bool) -> bool:
        """Whether a login that was refused might now work unattended. The host is not asked."""
        if await self._has_new_key(settings, failed):
            return True
        is_due = is_needed and failed.key_stayed_locked and clock.now() - failed.began > _KEYCHAIN_SECONDS
        return is_due and await ssh_config.has_keychain()

    async def _has_new_key(self, settings: HostSettings, failed: Login) -> bool:
        before = failed.agent
        if before is None:
            return False
        variable, path = self.ssh_agent, before.path
        if variable != before.variable:
            path = (await ssh_config.resolve(settings, variable)).agent
            failed.agent = replace(before, variable=variable, path=path)
        return bool((await ssh_agent.read(variable, path)).keys - before.keys)

    async def _by_either(self, config: SshConfig, login: Login) -> tuple[HostLink, str]:
        """Tries asyncssh, then ssh. Also returns why ssh is used for this link, if it is."""
        try:
            return await self._by_asyncssh(config, login, may_fall_back=True), ""
        except NeedsOpenSsh as error:
            return await self._openssh.connect(config, login), error.because
        except NoLocalNetwork as ours:
            path = os.pathsep.join([_APPLE_BIN, *os.get_exec_path(config.env)])
            try:
                link = await self._openssh.connect(replace(config, env=config.env | {"PATH": path}), login)
            except FleetError as theirs:
                raise ours if theirs.code == Code.UNREACHABLE else theirs from None
            return link, "macOS keeps the controller from the local network"

    async def _by_asyncssh(self, config: SshConfig, login: Login, *, may_fall_back: bool) -> HostLink:
        # It takes a third of a second to import, so that is done in a thread, and only when needed.
        await asyncio.to_thread(importlib.import_module, "orca_controller.links.ssh")
        from orca_controller.links import ssh

        return await ssh.connect(config, login, self._openssh, may_fall_back=may_fall_back)
