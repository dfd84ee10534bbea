"""What the lab's HTTP servers share."""

import contextlib
from http.server import BaseHTTPRequestHandler


class _Whole:
    """A reader that raises instead of giving less than was asked for."""

    def __init__(self, reader):
        self._reader, self.close = reader, reader.close

    def readline(self, limit=-1):
        line = self._reader.readline(limit)
        if not line.endswith(b"\n"):
            raise ConnectionAbortedError
        return line

    def read(self, size):
        data = self._reader.read(size)
        if len(data) < size:
            raise ConnectionAbortedError
        return data


class Handler(BaseHTTPRequestHandler):
    """Tests kill clients at any moment. As a real server does, it drops a request that was cut short."""

    def setup(self):
        super().setup()
        self.rfile = _Whole(self.rfile)

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def log_message(self, *_):
        pass
