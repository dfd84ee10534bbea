"""Requests to a Gitea or a Forgejo, with the login that git has for it. That is kept only in memory."""

import asyncio
import base64
import contextlib
import http.client
import json
import netrc
import os
import time
import urllib.error
import urllib.request
from collections.abc import Collection, Mapping
from email.message import Message
from typing import Any, NamedTuple
from urllib.parse import unquote, urlencode, urlsplit

from orca_machine import certificates
from orca_machine.forges import base
from orca_machine.forges.base import Limited
from orca_machine.git.run import Git
from orca_proto import VERSION
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable

API = "/api/v1"
# The most that a server gives, unless it has been set to give fewer.
_PAGE_SIZE = 50
_READ_BYTES = 256 << 10


class _Answer(NamedTuple):
    status: int
    headers: Message
    body: bytes


class _KeepsLoginAtHome(urllib.request.HTTPRedirectHandler):
    """A log may be on another server, which must not get the login."""

    def redirect_request(self, request: urllib.request.Request, *rest: Any) -> Any:
        new = super().redirect_request(request, *rest) if request.get_method() == "GET" else None
        if new and urlsplit(new.full_url)[:2] != urlsplit(request.full_url)[:2]:
            new.remove_header("Authorization")
        return new


def _basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(os.fsencode(f"{user}:{password}")).decode()


class GiteaApi:
    def __init__(self, server: str, git: Git, remote_url: str) -> None:
        """`remote_url` is that of a repository there, and may hold the login."""
        self.server = server
        self._git, self._remote_url = git, remote_url
        self._authorization = ""
        self._opener: urllib.request.OpenerDirector | None = None

    async def is_gitea(self) -> bool:
        """Sends no login. A server that wants one for everything says so in its own words."""
        answer = await self._send("GET", f"{API}/version", None, {})
        if answer.status >= 500:
            raise self._down(f"it answered {answer.status}")
        with contextlib.suppress(ValueError):
            found = json.loads(answer.body)
            return "version" in found if answer.status == 200 else b"signed in user" in answer.body
        return False

    async def call(
        self,
        method: str,
        path: str,
        body: Mapping[str, object] | None = None,
        *,
        excused: Collection[int] = (),
    ) -> Any:
        """None for a status that is `excused`."""
        answer = await self._signed(method, path, body, excused)
        return None if answer.status in excused else json.loads(answer.body)

    async def pages(self, path: str, key: str = "", **query: str) -> list[Any]:
        """`key` names the list, where the answer is an object."""
        found: dict[int, Any] = {}
        for number in range(1, base.MOST_PAGES + 1):
            asked = urlencode({**query, "page": number, "limit": _PAGE_SIZE})
            answer = await self._signed("GET", f"{path}?{asked}", None, ())
            page = json.loads(answer.body)
            before, total = len(found), answer.headers.get("X-Total-Count", "")
            found |= {each["id"]: each for each in (page[key] if key else page) or ()}
            if len(found) == before or total == str(len(found)):
                return list(found.values())
        raise FleetError(Code.FAILED, f"{self.server} lists more than {len(found)} items of one kind")

    async def download_end(self, path: str) -> bytes:
        """`path` starts at the server's address, and not at the API's."""
        answer = await self._send("GET", path, None, await self._login(), only_end=True)
        return answer.body if answer.status == 200 else b""

    async def _signed(
        self, method: str, path: str, body: Mapping[str, object] | None, excused: Collection[int]
    ) -> _Answer:
        answer = await self._send(method, API + path, body, await self._login())
        if answer.status < 300 or answer.status in excused:
            return answer
        if answer.status == 401:
            self._authorization = ""  # the user may have stored another by the next time
            raise self._signed_out("refuses your login")
        if answer.status == 429:  # from a proxy, as Gitea has no limit of its own
            after = answer.headers.get("Retry-After", "")
            raise Limited(self.server, float(after) if after.isdecimal() else base.DEFAULT_WAIT_SECONDS)
        message = f"it answered {answer.status}"
        with contextlib.suppress(ValueError, LookupError, TypeError):
            message = printable(json.loads(answer.body)["message"])[:500] or message
        if answer.status >= 500:
            raise self._down(message)
        if answer.status == 404:
            what = path.partition("?")[0].removeprefix("/repos/")
            raise FleetError(Code.NOT_FOUND, f"{self.server} has no {what}, or does not show it to you")
        raise FleetError(Code.FAILED, f"{self.server} refused: {message}")

    async def _login(self) -> dict[str, str]:
        self._authorization = self._authorization or await self._find_login()
        return {"Authorization": self._authorization}

    async def _find_login(self) -> str:
        remote, server = urlsplit(self._remote_url), urlsplit(self.server)
        if os.environ.get("GITEA_SERVER_URL", "").rstrip("/") == self.server and os.environ.get(
            "GITEA_TOKEN"
        ):
            return _basic("token", os.environ["GITEA_TOKEN"].strip())
        is_same_server = (remote.scheme, remote.netloc.rpartition("@")[2]) == server[:2]
        if is_same_server and remote.password:
            return _basic(unquote(remote.username or ""), unquote(remote.password))
        asked = os.fsencode(f"url={self._remote_url if is_same_server else self.server}\n\n")
        with contextlib.suppress(TimeoutError):  # a helper may be asking somebody who is not there
            async with asyncio.timeout(base.LOG_SECONDS):
                filled = await self._git.attempt("credential", "fill", stdin=asked)
            fields = dict(line.partition("=")[::2] for line in os.fsdecode(filled.output).splitlines())
            if fields.get("password"):
                return _basic(fields.get("username", ""), fields["password"])
        with contextlib.suppress(OSError, netrc.NetrcParseError):
            if entry := netrc.netrc().hosts.get(server.hostname or ""):
                return _basic(entry[0], entry[2])
        if is_same_server and remote.username:  # a token may stand alone
            return _basic(unquote(remote.username), "")
        raise self._signed_out("needs a login, and git has none stored for it")

    def _signed_out(self, why: str) -> FleetError:
        return FleetError(
            Code.AUTH_FAILED,
            f"{self.server} {why}",
            "Store an access token as the password, with a credential helper of git's or in ~/.netrc; "
            f"or set GITEA_TOKEN, with GITEA_SERVER_URL={self.server}.",
        )

    def _down(self, why: str) -> FleetError:
        return FleetError(Code.UNREACHABLE, f"{self.server} is unreachable: {why}", "Try again later.")

    async def _send(
        self,
        method: str,
        path: str,
        body: Mapping[str, object] | None,
        headers: Mapping[str, str],
        *,
        only_end: bool = False,
    ) -> _Answer:
        if not self._opener:
            context = await asyncio.to_thread(certificates.tls)
            own = await self._git.optional(
                "config", "--path", "--get-urlmatch", "http.sslCAInfo", self.server
            )
            if own and os.path.isfile(own):
                context.load_verify_locations(own)
            secure = urllib.request.HTTPSHandler(context=context)
            self._opener = urllib.request.build_opener(_KeepsLoginAtHome, secure)
        data = None if body is None else json.dumps(body).encode()
        common = {"Content-Type": "application/json", "User-Agent": f"orca-fleet/{VERSION}"}
        request = urllib.request.Request(self.server + path, data, {**common, **headers}, method=method)
        try:
            return await asyncio.to_thread(_exchange, self._opener, request, only_end)
        except (OSError, http.client.HTTPException) as error:
            raise self._down(printable(str(getattr(error, "reason", error)))[:200]) from None


def _exchange(
    opener: urllib.request.OpenerDirector, request: urllib.request.Request, only_end: bool
) -> _Answer:
    deadline = time.monotonic() + (base.LOG_SECONDS if only_end else base.REQUEST_SECONDS)
    try:
        response = opener.open(request, timeout=base.REQUEST_SECONDS)
    except urllib.error.HTTPError as error:
        response = error
    body = bytearray()
    with response:
        while data := response.read1(_READ_BYTES):
            body += data
            if only_end:
                del body[: -base.LOG_BYTES]
            if time.monotonic() > deadline or len(body) > base.ANSWER_BYTES:
                raise TimeoutError("its answer does not end")
    return _Answer(response.status, response.headers, bytes(body))
