"""The ways to have a terminal on a host that are compared."""

import contextlib
import itertools
import os
import select
import shlex
import subprocess
import time

from orca_machine.daemon.paths import controller_paths
from tests.lab.lab import PROGRAM
from tests.lab.terminal import spawn_on_pty
from tests.lab.waiting import eventually

COLUMNS, ROWS = 120, 40
_PATIENCE = 120
_names = (f"bench{number}" for number in itertools.count())


class Session:
    """A program on a PTY whose output is read and thrown away: the fastest terminal there can be."""

    def __init__(self, lab, argv, after=lambda: None, env=None, size=(COLUMNS, ROWS)):
        self.process, self._master, slave, _ = spawn_on_pty(argv, lab.env | (env or {}), lab.cwd, *size)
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

    def fileno(self):
        return self._master

    def drain(self, seconds):
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            if select.select([self._master], [], [], left)[0]:
                os.read(self._master, 1 << 20)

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


def ssh(lab, *aliases, shared=False):
    """With `shared` it goes through the connection that `masters` holds."""
    control = f"{lab.folder}/master-%n" if shared else "none"
    return ["ssh", "-F", str(lab.ssh_config), "-o", "LogLevel=ERROR", "-S", control, *aliases]


@contextlib.contextmanager
def masters(lab, *aliases):
    with contextlib.ExitStack() as stack:
        for alias in aliases:
            master = lab.background(argv=[*ssh(lab, alias, shared=True), "-MN"])
            socket = lab.folder / f"master-{alias}"
            stack.callback(socket.unlink, missing_ok=True)
            stack.callback(master.wait)
            # OpenSSH 9.2 sleeps on if SIGTERM comes just before its next poll.
            stack.callback(master.kill)
            eventually(socket.exists)
        yield


@contextlib.contextmanager
def tmux_server(lab):
    """Gives the command for a server of its own, which some use of that has to start."""
    tmux = ["tmux", "-f", "/dev/null", "-S", str(lab.folder / next(_names))]
    try:
        yield tmux
    finally:
        subprocess.run([*tmux, "kill-server"], check=True)


def warm(lab):
    """As after a person's first few commands."""
    lab.cli("ps")
    eventually(lambda: list(controller_paths(lab.home).runtime.glob("standby-*.sock")), "a standby")


def timed(lab, *argv):
    """Seconds for a whole command."""
    began = time.perf_counter()
    done = subprocess.run(argv, env=lab.env, cwd=lab.cwd, input=b"", capture_output=True)
    assert done.returncode == 0, (argv, done.stdout[-2000:], done.stderr[-2000:])
    return time.perf_counter() - began


def orca_fleet(lab, alias, script):
    name = next(_names)
    lab.run(name, script, "--host", alias)
    return Session(lab, [PROGRAM, "attach", name], lambda: lab.cli("rm", "--stop", name))


def plain_ssh(lab, alias, script):
    return Session(lab, [*ssh(lab, alias), "-tt", script])


@contextlib.contextmanager
def ssh_with_tmux(lab, alias, script):
    with tmux_server(lab) as tmux, plain_ssh(lab, alias, shlex.join([*tmux, "new", script])) as session:
        yield session


def bare_pty(lab, alias, script):
    """No link and no log: the kernel's own limit, which every other way is behind."""
    return Session(lab, ["sh", "-c", script])


WAYS = {"orca-fleet": orca_fleet, "ssh -tt": plain_ssh, "ssh with tmux": ssh_with_tmux}
