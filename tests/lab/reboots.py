"""A host that can be rebooted cheaply: its processes end, its /tmp is emptied, and its boot id changes."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import time
import uuid

import psutil

from tests.lab.sshd import with_mounts
from tests.lab.waiting import eventually, is_running

_BOOT_ID = "/proc/sys/kernel/random/boot_id"


class Machine:
    def __init__(self, lab, name="big", add=True, sandboxes=False):
        self.lab, self.name = lab, name
        self._boot_id = lab.folder / f"{name}.boot"
        self._boot_id.write_text(str(uuid.uuid4()))
        mounts = [("--bind", self._boot_id, _BOOT_ID)]
        if sandboxes:  # the kernel mounts a new /proc only beside one of which nothing is covered
            (whole := lab.folder / f"{name}.proc").mkdir()
            mounts.insert(0, ("--rbind", "/proc", whole))
        # For an ordinary user, bubblewrap refuses to run with the capabilities that those mounts needed.
        plain = ["setpriv", "--ambient-caps=-all"] if sandboxes else []
        self.host = lab.sshd(name, prefix=[*with_mounts(*mounts), *plain])
        if add:
            lab.add(name)

    def reboot(self, *, orderly=False, down_for=0):
        self.shut_down(orderly=orderly)
        self.boot(down_for=down_for)

    def shut_down(self, *, orderly=False):
        """In order, as systemd does it: SIGTERM to all, and SIGKILL to those that stay. Or as a power cut."""
        self.host.link.cut()
        if orderly:
            for process in (asked := self._processes()):
                _signal(process, signal.SIGTERM)
            deadline = time.monotonic() + 10
            eventually(lambda: time.monotonic() > deadline or not any(is_running(each.pid) for each in asked))
        while left := self._processes():
            for number in (signal.SIGSTOP, signal.SIGKILL):  # none may see another go
                for process in left:
                    _signal(process, number)
            eventually(lambda: not any(is_running(each.pid) for each in left), "the host's end")
        shutil.rmtree(self.lab.relay_paths(self.host).runtime, ignore_errors=True)

    def boot(self, *, down_for=0):
        """`down_for` is in seconds. It moves back the time at which the relay was last alive."""
        self._boot_id.write_text(str(uuid.uuid4()))
        if down_for:
            os.utime(self.lab.relay_paths(self.host).boot, (time.time() - down_for,) * 2)
        env = {"HOME": str(self.host.home), "PATH": "/usr/bin:/bin", "SHELL": "/bin/sh"}  # as cron's
        for command in re.findall(r"(?m)^@reboot (.*)", os.fsdecode(self.host.crontab.read_bytes())):
            subprocess.run([*self.host.prefix, "sh", "-c", command.replace(r"\%", "%")], env=env, check=True)
        self.host.link.restore()

    def _processes(self):
        """All that runs on it but its sshd."""
        found, boot_id = set(), self._boot_id.read_text()
        for process in self.lab.processes():
            with (
                contextlib.suppress(OSError, psutil.Error),
                open(f"/proc/{process.pid}/root{_BOOT_ID}") as file,
            ):
                if file.read() == boot_id and process.pid != self.host.process.pid:
                    found |= {process, *process.children(recursive=True)}
        return [each for each in found if is_running(each.pid)]


def _signal(process, number):
    with contextlib.suppress(psutil.NoSuchProcess):
        process.send_signal(number)
