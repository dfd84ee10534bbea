"""The server: the page's files over HTTP, and a WebSocket for each open page."""

import asyncio
import contextlib
import gzip
import hashlib
import logging
import os
import ssl
import time
from collections.abc import AsyncIterator
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from websockets.asyncio.server import ServerConnection, serve
from websockets.datastructures import Headers
from websockets.http11 import Request, Response

from orca_fleet.client.devices import Devices
from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.web import addresses, session
from orca_fleet.web.rate_limit import RateLimit
from orca_proto.errors import Code, FleetError

log = logging.getLogger(__name__)

_PAGE = Path(__file__).with_name("page")
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
# Only our own scripts run, and none of them can turn text into markup. xterm.js makes style elements.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self'; "
    "connect-src 'self' {socket}; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
# A peer that does not answer our closing frame is cut after this.
_CLOSE_SECONDS = 1.0


class _File(NamedTuple):
    plain: bytes
    packed: bytes
    type: str
    tag: str


def _files() -> dict[str, _File]:
    """Only these are ever served, so no request's path reaches the disk."""
    files = {}
    for path in (each for each in _PAGE.rglob("*") if each.is_file()):
        body, kind = path.read_bytes(), _TYPES.get(path.suffix, "text/plain")
        tag = f'W/"{hashlib.sha256(body).hexdigest()[:16]}"'
        files[f"/{path.relative_to(_PAGE)}"] = _File(
            body, gzip.compress(body, 6), f"{kind}; charset=utf-8", tag
        )
    return files | {"/": files["/index.html"]}


def _header(request: Request, name: str) -> str:
    return ", ".join(request.headers.get_all(name))


def tls_context(certificate: Path, key: Path | None) -> ssl.SSLContext:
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
        self.url = ""
        self.rate_limit = RateLimit()
        self._devices = Devices(fleet.connection)
        self._files = _files()

    def answer(self, connection: ServerConnection, request: Request) -> Response | None:
        """None lets a WebSocket open."""
        if not _header(request, "Upgrade"):
            return self._file(request) or connection.respond(HTTPStatus.NOT_FOUND, "There is no such file.\n")
        address, origin = connection.remote_address[0], _header(request, "Origin")
        if not self.rate_limit.may_try(address, time.monotonic()):
            return connection.respond(HTTPStatus.TOO_MANY_REQUESTS, "Wait a little.\n")
        if not addresses.origin_allowed(origin, _header(request, "Host"), self.url):
            log.warning("refused %s: the origin %a is not ours; --url names another", address, origin[:200])
            return connection.respond(HTTPStatus.FORBIDDEN, "This is not the gateway's own page.\n")
        return None

    async def converse(self, connection: ServerConnection) -> None:
        await session.run(connection, self._devices, lambda: self.rate_limit.authenticated(connection))

    def _file(self, request: Request) -> Response | None:
        path, published = request.path.partition("?")[0], urlsplit(self.url)
        # A proxy may or may not take its own prefix off.
        if not (file := self._files.get(path) or self._files.get("/" + path.removeprefix(published.path))):
            return None
        socket = f"ws{published.scheme.removeprefix('http')}://{published.netloc}"
        headers = Headers(
            {
                "Content-Type": file.type,
                "Content-Security-Policy": _POLICY.format(socket="" if "[" in socket else socket),
                "X-Content-Type-Options": "nosniff",
                "Referrer-Policy": "no-referrer",
                "Cache-Control": "no-cache",
                "ETag": file.tag,
                "Vary": "Accept-Encoding",
                "Connection": "close",
            }
        )
        if _header(request, "If-None-Match") == file.tag:
            return Response(HTTPStatus.NOT_MODIFIED, HTTPStatus.NOT_MODIFIED.phrase, headers)
        body = file.plain
        if "gzip" in _header(request, "Accept-Encoding"):
            body, headers["Content-Encoding"] = file.packed, "gzip"
        headers["Content-Length"] = str(len(body))
        return Response(HTTPStatus.OK, HTTPStatus.OK.phrase, headers, body)


@contextlib.asynccontextmanager
async def serving(
    fleet: AsyncFleet, host: str, port: int, *, url: str | None, tls: ssl.SSLContext | None
) -> AsyncIterator[str]:
    """Gives the page's address."""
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
        gateway.url = url or addresses.own_url(host, bound, tls=tls is not None)
        await Devices(fleet.connection).announce(gateway.url)
        yield gateway.url
