"""The link to a host over SSH: one asyncssh connection."""

import asyncio
import contextlib
import socket
import struct
from collections.abc import AsyncIterator, Awaitable
from typing import Any, TypeVar, cast

import asyncssh

from orca_controller.links import tcp, transport_process
from orca_controller.links.base import HostLink, Transport
from orca_controller.links.identities import Client
from orca_controller.links.login import Login
from orca_controller.links.openssh import OpenSsh
from orca_controller.links.ssh_config import SshConfig
from orca_controller.links.transport_process import TransportProcess
from orca_deploy.link import Command, ForwardingRefused, Reader, Writer
from orca_deploy.shell import SESSION_RETRIES
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable

_Channel = TypeVar("_Channel")

# asyncssh has no keepalive by default. This one notices a black hole in 8 s.
_KEEPALIVE_SECONDS, _KEEPALIVE_MISSES = 2, 3
# Until a first channel is answered. sshd is silent while PAM opens the session, which can be slow.
_FIRST_KEEPALIVE_MISSES = 15
# In order of speed: the first two run in OpenSSL as one call a packet.
_CIPHERS = "^aes128-gcm@openssh.com,aes256-gcm@openssh.com"
# No smaller than our own credit can grow.
_WINDOW_BYTES = 8 << 20
_MSG_IGNORE = 2


def _lost(error: Exception) -> FleetError:
    return FleetError(
        Code.UNREACHABLE, f"the SSH connection failed: {printable(str(error)) or 'it timed out'}"
    )


def _leave_out_ignore_packets(connection: asyncssh.SSHClientConnection) -> None:
    """asyncssh sends an empty packet ahead of each real one, which only CBC ciphers need (RFC 4251, 9.3.1).

    It doubles the cost of sending a key. OpenSSH sends none.
    """
    send = connection.send_packet

    def send_packet(pkttype: int, *parts: bytes, handler: Any = None) -> None:
        if pkttype != _MSG_IGNORE or "gcm" not in connection.get_extra_info("send_cipher", ""):
            send(pkttype, *parts, handler=handler)

    connection.send_packet = send_packet  # type: ignore[method-assign]


class SshLink(HostLink):
    transport = Transport.ASYNCSSH
    opens_sockets = True

    def __init__(self, connection: asyncssh.SSHClientConnection, cleanup: contextlib.ExitStack) -> None:
        self._connection = connection
        self._cleanup = cleanup
        _leave_out_ignore_packets(connection)

    @contextlib.asynccontextmanager
    async def shell(self) -> AsyncIterator[Command]:
        async def wait() -> int | None:
            await process.wait_closed()
            return process.returncode

        try:
            process = await self._answered(self._session())
            with contextlib.closing(process):
                yield Command(process.stdin, process.stdout, process.stderr, wait)
        except (asyncssh.Error, ConnectionError) as error:
            raise _lost(error) from None

    @contextlib.asynccontextmanager
    async def socket(self, path: str) -> AsyncIterator[tuple[Reader, Writer]]:
        reader, writer = await self._forwarded(
            self._connection.open_unix_connection(path, window=_WINDOW_BYTES)
        )
        with contextlib.closing(writer):
            yield reader, writer

    async def connect(self, path: str, protocol: asyncio.Protocol) -> None:
        session = cast("asyncssh.SSHUNIXSession[bytes]", protocol)
        await self._forwarded(
            self._connection.create_unix_connection(lambda: session, path, window=_WINDOW_BYTES)
        )

    async def _forwarded(self, opening: Awaitable[_Channel]) -> _Channel:
        try:
            return await self._answered(opening)
        except asyncssh.ChannelOpenError as error:
            # sshd gives the same code for a policy that forbids it as for a socket that is not there.
            raise ForwardingRefused(error.reason) from None
        except (asyncssh.Error, ConnectionError) as error:
            raise _lost(error) from None

    @property
    def is_logged_in(self) -> bool:
        return not self._connection.is_closed()

    async def forbids(self, port: int) -> bool:
        try:
            (await self._connection.open_connection("localhost", port))[1].close()
        except asyncssh.ChannelOpenError as error:
            return error.code == asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED
        except (asyncssh.Error, ConnectionError) as error:
            raise _lost(error) from None
        return False

    def close(self) -> None:
        # Without this the kernel would go on sending, and deliver stale keys once the path is back.
        with contextlib.suppress(OSError):
            if raw := self._connection.get_extra_info("socket"):
                raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._connection.abort()
        self._cleanup.close()

    async def _answered(self, opening: Awaitable[_Channel]) -> _Channel:
        try:
            return await opening
        finally:
            self._connection.set_keepalive(count_max=_KEEPALIVE_MISSES)

    async def _session(self) -> "asyncssh.SSHClientProcess[bytes]":
        for pause in SESSION_RETRIES:
            with contextlib.suppress(asyncssh.ChannelOpenError):
                return await self._connection.create_process("sh", encoding=None, window=_WINDOW_BYTES)
            await asyncio.sleep(pause)
        return await self._connection.create_process("sh", encoding=None, window=_WINDOW_BYTES)


async def connect(config: SshConfig, login: Login, openssh: OpenSsh, *, may_fall_back: bool) -> SshLink:
    client = await asyncio.to_thread(Client, config, login, may_fall_back)
    with contextlib.ExitStack() as cleanup:
        argv = ["/bin/sh", "-c", f"exec {config.proxy_command}"] if config.proxy_command else []
        if config.jump:
            master = await openssh.jump(config, login)
            cleanup.callback(openssh.release, master)
            argv = master.client("-W", f"[{config.host}]:{config.port}")
        if argv:
            # A proxy command is often an ssh, with questions of its own.
            async with openssh.asking(login, cleanup.close) as asking:
                ours, theirs = socket.socketpair()
                with theirs:
                    proxy = TransportProcess(argv, config.env | asking, theirs.fileno())
                cleanup.callback(proxy.end)
                connection = await _log_in(ours, config, login, client, proxy)
        else:
            raw = await tcp.dial(config.host, config.port, config.family)
            connection = await _log_in(raw, config, login, client, None)
        link = SshLink(connection, cleanup.pop_all())
    link.forwards_agent = bool(config.forwarded_agent)
    try:
        await asyncio.to_thread(client.remember)
    except BaseException:
        link.close()
        raise
    return link


async def _log_in(
    raw: socket.socket, config: SshConfig, login: Login, client: Client, proxy: TransportProcess | None
) -> asyncssh.SSHClientConnection:
    with contextlib.ExitStack() as undo:
        undo.enter_context(raw)
        try:
            async with login.time_limit():
                connection = await asyncssh.connect(
                    config.host,
                    config.port,
                    sock=raw,
                    config=None,
                    username=config.user,
                    client_factory=lambda: client,
                    known_hosts=([], [], client.revoked),
                    host_key_alias=config.key_name,
                    server_host_key_algs=client.algorithms(),
                    x509_trusted_certs=None,
                    gss_host=None,
                    encryption_algs=_CIPHERS,
                    compression_algs="none",
                    keepalive_interval=_KEEPALIVE_SECONDS,
                    keepalive_count_max=_FIRST_KEEPALIVE_MISSES,
                    login_timeout=0,
                    agent_forwarding=config.forwarded_agent or False,
                    env=config.set_env,
                    **client.options(),
                )
        except (asyncssh.Error, OSError) as error:
            said = proxy.end() if proxy else ""
            if isinstance(error, asyncssh.PermissionDenied):  # the host has proved its key by then
                await asyncio.to_thread(client.remember)
            raise client.refusal or _explain(error, config, client.tried, login, said) from None
        undo.pop_all()
    return connection


def _explain(error: Exception, config: SshConfig, tried: list[str], login: Login, said: str) -> FleetError:
    reason = printable(str(error))
    if isinstance(error, asyncssh.PermissionDenied) or "authentication failures" in reason:
        if login.unanswered:
            return login.interaction_needed()
        offered = "key or password" if login.questions else "key"
        return FleetError(
            Code.AUTH_FAILED,
            f"{config.user}@{config.address} accepted no {offered}; "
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
    if said or login.unanswered:
        return transport_process.explain(f"the proxy to {config.address}", said, login)
    return _lost(error)
