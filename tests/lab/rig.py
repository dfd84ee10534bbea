"""A lab whose daemons run a build with the saboteur in it, a client, and the record that jobs keep."""

import contextlib
import json
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import orca_controller
import orca_deploy
import orca_machine
import orca_relay
from orca_fleet import Fleet
from orca_machine.daemon import lifecycle
from tests.lab.fakes import SCREEN_RULES
from tests.lab.sshd import with_mounts

HERE = Path(__file__).parent
_SESSION = [sys.executable, "-IS", str(HERE / "fake_acp.py")]


class Rig:
    def __init__(self, lab, flaw=None):
        self.lab = lab
        self.folder = lab.folder / "rig"
        self.folder.mkdir()
        self.record = self.folder / "record"
        self.record.touch()
        self.witness = [sys.executable, "-IS", str(HERE / "witness.py"), str(self.record)]
        self.notices = []
        self._build = self._made(flaw)
        self._stack = contextlib.ExitStack()
        lab.repository({"README": "hello\n", ".gitignore": "*.ignored\n"})
        lab.home.mkdir(exist_ok=True)
        (lab.home / "agents.toml").write_text(
            f"[witness]\ncommand = {json.dumps(self.witness)}\nready = 'cursor'\n{SCREEN_RULES}\n"
            f"[session]\ncommand = {json.dumps(_SESSION)}\nprotocol = 'acp'\nstructured = ['--acp']\n"
        )

    def __enter__(self):
        path = [str(self._build), *lifecycle.module_path()]
        self._stack.enter_context(mock.patch.dict(os.environ, self.lab.env, clear=True))
        self._stack.enter_context(mock.patch.object(lifecycle, "module_path", lambda: path))
        self._stack.enter_context(contextlib.chdir(self.lab.cwd))
        self.fleet = self._stack.enter_context(Fleet(self.lab.home, on_notice=self.notices.append))
        return self

    def __exit__(self, *_):
        self._stack.close()

    def sshd(self, name, disk=None):
        """`disk` is the size of a file system of its own for our files."""
        root = self.lab.folder / name / "home/.orca-fleet"
        if disk:
            root.mkdir(parents=True)
            return self.lab.sshd(
                name, prefix=with_mounts(("-t", "tmpfs", "-o", f"size={disk},mode=700", "none", root))
            )
        self.lab.shortcut(host := self.lab.sshd(name), with_code=False)
        return host

    def add(self, name):
        self.fleet.add_host(name, ssh_config=self.lab.ssh_config, slots=50)

    def host(self, name, disk=None):
        host = self.sshd(name, disk)
        self.add(name)
        return host

    def counting(self, key, lines, code=0):
        return [*self.witness, key, str(lines), str(code)]

    def witnessed(self):
        return [json.loads(line) for line in self.record.read_text().split("\n")[:-1]]

    def steer(self, name, text):
        (self.folder / "draft").write_text(str(text))
        (self.folder / "draft").replace(self.folder / name)

    def _made(self, flaw):
        build, folder = self.lab.folder / "build", str(self.folder)
        for package in (orca_controller, orca_deploy, orca_machine, orca_relay):
            shutil.copytree(Path(package.__file__).parent, build / package.__name__)
        for name in ("saboteur.py", "raiser.py"):
            shutil.copy(HERE / name, build / "orca_machine")
        imported = "from orca_machine import saboteur"
        additions = {
            "orca_relay/app.py": f"{imported}; saboteur.arm_relay({folder!r}, {flaw!r})",
            "orca_controller/app.py": f"{imported}; saboteur.arm_controller({folder!r}, {flaw!r})",
            # A relay that keeps dying would otherwise be left to rest for up to half a minute.
            "orca_relay/supervisor.py": "RelaySupervisor.longest_pause = 0.1",
        }
        for name, text in additions.items():
            with (build / name).open("a") as file:
                file.write(f"\n{text}\n")
        installer, start = build / "orca_deploy/on_host.py", 'if __name__ == "__main__":'
        armed = f"{(HERE / 'saboteur.py').read_text()}\narm({folder!r}, 'installer')\n"
        installer.write_text(installer.read_text().replace(start, armed + start))
        return build
