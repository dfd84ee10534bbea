"""What a sandbox may try to reach: a web server on loopback that is also a host's proxy, for any name."""

import contextlib
import http.server
import socket
import threading
from urllib.parse import urlsplit

from tests.lab import serving


class Internet:
    def __init__(self, address="127.0.0.1"):
        self.files = {}  # by path. Any other is answered with its host's name and itself
        self.requests = []  # each is a method, a target, the headers and a body
        self._server = http.server.ThreadingHTTPServer((address, 0), _Exchange)
        self._server.internet = self
        self._server.handle_error = lambda *_: None
        self.port = self._server.server_address[1]
        self.address = f"{address}:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    @property
    def hosts(self):
        """The names that it was asked for."""
        return {headers["Host"].partition(":")[0] for _, _, headers, _ in self.requests}

    def be_proxy_of(self, host):
        """Call it before the host's first job. No name then leaves this machine, whoever asks for it."""
        url = f"http://{self.address}"
        with (host.home / ".bashrc").open("a") as file:
            file.write(f"export http_proxy={url} https_proxy={url} no_proxy=localhost,127.0.0.1\n")

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Exchange(serving.Handler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        internet, path = self.server.internet, urlsplit(self.path).path
        internet.requests.append((self.command, self.path, self.headers, self.body()))
        content = internet.files.get(path, f"{self.headers['Host']}{path}\n".encode())
        self.send_response(200)
        self.send_header("Content-Type", "text/html" if path.endswith("/") else "application/octet-stream")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_HEAD = do_POST = do_GET

    def do_CONNECT(self):
        """It has no certificate, so only a tunnel to port 80 is taken, and served as plain HTTP."""
        self.server.internet.requests.append(
            (self.command, self.path, {"Host": self.path, **self.headers}, b"")
        )
        self.send_response(200 if self.path.endswith(":80") else 403)
        self.send_header("Content-Length", "0")
        self.end_headers()
        self.close_connection = False


def exchange(port, request):
    """Sends these bytes to a port of the loopback, and returns all that comes back."""
    with socket.create_connection(("127.0.0.1", port), 30) as client, contextlib.suppress(ConnectionError):
        client.sendall(request)
        return client.makefile("rb").read()
    return b""
