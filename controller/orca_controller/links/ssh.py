"""The link to a host over SSH: one asyncssh connection."""

import asyncio
import contextlib
import socket
import struct
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import asyncssh

from orca_controller.links import dialing
from orca_controller.links.host_keys import Consent, HostKeys
from orca_controller.links.ssh_config import SshConfig
from orca_deploy.link import Command, ForwardingRefused, Reader, Writer
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable

# asyncssh has no keepalive by default. This one notices a black hole in 8 s.
_KEEPALIVE_SECONDS, _KEEPALIVE_MISSES = 2, 3
_HANDSHAKE_SECONDS = 30
# A default sshd starts dropping connections at ten that have not yet authenticated.
_HANDSHAKES = 8
# In order of speed: the first two run in OpenSSL as one call a packet.
_CIPHERS = "^aes128-gcm@openssh.com,aes256-gcm@openssh.com"
# No smaller than our own credit can grow.
_WINDOW_BYTES = 8 << 20
# sshd frees a session a moment after it has closed, which matters under MaxSessions 1.
_SESSION_RETRIES = (0.05, 0.5)

_gates: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_HANDSHAKES))


def _lost(error: Exception) -> FleetError:
    return FleetError(
        Code.UNREACHABLE, f"the SSH connection failed: {printable(str(error)) or 'it timed out'}"
    )


class SshLink:
    def __init__(self, connection: asyncssh.SSHClientConnection, proxy: "_Proxy | None") -> None:
        self._connection = connection
        self._proxy = proxy

    @contextlib.asynccontextmanager
    async def command(self, line: str) -> AsyncIterator[Command]:
        async def wait() -> int | None:
            await process.wait_closed()
            return process.returncode

        try:
            process = await self._session(line)
            with contextlib.closing(process):
                yield Command(process.stdin, process.stdout, process.stderr, wait)
        except (asyncssh.Error, ConnectionError) as error:
            raise _lost(error) from None

    @contextlib.asynccontextmanager
    async def socket(self, path: str) -> AsyncIterator[tuple[Reader, Writer]]:
        try:
            reader, writer = await self._connection.open_unix_connection(path, window=_WINDOW_BYTES)
        except asyncssh.ChannelOpenError as error:
            # sshd gives the same code for a policy that forbids it as for a socket that is not there.
            raise ForwardingRefused(error.reason) from None
        except (asyncssh.Error, ConnectionError) as error:
            raise _lost(error) from None
        with contextlib.closing(writer):
            yield reader, writer

    def close(self) -> None:
        # Without this the kernel would go on sending, and deliver stale keys once the path is back.
        with contextlib.suppress(OSError):
            if raw := self._connection.get_extra_info("socket"):
                raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._connection.abort()
        if self._proxy:
            self._proxy.end()

    async def _session(self, line: str) -> "asyncssh.SSHClientProcess[bytes]":
        for pause in _SESSION_RETRIES:
            with contextlib.suppress(asyncssh.ChannelOpenError):
                return await self._connection.create_process(line, encoding=None, window=_WINDOW_BYTES)
            await asyncio.sleep(pause)
        return await self._connection.create_process(line, encoding=None, window=_WINDOW_BYTES)


class _Proxy:
    """A ProxyCommand, or the `ssh -W` that a ProxyJump stands for."""

    def __init__(self, argv: list[str], agent: str) -> None:
        self.socket, theirs = socket.socketpair()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            self._process = subprocess.Popen(
                ["env", f"SSH_AUTH_SOCK={agent}", *argv],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._errors,
            )

    def end(self) -> str:
        """Returns the last thing that it complained of."""
        self._process.kill()
        self._process.wait()
        if self._errors.closed:
            return ""
        with self._errors:
            self._errors.seek(0)
            return printable(self._errors.read().decode(errors="replace")).strip().rpartition("\n")[2]


def _keys(config: SshConfig) -> tuple[dict[str, Any], list[str]]:
    """The options that offer the user's keys, and what became of each file."""
    private: list[asyncssh.SSHKeyPair] = []
    public: list[asyncssh.SSHKey] = []
    report = []
    for path in filter(Path.exists, config.identities):
        try:
            private += asyncssh.load_keypairs([path])
            report.append(str(path))
        except (OSError, ValueError) as error:  # like ssh, skip what cannot be used
            locked = "passphrase" in str(error).lower()
            report.append(f"{path} (skipped: {'it has a passphrase' if locked else error})")
        for source in (Path(f"{path}.pub"), path):
            with contextlib.suppress(OSError, ValueError):
                public.append(asyncssh.read_public_key(source))
                break
    use_agent = bool(config.agent) and (bool(public) or not config.identities_only)
    options = {
        # An empty list would make asyncssh load default keys, and None would turn the agent off.
        "client_keys": private or _NoKeys(),
        "agent_path": config.agent if use_agent else None,
        "agent_identities": public if config.identities_only else None,
    }
    return options, report + ["ssh-agent"] * use_agent


class _NoKeys(list[asyncssh.SSHKeyPair]):
    def __bool__(self) -> bool:
        return True


async def connect(config: SshConfig, consent: Consent) -> SshLink:
    host_keys = await asyncio.to_thread(HostKeys, config, consent)
    keys, tried = await asyncio.to_thread(_keys, config)
    async with _gates[config.address], contextlib.AsyncExitStack() as undo:
        proxy = _Proxy(config.proxy, config.agent) if config.proxy else None
        if proxy:
            undo.callback(proxy.end)
        raw = undo.enter_context(
            proxy.socket if proxy else await dialing.dial(config.host, config.port, config.family)
        )
        try:
            connection = await asyncssh.connect(
                config.host,
                config.port,
                sock=raw,
                config=None,
                username=config.user,
                client_factory=lambda: host_keys,
                known_hosts=([], [], host_keys.revoked),
                host_key_alias=config.key_name,
                server_host_key_algs=host_keys.algorithms(),
                x509_trusted_certs=None,
                preferred_auth="publickey",
                gss_host=None,
                encryption_algs=_CIPHERS,
                compression_algs="none",
                keepalive_interval=_KEEPALIVE_SECONDS,
                keepalive_count_max=_KEEPALIVE_MISSES,
                login_timeout=_HANDSHAKE_SECONDS,
                **keys,
            )
        except (asyncssh.Error, OSError) as error:
            raise host_keys.refusal or _explain(error, config, tried, proxy.end() if proxy else "") from None
        link = SshLink(connection, proxy)
        undo.callback(link.close)
        await asyncio.to_thread(host_keys.remember)
        undo.pop_all()
    return link


def _explain(error: Exception, config: SshConfig, tried: list[str], proxy_said: str) -> FleetError:
    reason = printable(str(error))
    if isinstance(error, asyncssh.PermissionDenied) or "authentication failures" in reason:
        return FleetError(
            Code.AUTH_FAILED,
            f"{config.user}@{config.address} accepted no key; "
            f"tried: {', '.join(tried) or 'none, as none was found'}",
            "Name the key with --identity, load it with ssh-add, or put it on the host with ssh-copy-id.",
        )
    if isinstance(error, asyncssh.HostKeyNotVerifiable):
        return FleetError(
            Code.HOST_KEY_CHANGED,
            f"the key of {config.address} is not trusted: {reason}",
            "Check known_hosts.",
        )
    if isinstance(error, asyncssh.KeyExchangeFailed):
        return FleetError(
            Code.UNSUPPORTED_HOST, f"{config.address}: {reason}", "Its sshd needs newer algorithms."
        )
    if proxy_said:
        return FleetError(
            Code.UNREACHABLE, f"the proxy to {config.address} failed: {proxy_said}", "Try it with ssh."
        )
    return _lost(error)
