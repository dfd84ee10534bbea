"""The server: the page's files over HTTP, and a WebSocket for each open page."""

import asyncio
import contextlib
import logging
import os
import ssl
import time
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import NamedTuple

from websockets.asyncio.server import ServerConnection, serve
from websockets.http11 import Request, Response

from orca_fleet.client.devices import Devices
from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.web import addresses, session
from orca_fleet.web.handovers import Handovers
from orca_fleet.web.page_files import PageFiles, header
from orca_fleet.web.rate_limit import RateLimit
from orca_proto.errors import Code, FleetError
from orca_proto.v1.watching_pb2 import GatewaySettings

log = logging.getLogger(__name__)

# A peer that does not answer our closing frame is cut after this.
_CLOSE_SECONDS = 1.0


class Listening(NamedTuple):
    # The page's address.
    url: str
    port: int


def _tls_context(settings: GatewaySettings) -> ssl.SSLContext:
    certificate, key = os.fsdecode(settings.tls_certificate), os.fsdecode(settings.tls_key) or None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        why = "they are not a certificate and its key" if isinstance(error, ssl.SSLError) else error.strerror
        fault = f"cannot serve TLS with {certificate} and {key or 'the key in it'}: {why}"
        raise FleetError(Code.BAD_INPUT, fault, "Give PEM files, and a key without a passphrase.") from None
    return context


class _Gateway:
    def __init__(self, fleet: AsyncFleet) -> None:
        self.rate_limit = RateLimit()
        self._devices = Devices(fleet.connection)

    def publish(self, url: str) -> None:
        """Comes before the first connection. The address may have a port that was only just chosen."""
        self._url, self._files = url, PageFiles(url)
        self._shared = session.Shared(self._devices, Handovers(), self._files.build)

    def answer(self, connection: ServerConnection, request: Request) -> Response | None:
        """None lets a WebSocket open."""
        if not header(request, "Upgrade"):
            found = self._files.answer(request) or self._handover(request)
            return found or connection.respond(HTTPStatus.NOT_FOUND, "There is no such file.\n")
        address, origin = connection.remote_address[0], header(request, "Origin")
        if not self.rate_limit.may_try(address, time.monotonic()):
            return connection.respond(HTTPStatus.TOO_MANY_REQUESTS, "Wait a little.\n")
        if not addresses.origin_allowed(origin, header(request, "Host"), self._url):
            log.warning("refused %s: the origin %a is not ours; --url names another", address, origin[:200])
            return connection.respond(HTTPStatus.FORBIDDEN, "This is not the gateway's own page.\n")
        return None

    async def converse(self, connection: ServerConnection) -> None:
        await session.run(connection, self._shared, lambda: self.rate_limit.authenticated(connection))

    def _handover(self, request: Request) -> Response | None:
        folder, _, name = self._files.name_in(request).partition("/")
        if folder != "handover" or not (box := self._shared.handovers.take(name, time.monotonic())):
            return None
        return self._files.response(
            HTTPStatus.OK, "application/octet-stream", {"Cache-Control": "no-store"}, box
        )


@contextlib.asynccontextmanager
async def serving(fleet: AsyncFleet, settings: GatewaySettings) -> AsyncIterator[Listening]:
    host, port, tls = (
        settings.host,
        settings.port,
        _tls_context(settings) if settings.tls_certificate else None,
    )

    gateway = _Gateway(fleet)

    class Counted(ServerConnection):
        def connection_made(self, transport: asyncio.BaseTransport) -> None:
            super().connection_made(transport)
            peer = transport.get_extra_info("peername")
            if not peer or not gateway.rate_limit.enter(self, peer[0], time.monotonic()):
                self.transport.abort()

        def connection_lost(self, exc: Exception | None) -> None:
            gateway.rate_limit.leave(self)
            super().connection_lost(exc)

    try:
        server = await serve(
            gateway.converse,
            host,
            port,
            ssl=tls,
            process_request=gateway.answer,
            create_connection=Counted,
            server_header=None,
            compression=None,
            ping_interval=None,  # a page cannot see these, so the heartbeat is among the sealed frames
            open_timeout=session.HANDSHAKE_SECONDS,
            close_timeout=_CLOSE_SECONDS,
            max_size=session.HANDSHAKE_BYTES,
            max_queue=4,
        )
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        why = os.strerror(number) if number > 0 else "that name is not known"
        raise FleetError(
            Code.FAILED, f"cannot listen on {host} port {port}: {why}", "Choose another with --listen."
        ) from None
    async with server:
        bound = next(iter(server.sockets)).getsockname()[1]
        url = settings.url or addresses.own_url(host, bound, tls=tls is not None)
        gateway.publish(url)
        yield Listening(url, bound)
