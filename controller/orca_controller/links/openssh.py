"""Connections that OpenSSH's own client makes: to a host under the `openssh` transport, and to jump hosts.

Each is a ControlMaster, so the user logs in once however many commands follow: the user's own where one
runs, and otherwise one of ours.
"""

import asyncio
import contextlib
import functools
import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from orca_controller.links import askpass, transport_process
from orca_controller.links.base import HostLink, Transport, shell_through
from orca_controller.links.login import Login
from orca_controller.links.ssh_config import Destination, SshConfig
from orca_controller.links.transport_process import TransportProcess
from orca_deploy.link import Command
from orca_machine import programs

# Turns off what a config may set for interactive logins.
_PLAIN = ("-T", "-oRemoteCommand=none", "-oClearAllForwardings=yes", "-oPermitLocalCommand=no")
# Notices a black hole in 8 s.
_KEEPALIVE = ("-oServerAliveInterval=2", "-oServerAliveCountMax=3")
_POLL_SECONDS = 0.01
# Longer than the pause between two dials, so a host that is down costs no new login at its jump host.
_JUMP_LINGER_SECONDS = 60.0
# sshd refuses a forwarding within a round trip. One that it has opened would last for ever.
_REFUSAL_SECONDS = 2.0


class Master:
    def __init__(
        self, to: Destination, process: TransportProcess | None = None, path: Path | None = None
    ) -> None:
        self.process = process
        self.users = 0
        self._to = to
        self._path = path

    def client(self, *flags: str) -> list[str]:
        # Without its master, a client would log in by itself.
        ours = ["-S", str(self._path), "-oProxyCommand=false"] if self._path else []
        shared = ("-oControlMaster=no", "-oBatchMode=yes", *ours)
        return ["ssh", *shared, *_PLAIN, *flags, *self._to.options, "--", self._to.host]

    @property
    def runs(self) -> bool:
        return bool(self.process and self.process.runs)

    def close(self) -> None:
        if self.process and self._path:
            self.process.end()
            self._path.unlink(missing_ok=True)


class OpenSsh:
    def __init__(self, state: Path, runtime: Path) -> None:
        self._state = state
        self._runtime = runtime
        self._jumps: dict[Destination, Master] = {}
        self._opening: defaultdict[Destination, asyncio.Lock] = defaultdict(asyncio.Lock)

    @functools.cached_property
    def _helper(self) -> Path:
        return askpass.write_helper(self._state / "askpass")

    def asking(
        self, login: Login, give_up: Callable[[], object]
    ) -> AbstractAsyncContextManager[dict[str, str]]:
        return askpass.serving(self._helper, self._runtime, login, give_up)

    async def connect(self, config: SshConfig, login: Login) -> "OpenSshLink":
        return OpenSshLink(await self._open(config.destination, config.env, login, "ssh"), config)

    async def jump(self, config: SshConfig, login: Login) -> Master:
        """All the hosts behind a jump host share one master. Each call needs a `release`."""
        to = config.jump
        assert to
        async with self._opening[to]:
            master = self._jumps.get(to)
            if master is None or not master.runs:
                if master:
                    master.close()
                what = f"the proxy to {config.address}"
                master = self._jumps[to] = await self._open(to, config.env, login, what)
            master.users += 1
            return master

    def release(self, master: Master) -> None:
        def leave() -> None:
            master.users -= 1
            if not master.users:
                master.close()

        asyncio.get_running_loop().call_later(_JUMP_LINGER_SECONDS, leave)

    async def _open(self, to: Destination, env: dict[str, str], login: Login, what: str) -> Master:
        if not (await programs.run(["ssh", "-O", "check", *to.options, "--", to.host], env=env)).status:
            return Master(to)
        path = self._runtime / f"link-{os.urandom(4).hex()}.sock"
        argv = ["ssh", "-N", "-M", "-S", str(path), "-oControlPersist=no", *_PLAIN, *_KEEPALIVE]
        if login.any_new_key:
            argv.append("-oStrictHostKeyChecking=accept-new")
        if to.after:
            argv += ["-J", to.after]
        argv += [*to.options, "--", to.host]
        with contextlib.ExitStack() as undo:
            async with self.asking(login, undo.close) as asking:
                process = TransportProcess(argv, env | asking)
                undo.callback(process.end)
                with contextlib.suppress(TimeoutError):
                    async with login.time_limit():
                        while process.runs and not path.exists():  # it listens once it has logged in
                            await asyncio.sleep(_POLL_SECONDS)
            if not process.runs or not path.exists():
                raise transport_process.explain(what, process.end(), login)
            undo.pop_all()
        login.unanswered = ""
        return Master(to, process, path)


class OpenSshLink(HostLink):
    transport = Transport.OPENSSH

    def __init__(self, master: Master, config: SshConfig) -> None:
        self.forwards_agent = bool(config.forwarded_agent)
        self._master = master
        self._env = config.env

    def shell(self) -> AbstractAsyncContextManager[Command]:
        return shell_through([*self._master.client(), "sh"], self._env)

    @property
    def is_logged_in(self) -> bool:
        return self._master.runs

    async def forbids(self, port: int) -> bool:
        """Only the master is told why a channel was refused, so with the user's own master we cannot know."""
        process = self._master.process
        if process is None:
            return False
        before = process.stderr
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_REFUSAL_SECONDS):
                await programs.run(self._master.client("-W", f"localhost:{port}"), env=self._env)
        return process.stderr != before and "administratively prohibited" in process.stderr.splitlines()[-1]

    def close(self) -> None:
        self._master.close()
