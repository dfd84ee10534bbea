"""A server on loopback that takes webhooks."""

import json
import threading
from http.server import ThreadingHTTPServer
from types import SimpleNamespace

from tests.lab import serving
from tests.lab.waiting import eventually


class Webhook:
    """`status` is what it answers. `posts` has every request, and `taken` those that it accepted."""

    def __init__(self, tls=None):
        self.status, self.headers, self.posts = 200, {}, []
        webhook = self

        class Handler(serving.Handler):
            def do_POST(self):
                body, status = self.body().decode(), webhook.status
                webhook.posts.append(
                    SimpleNamespace(path=self.path, headers=self.headers, body=body, status=status)
                )
                self.send_response(status)
                for name, value in webhook.headers.items():
                    self.send_header(name, value)
                self.end_headers()

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        scheme = "https" if tls else "http"
        self.url = f"{scheme}://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02]).start()

    @property
    def taken(self):
        return [json.loads(post.body) for post in self.posts if post.status == 200]

    def gets(self, job, event):
        def found():
            return [each for each in self.taken if (each["job"], each["event"]) == (job, event)]

        return eventually(found, lambda: f"{event} of {job} among {self.taken}")[-1]

    def close(self):
        self._server.shutdown()
        self._server.server_close()
