"""The ways to have a terminal on a host that are compared."""

import itertools
import os
import select
import shlex
import subprocess
import time

from tests.lab.lab import PROGRAM
from tests.lab.terminal import spawn_on_pty

COLUMNS, ROWS = 120, 40
_PATIENCE = 120
_names = (f"bench{number}" for number in itertools.count())


class Session:
    """A program on a PTY whose output is read and thrown away: the fastest terminal there can be."""

    def __init__(self, lab, argv, after=lambda: None):
        self.process, self._master, slave, _ = spawn_on_pty(argv, lab.env, lab.cwd, COLUMNS, ROWS)
        os.close(slave)
        self._after = after

    def type(self, keys):
        os.write(self._master, keys)

    def read_until(self, marker):
        """Returns how many bytes came."""
        deadline = time.monotonic() + _PATIENCE
        tail, count = b"", 0
        while marker not in tail:
            if not select.select([self._master], [], [], max(0, deadline - time.monotonic()))[0]:
                raise TimeoutError(f"{marker!r} never came; last was {tail[-200:]!r}")
            data = os.read(self._master, 1 << 20)
            tail, count = tail[-len(marker) :] + data, count + len(data)
        return count

    def settle(self, quiet=0.5):
        while select.select([self._master], [], [], quiet)[0]:
            os.read(self._master, 1 << 20)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._master)
        self._after()


def ssh(lab, alias):
    return ["ssh", "-F", str(lab.ssh_config), "-o", "LogLevel=ERROR", alias]


def orca_fleet(lab, alias, script):
    name = next(_names)
    lab.run(name, script, "--host", alias)
    return Session(lab, [PROGRAM, "attach", name], lambda: lab.cli("rm", "--stop", name))


def plain_ssh(lab, alias, script):
    return Session(lab, [*ssh(lab, alias), "-tt", script])


def ssh_with_tmux(lab, alias, script):
    tmux = ["tmux", "-f", "/dev/null", "-S", str(lab.folder / next(_names))]

    def end_server():
        subprocess.run([*tmux, "kill-server"], check=True)

    return Session(lab, [*ssh(lab, alias), "-tt", shlex.join([*tmux, "new", script])], end_server)


def bare_pty(lab, alias, script):
    """No link and no log: the kernel's own limit, which every other way is behind."""
    return Session(lab, ["sh", "-c", script])


WAYS = {"orca-fleet": orca_fleet, "ssh -tt": plain_ssh, "ssh with tmux": ssh_with_tmux}
