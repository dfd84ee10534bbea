"""The page's files, and the answers to requests for them.

Each is served under its own name, and also in the folder `v/BUILD`, where browsers may keep it for good. So
a page that has been here before asks for index.html alone.
"""

import base64
import functools
import gzip
import hashlib
import json
from http import HTTPStatus
from pathlib import Path
from string import Template
from urllib.parse import urlsplit

from websockets.datastructures import Headers
from websockets.http11 import Request, Response

_FOLDER = Path(__file__).with_name("page")
_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".svg": "image/svg+xml",
    ".png": "image/png",
    ".webmanifest": "application/manifest+json",
}
# The names by which our scripts import the libraries. Those that every screen needs are loaded at once.
_AT_ONCE = {"preact": "preact.js", "preact/hooks": "preact-hooks.js", "tweetnacl": "nacl-fast.min.js"}
_ON_DEMAND = {
    "@xterm/xterm": "xterm.js",
    "diff": "diff.min.js",
    "highlight.js": "highlight.min.js",
    "markdown-it": "markdown-it.min.js",
}
# Only our own scripts run, and none of them can turn text into markup. xterm.js makes style elements.
_POLICY = (
    "default-src 'none'; script-src 'self' 'sha256-{import_map}'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self'; manifest-src 'self'; worker-src 'self'; connect-src 'self' {socket}; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types worker"
)


def header(request: Request, name: str) -> str:
    return ", ".join(request.headers.get_all(name))


@functools.cache
def _packed(body: bytes) -> bytes:
    return gzip.compress(body, 6)


class PageFiles:
    """Only what was read at the start is ever served, so no request's path reaches the disk."""

    def __init__(self, url: str) -> None:
        """`url` is the page's address."""
        found = sorted(each for each in _FOLDER.rglob("*") if each.is_file() and each.suffix != ".ts")
        self._files = {str(path.relative_to(_FOLDER)): path.read_bytes() for path in found}
        self.build = hashlib.sha256(b"\0".join(self._files.values())).hexdigest()[:12]
        published = urlsplit(url)
        self._prefix = published.path
        # Behind a prefix the links are absolute, so that they also work if the address lacks its last slash.
        root = "./" if self._prefix == "/" else self._prefix
        folder = f"{root}v/{self.build}/"
        libraries = {name: f"{folder}vendor/{file}" for name, file in (_AT_ONCE | _ON_DEMAND).items()}
        import_map = json.dumps({"imports": libraries})
        own = [
            name
            for name in self._files
            if name.endswith(".js") and not name.startswith(("vendor/", "worker"))
        ]
        scripts = [*(libraries[name] for name in _AT_ONCE), *(folder + name for name in own)]
        preloads = "".join(f'<link rel="modulepreload" href="{each}" />' for each in scripts)
        index = Template(self._files["index.html"].decode()).substitute(
            root=root, folder=folder, build=self.build, import_map=import_map, preloads=preloads
        )
        self._files["index.html"] = index.encode()
        socket = f"ws{published.scheme.removeprefix('http')}://{published.netloc}"
        self._policy = _POLICY.format(
            import_map=base64.b64encode(hashlib.sha256(import_map.encode()).digest()).decode(),
            socket="" if "[" in socket else socket,
        )

    def name_in(self, request: Request) -> str:
        """A proxy may or may not take its own prefix off."""
        path = request.path.partition("?")[0]
        if path == self._prefix.removesuffix("/"):
            return ""
        return path.removeprefix(self._prefix if path.startswith(self._prefix) else "/")

    def answer(self, request: Request) -> Response | None:
        asked = self.name_in(request) or "index.html"
        name = asked.removeprefix(f"v/{self.build}/")
        if (body := self._files.get(name)) is None:
            return None
        tag = f'W/"{hashlib.sha256(body).hexdigest()[:16]}"'
        caching = {
            "Cache-Control": "no-cache" if name == asked else "max-age=31536000, immutable",
            "ETag": tag,
        }
        kind = _TYPES.get(Path(name).suffix, "text/plain; charset=utf-8")
        if header(request, "If-None-Match") == tag:
            return self.response(HTTPStatus.NOT_MODIFIED, kind, caching)
        if "gzip" in header(request, "Accept-Encoding"):
            return self.response(HTTPStatus.OK, kind, caching | {"Content-Encoding": "gzip"}, _packed(body))
        return self.response(HTTPStatus.OK, kind, caching, body)

    def response(self, status: HTTPStatus, kind: str, more: dict[str, str], body: bytes = b"") -> Response:
        headers = Headers(
            {
                "Content-Type": kind,
                "Content-Security-Policy": self._policy,
                "X-Content-Type-Options": "nosniff",
                "Referrer-Policy": "no-referrer",
                "Vary": "Accept-Encoding",
                "Connection": "close",
                **more,
            }
        )
        if status == HTTPStatus.OK:
            headers["Content-Length"] = str(len(body))
        return Response(status, status.phrase, headers, body)
