"""A stand-in for GitHub, which the real gh talks to over a Unix socket. `gitea.py` has the same interface.

Requests and replies are checked against what GitHub publishes. Whatever fails that, or is not implemented
here, is a violation, and `close` fails if there was one. gh has one socket, so a HOME has one stand-in.
"""

import functools
import itertools
import json
import shlex
import shutil
import tempfile
import threading
from pathlib import Path

import pytest

from tests.lab import pythons
from tests.lab.github import published
from tests.lab.github.api import Api, Server
from tests.lab.github.repository import Repository

_GH_VERSION = "2.102.0"
_QUIET = "GH_NO_UPDATE_NOTIFIER=1 GH_NO_EXTENSION_UPDATE_NOTIFIER=1 GH_TELEMETRY=false DO_NOT_TRACK=1"


@functools.cache
def installed():
    """The path of gh. It also fetches GitHub's descriptions."""
    if not shutil.which("micromamba"):
        pytest.skip("gh comes from conda-forge, which needs micromamba")
    published.installed()
    return pythons.from_conda_forge(f"gh-{_GH_VERSION}", f"gh={_GH_VERSION}") / "gh"


class GitHub:
    kind = "github"

    def __init__(self, lab, host="github.com"):
        gh = installed()
        self.lab, self.host, self.url = lab, host, f"https://{host}"
        self.folder = Path(tempfile.mkdtemp(prefix="gh-", dir=lab.folder))
        self.tokens = {user: f"dummy-token-of-{user}" for user in ("author", "reviewer", "outsider")}
        self.token = self.tokens["author"]
        self.violations, self.requests, self.points = [], 0, 0
        self.lock, self.repositories, self.nodes = threading.RLock(), {}, {}
        self._ids = itertools.count(50_000_000_000)
        self._api, self._server, self._homes = Api(self), None, []
        self._socket, self._served = self.folder / "api", self.folder / "git"
        wrapper = self.folder / "bin/gh"
        wrapper.parent.mkdir()
        wrapper.write_text(f'#!/bin/sh\nexport {_QUIET}\nexec {shlex.quote(str(gh))} "$@"\n')
        wrapper.chmod(0o755)
        lab.env["PATH"] = f"{wrapper.parent}:{lab.env['PATH']}"
        self.sign_in(lab.laptop)
        self.start()

    def start(self):
        self._served.symlink_to("repositories")
        self._server = Server(self._socket, self._api)

    def stop(self):
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None
            self._socket.unlink()
            self._served.unlink()

    def close(self):
        self.stop()
        assert not self.violations, "\n\n".join(self.violations)

    def sign_in(self, home):
        settings = Path(home, ".config/gh")
        settings.mkdir(parents=True, exist_ok=True)
        config = {"version": "1", "http_unix_socket": str(self._socket), "telemetry": "disabled"}
        account = {"oauth_token": self.token}
        hosts = {self.host: {"user": "author", "users": {"author": account}, **account}}
        (settings / "config.yml").write_text(json.dumps(config))  # JSON is YAML
        (settings / "hosts.yml").write_text(json.dumps(hosts))
        if settings not in self._homes:
            self._homes.append(settings)
            with Path(home, ".gitconfig").open("a") as file:
                file.write(f'[url "{self._served}/"]\n')
                for prefix in (f"{self.url}/", f"git@{self.host}:", f"ssh://git@{self.host}/"):
                    file.write(f"insteadOf = {prefix}\n")

    def sign_out(self):
        """It signs gh out. git goes on working, as it does with an SSH key."""
        for settings in self._homes:
            (settings / "hosts.yml").unlink(missing_ok=True)

    def repository(self, name="app", writable=True):
        return Repository(self, f"team/{name}", ["author", "reviewer"] if writable else ["reviewer"])

    def limit(self, kind, seconds):
        """Refuses requests for this long, by the "primary" or the "secondary" rate limit."""
        self._api.limit(kind, seconds)

    def lose_next_reply(self):
        """The next mutation takes effect, and is answered with 502."""
        self._api.loses_next_reply = True

    def register(self, node, prefix):
        """Gives an object its ids."""
        node.database_id = next(self._ids)
        node.id = f"{prefix}_{node.database_id:x}"
        self.nodes[node.id] = node
        return node
