"""What goes wrong. Each fault is a context manager: it strikes on entry, and is mended on exit."""

import contextlib
import os
import signal
import threading

import psutil

from orca_fleet import FleetError
from tests.lab.waiting import is_running

# While one of these lasts, nothing can vouch for the host's jobs.
SILENCING = ("cut", "black_hole", "freeze_relay")
# How often each strikes, against the others. Restarting a daemon costs a second of a core.
WEIGHTS = {
    "cut": 14,
    "black_hole": 12,
    "delay": 10,
    "half_close": 10,
    "kill_relay": 8,
    "freeze_relay": 7,
    "kill_controller": 3,
    "freeze_controller": 3,
    "kill_holder": 4,
    "freeze_holder": 8,
    "jump_clock": 10,
    "fill_disk": 6,
    "upgrade": 3,
}


class Faults:
    def __init__(self, rig, dice):
        self.rig, self.lab, self.dice = rig, rig.lab, dice
        self.hosts = {host.name: host for host in rig.lab.hosts}
        self.upgrades = []
        self._slept = 0

    def target(self, kind):
        """False if there is nothing to strike just now."""
        if kind.endswith("holder"):
            holders = [each["holder"] for each in self.rig.witnessed()[-40:] if each["kind"] == "start"]
            running = [pid for pid in holders if self._ours(pid, "orca-holder")]
            return bool(running) and self.dice.choice(running)
        if kind.endswith("controller"):
            return bool(self.lab.controller_pid()) and None
        if kind == "jump_clock":
            return self.dice.choice(["controller's", "relays'", "sleep"])
        host = self.lab.hosts[-1] if kind == "fill_disk" else self.dice.choice(self.lab.hosts)
        busy = kind == "upgrade" and any(each.is_alive() for each in self.upgrades)
        return not busy and (not kind.endswith("relay") or bool(self.lab.relay_pid(host))) and host.name

    def _ours(self, pid, name=None):
        with contextlib.suppress(psutil.Error):
            if pid and is_running(pid) and name in (None, psutil.Process(pid).name()):
                return psutil.Process() in psutil.Process(pid).parents()
        return False

    def _signal(self, pid, number):
        if self._ours(pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    @contextlib.contextmanager
    def _frozen(self, pid):
        self._signal(pid, signal.SIGSTOP)
        yield lambda: bool(self._ours(pid))
        self._signal(pid, signal.SIGCONT)

    def _killed(self, pid):
        self._signal(pid, signal.SIGKILL)
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def cut(self, host):
        self.hosts[host].link.cut()
        yield
        self.hosts[host].link.restore()

    @contextlib.contextmanager
    def black_hole(self, host):
        self.hosts[host].link.black_hole(*self.dice.choice([["up", "down"], ["up"], ["down"]]))
        yield
        self.hosts[host].link.restore()

    @contextlib.contextmanager
    def delay(self, host):
        self.hosts[host].link.shape(self.dice.choice([0.05, 0.3, 1.5]))
        yield
        self.hosts[host].link.shape()

    def half_close(self, host):
        self.hosts[host].link.half_close(self.dice.choice(["up", "down"]))
        return contextlib.nullcontext()

    def kill_relay(self, host):
        return self._killed(self.lab.relay_pid(self.hosts[host]))

    def freeze_relay(self, host):
        return self._frozen(self.lab.relay_pid(self.hosts[host]))

    def kill_controller(self, _):
        return self._killed(self.lab.controller_pid())

    def freeze_controller(self, _):
        return self._frozen(self.lab.controller_pid())

    def kill_holder(self, pid):
        return self._killed(pid)

    def freeze_holder(self, pid):
        return self._frozen(pid)

    def jump_clock(self, which):
        if which == "sleep":
            self._slept += self.dice.choice([30, 86400])
            self.rig.steer("slept", self._slept)
        else:
            seconds = self.dice.choice([-1, 1]) * self.dice.choice([5, 3600, 3 * 86400])
            self.rig.steer("clock-controller" if which == "controller's" else "clock-relay", seconds)
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def fill_disk(self, host):
        filler = self.hosts[host].inside(self.hosts[host].root) / "filler"
        with filler.open("wb", buffering=0) as file:
            for size in (1 << 24, 1 << 18, 1 << 12):
                with contextlib.suppress(OSError):
                    while True:
                        os.posix_fallocate(file.fileno(), filler.stat().st_size, size)
        yield
        filler.unlink()

    def upgrade(self, host):
        def upgrade():
            with contextlib.suppress(FleetError):
                self.rig.fleet.upgrade_host(host, force=True)

        self.upgrades.append(threading.Thread(target=upgrade))
        self.upgrades[-1].start()
        return contextlib.nullcontext()
