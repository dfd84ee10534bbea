"""A machine for a cluster's daemons: a network, mounts, processes and a host name of its own."""

import os
import shlex
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.lab import system
from tests.lab.sshd import SYSTEM_PATH
from tests.lab.waiting import eventually

PATH = f"{SYSTEM_PATH}:/usr/sbin:/sbin"
_NAMESPACES = ("--mount", "--net", "--uts", "--ipc", "--cgroup", "--pid")
# Its users are ours. Its root still cannot load a module, set the clock or read the kernel's log.
_ID_MAP = "0 0 65536"
# A root that is ours may write the whole kernel's settings, and kubelet would.
_SET_UP = """
hostname {name}
ip link set lo up
mount -t tmpfs tmpfs /run
for settings in /proc/sys/kernel /proc/sys/vm; do mount --bind -o ro $settings $settings; done
"""
# As the first process, the shell reaps orphans. It ends with its input, so also if the tests are killed.
_INIT = "echo ready; cat; exit"


def require(*programs):
    if os.geteuid():
        pytest.skip("a cluster needs root")
    if missing := [program for program in ("ip", *programs) if not system.find(program)]:
        pytest.skip(f"{', '.join(missing)} not found: `tests/run --extended` installs what a cluster needs")


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def stand_in_for_boot(folder, log):
    """A crontab and a systemctl that only note in `log` that they were run."""
    for name in ("crontab", "systemctl"):
        write_script(folder / name, f'echo {name} "$@" >>{shlex.quote(str(log))}; exit 1')


class Machine:
    """Closing it ends all of its processes, and its mounts and its network go with them."""

    def __init__(self, folder, name, set_up, *, prefix=(), user_namespace=False):
        """`set_up` is a script that runs in it first. `prefix` is a command that is run around it."""
        self.folder = folder
        self._namespaces = [*_NAMESPACES, "--user"] if user_namespace else _NAMESPACES
        self._daemons = {}
        script = "\n".join([_SET_UP.format(name=name), set_up, _INIT])
        argv = ["unshare", *_NAMESPACES, "--fork", "--kill-child", "--mount-proc", "sh", "-ec", script]
        if user_namespace:
            argv = ["unshare", "--user", "sh", "-c", 'echo; read mapped; exec "$@"', "sh", *argv]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = subprocess.Popen([*prefix, *argv], env={"PATH": PATH}, cwd=folder, **pipes)
        if user_namespace:
            self._map_ids()
        assert self._process.stdout.readline() == "ready\n", f"{name} could not be set up"
        (self._init,) = psutil.Process(self._process.pid).children()

    def _map_ids(self):
        self._process.stdout.readline()
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{self._process.pid}/{name}").write_text(_ID_MAP)
        print(file=self._process.stdin, flush=True)

    def start(self, name, *argv):
        with (self.folder / f"{name}.log").open("w") as log:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._daemons[name] = subprocess.Popen(self._inside(argv), env={"PATH": PATH}, **pipes)

    def run(self, *argv, env=None):
        env = {"PATH": PATH} | (env or {})
        done = subprocess.run(self._inside(argv), env=env, input="", capture_output=True, text=True)
        assert not done.returncode, done.stdout + done.stderr
        return done.stdout

    def wait_for(self, condition, what, seconds):
        """Fails at once if a daemon has ended."""

        def holds():
            for name, daemon in self._daemons.items():
                assert daemon.poll() is None, (self.folder / f"{name}.log").read_text()[-3000:]
            return condition()

        return eventually(holds, f"{what}; the logs are in {self.folder}", seconds)

    def write_client(self, path, program, **env):
        """Makes `path` run `program` on this machine's network, as the same process."""
        argv = ["env", *(f"{name}={value}" for name, value in env.items())]
        argv += ["nsenter", f"--target={self._init.pid}", "--net", "--uts", str(program)]
        write_script(path, f'exec {shlex.join(argv)} "$@"')

    def _inside(self, argv):
        return ["nsenter", f"--target={self._init.pid}", *self._namespaces, "--wd", *argv]

    def close(self):
        self._process.communicate()
        for daemon in self._daemons.values():
            daemon.wait()
