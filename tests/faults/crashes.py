"""A crash at the Nth step of one operation, for each N in turn, with recovery and the checker after each."""

import contextlib
import itertools
import random

from orca_fleet import FleetError
from tests.faults import checker
from tests.faults.operations import User
from tests.lab.files import under
from tests.lab.waiting import eventually

# Who takes part in each, and so can crash.
ROLES = {
    "start": ("relay", "controller"),
    "prompt": ("relay",),
    "resume": ("relay", "controller"),
    "removal": ("relay", "controller"),
    "dispatch": ("relay", "controller"),
    "handoff": ("relay", "controller"),
    "deploy": ("installer", "controller"),
}


class Scenes:
    """Each prepares, yields the operation to crash in, and then does as its user would."""

    def __init__(self, history):
        self.user, self.rig, self.fleet = User(history, random.Random(0)), history.rig, history.rig.fleet
        self.first, self.second = (host.name for host in self.rig.lab.hosts[:2])

    def _job(self):
        """With its code sent, its worktree made, and its process run."""
        name = self.user.history.key()
        # The ignored file of a busy one would have its removal refused before the first step.
        started = self.user.start(lines=1, busy=False, host=self.first, cwd=None, name=name)
        if started.outcome == "ok":
            self.fleet.wait(started.result.id, timeout=90)
        return started

    def start(self):
        self.rig.lab.commit({"README": self.user.history.key()})
        yield self._job

    def prompt(self):
        agent = self.user.agent(self.first)
        self.fleet.wait(agent.result.id, timeout=90)
        yield lambda: self.user.prompt(agent)
        assert not (found := checker.check(self.user.history)), found  # a stop would excuse a lost prompt
        self.user.stop(agent)

    def resume(self):
        name = self.user.stopped_session(self.first)
        yield lambda: self.user.resume(name)
        assert not (found := checker.check(self.user.history)), found
        self.user.history.expected.clear()
        self.fleet.stop(name, grace=1)

    def removal(self):
        started = self._job()
        self.fleet.pull(started.result.id)
        yield lambda: self.user.remove(started, pull=False)

    def dispatch(self):
        def carry_out():
            if (plan := self.user.plan([self.first, self.second], busy=True)).outcome == "ok":
                self.fleet.wait_for_plan(plan.details["name"], timeout=90)

        yield carry_out

    def handoff(self):
        agent = self.user.agent(self.first, busy=True)
        self.fleet.wait(agent.result.id, timeout=90)
        yield lambda: self.user.move(agent, self.second)

        def usable():
            with contextlib.suppress(FleetError):
                return self.fleet.job(agent.keys[0]).verdict == "live"

        eventually(usable, lambda: f"one usable copy: {self.fleet.jobs()[-2:]}", 90)
        self.user.stop(agent)

    def deploy(self):
        """A first install, to be followed by one that nothing disturbs."""
        host = self.rig.sshd(self.user.history.key())

        def add():
            with contextlib.suppress(FleetError):
                self.rig.add(host.name)

        yield add
        self.rig.add(host.name)
        assert self.fleet.wait(self.fleet.run(["true"], host=host.name, cwd="~").id)[0].exit_code == 0
        self.fleet.remove_host(host.name, uninstall=True)
        assert not host.root.exists(), under(host.root)[:10]
        self.rig.lab.hosts.remove(host)
        host.link.close()
        host.stop()


def run(history, scene, role, steps=None):
    """Yields each step that it crashed at, with the violations. By default, all that there are."""
    rig, scenes = history.rig, Scenes(history)
    crashed = rig.folder / "crashed"
    for step in steps or itertools.count(1):
        acts = getattr(scenes, scene)()
        operation = next(acts)
        rig.steer("crash", f"{role} {step}")
        operation()
        (rig.folder / "crash").unlink()
        eventually(lambda: all(host.contact == "connected" for host in rig.fleet.hosts()), rig.fleet.hosts)
        next(acts, None)
        found = checker.check(history)
        if not crashed.exists():
            assert not found, found
            return
        yield crashed.read_text(), found
        crashed.unlink()
