"""A running `orca-fleet web`, and a device that speaks to it as the page does."""

import base64
import contextlib
import itertools
import json
import threading
from urllib.parse import parse_qsl, urlsplit

from nacl.public import Box, PrivateKey, PublicKey
from websockets.sync.client import connect

from orca_fleet.web.sealing import PAGE, Seal
from tests.lab.lab import PROGRAM
from tests.lab.waiting import DEADLINE, eventually


class Gateway:
    def __init__(self, lab, *flags, port=0, program=(PROGRAM,)):
        self.lab = lab
        self.process = lab.background(argv=[*program, "web", "--json", "--listen", str(port), *flags])
        started = json.loads(self.process.stdout.readline())
        assert "url" in started, started
        self.url, self.log = started["url"], []
        self.port = urlsplit(self.url).port
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def pair(self, scope, *flags):
        return self.lab.json("pair", "--scope", scope, *flags)["url"]

    def logs(self, text, times=1):
        eventually(lambda: sum(text in line for line in self.log) >= times, lambda: f"{text!r} in {self.log}")

    def stop(self):
        self.process.terminate()
        assert self.process.wait(DEADLINE) == 0
        self._reader.join(DEADLINE)
        assert not any("Traceback" in line for line in self.log), "".join(self.log)

    def _read(self):
        with contextlib.suppress(ValueError):  # the lab has closed the pipe
            for line in self.process.stderr:
                self.log.append(line.decode())


def _decoded(text):
    return base64.urlsafe_b64decode(text + "==")


class Device:
    def __init__(self, link, **options):
        facts = dict(parse_qsl(urlsplit(link).fragment))
        self.endpoint, self.token = facts["e"], _decoded(facts["t"])
        self.controller, self.key = PublicKey(_decoded(facts["k"])), PrivateKey.generate()
        self.options = {"origin": "://".join(urlsplit(link)[:2]), "proxy": None, "max_size": None, **options}
        self._ids = itertools.count(1)
        self._stack = contextlib.ExitStack()

    def dial(self):
        self.socket = self._stack.enter_context(connect(self.endpoint, **self.options))
        return self.socket

    def enter(self, proof=None):
        """The gateway's first sealed word. Once it is a welcome, the token is not shown again."""
        own = PrivateKey.generate()
        self.dial().send(bytes(own.public_key))
        gateway = Box(own, self.controller).decrypt(self.socket.recv(DEADLINE))
        self.seal = Seal(own, gateway, role=PAGE)
        self.proof = proof or Box(self.key, self.controller).encrypt(
            bytes(own.public_key) + gateway + self.token
        )
        device, proof = (base64.b64encode(bytes(each)).decode() for each in (self.key.public_key, self.proof))
        self.socket.send(self.frame(device=device, proof=proof, name="A test"))
        said = self.hear()
        if "welcome" in said:
            self.token, self.id = b"", said["welcome"]["id"]
        return said

    def frame(self, **message):
        return self.seal.close(json.dumps(message).encode())

    def hear(self, wanted=lambda said: "beat" not in said):
        while not wanted(said := json.loads(self.seal.open(self.socket.recv(DEADLINE)))):
            pass
        return said

    def call(self, method, **fields):
        """The first that comes of it."""
        call = next(self._ids)
        self.socket.send(self.frame(id=call, method=method, **fields))
        return self.hear(lambda said: said.get("id") == call)

    def outcome(self, method, **fields):
        """What it ends with, past any items."""
        said = self.call(method, **fields)
        return (
            self.hear(lambda each: each.get("id") == said["id"] and "item" not in each)
            if "item" in said
            else said
        )

    def result(self, method, **fields):
        said = self.outcome(method, **fields)
        assert "result" in said, said
        return said["result"]

    def error(self, method, **fields):
        said = self.outcome(method, **fields)
        assert "error" in said, said
        return said["error"]

    def upload(self, name, data):
        call = self.call("upload", name=name, size=len(data))["id"]
        self.socket.send(self.seal.close(json.dumps({"id": call, "method": "bytes"}).encode() + b"\n" + data))
        return self.hear(lambda said: said.get("id") == call and "item" not in said)["result"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()
