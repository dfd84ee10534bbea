"""A real ntfy server on loopback."""

import json
import shutil
import socket
import urllib.request

import pytest

from tests.lab import pythons
from tests.lab.waiting import DEADLINE, eventually

_VERSION = "2.21.0"


class Ntfy:
    def __init__(self, lab):
        if not shutil.which("micromamba"):
            pytest.skip("ntfy comes from conda-forge, which needs micromamba")
        program = pythons.from_conda_forge(f"ntfy-{_VERSION}", f"ntfy={_VERSION}") / "ntfy"
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        (config := lab.folder / "ntfy.yml").write_text(
            "log-level: error\nvisitor-request-limit-burst: 100000\n"
        )
        lab.background(argv=[program, "serve", "--config", config, "--listen-http", address])
        self.url = f"http://{address}/fleet"
        eventually(lambda: self.messages() is not None, "the start of ntfy")

    def messages(self):
        """As its app gets them. None while it does not listen."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"{self.url}/json?poll=1", timeout=DEADLINE) as response:
                return [json.loads(line) for line in response]
        except OSError:
            return None

    def gets(self, title):
        def find():
            return next((each for each in self.messages() if title in each["title"]), None)

        return eventually(find, lambda: f"{title!r} among {self.messages()}", 2 * DEADLINE)
