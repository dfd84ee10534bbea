"""A disk's error at one place in a daemon, for each place in turn, with recovery and the checker after each.

The operation that meets the error may fail. Nothing else may, and no loop may stay dead.
"""

import contextlib
import errno
import fcntl
import json
import random
import shlex
import signal

from orca_fleet import FleetError
from tests.faults import checker
from tests.faults.history import Fault
from tests.faults.operations import ENDLESS, User
from tests.lab.waiting import eventually

ERRNOS = {"EIO": errno.EIO, "ENOSPC": errno.ENOSPC, "EACCES": errno.EACCES}
# Who takes part in each.
ROLES = {
    "job": ("relay", "controller"),
    "orphan": ("relay",),
    "prompt": ("relay", "controller"),
    "session": ("relay",),
    "resume": ("relay", "controller"),
    "dispatch": ("relay", "controller"),
    "control": ("relay", "controller"),
    "restart": ("relay", "controller"),
    "handoff": ("relay", "controller"),
}
# For what a scene waits for. The checker then says what is missing.
_WAIT_SECONDS = 30


class Scenes:
    """Each prepares, yields, acts while the error is due, yields, and clears up."""

    def __init__(self, history, role):
        self.history, self.role = history, role
        self.user, self.rig, self.fleet = User(history, random.Random(0)), history.rig, history.rig.fleet
        self.first, self.second = self.rig.lab.hosts[0].name, self.rig.lab.hosts[-1].name

    def _wait(self, operation):
        if operation.outcome == "ok":
            with contextlib.suppress(FleetError):
                self.fleet.wait(operation.result.id, timeout=_WAIT_SECONDS)
        return operation

    def _start(self, lines, **options):
        return self.user.start(lines=lines, busy=False, host=self.first, **options)

    def _expect_alert(self, started):
        alerts = self.rig.folder / "alerts"
        if not alerts.exists():
            alerts.touch()
            self.fleet.add_alert_rule(command=f"cat >>{shlex.quote(str(alerts))}", on="exited")
        self.history.expected["an alert"] = lambda: not (job := started()) or job.id in alerts.read_text()

    def job(self):
        started = None
        self._expect_alert(lambda: started and started.result)
        self.rig.lab.commit({"README": self.history.key()})
        yield
        started = self._wait(self._start(1, cwd=None, name=self.history.key(), tty=True))
        if started.outcome == "ok":
            self.user.remove(started, pull=True)
            if (error := self.history.operations[-1].error) and error.code == "failed":
                self.history.expected["a second removal"] = lambda: self._removes_again(started.result.name)
        yield

    def _removes_again(self, name):
        """As the error's hint says."""
        if any(each.name == name and each.state != "ready" for each in self.fleet.worktrees().worktrees):
            self.fleet.remove_worktree(name)
        return True

    def orphan(self):
        """With its holder gone, only the relay's own watch can tell that it has ended."""
        started, lab = self._start(ENDLESS, cwd="~", tty=False), self.rig.lab
        start = eventually(lambda: [each for each in self.rig.witnessed() if [each["key"]] == started.keys])[
            0
        ]
        lab.kill(start["pid"], signal.SIGSTOP)  # or its next line would end it
        yield
        self.history.faults.append(Fault("kill_holder", start["holder"]))
        lab.kill(start["holder"])
        eventually(lambda: self.fleet.job(started.result.id).evidence != started.result.evidence)
        lab.kill(start["pid"])
        yield

    def prompt(self):
        yield
        agent = self._wait(self.user.agent(self.first, busy=False))
        if agent.outcome == "ok":
            self.user.prompt(agent)
        yield
        if agent.outcome == "ok":
            self.user.stop(agent)

    def session(self):
        name = self.history.key()
        options = {"agent": "session", "name": name, "host": self.first, "cwd": "~", "prefer": "structured"}
        yield
        started = self._wait(
            self.history.perform("session", [], lambda once: self.fleet.run(request_id=once, **options))
        )
        if started.outcome == "ok":
            told = self.history.perform(
                "session", [], lambda once: self.fleet.prompt(name, name, request_id=once)
            )
            if told.outcome == "ok":
                self.history.expected["its answer"] = lambda: (
                    name in (self.fleet.job(name).last_message or "")
                )
        yield
        with contextlib.suppress(FleetError):
            self.fleet.stop(name, grace=1)

    def resume(self):
        name = self.user.stopped_session(self.first)
        yield
        self.user.resume(name)
        yield
        self.fleet.stop(name, grace=1)

    def _plan(self):
        return self.user.plan([self.first, self.second], busy=False, stumbling=True)

    def _wait_for_plan(self, plan):
        with contextlib.suppress(FleetError):
            self.fleet.wait_for_plan(plan.details["name"], timeout=_WAIT_SECONDS)

    def dispatch(self):
        yield
        self._wait_for_plan(self._plan())
        yield

    def control(self):
        """A job asks the controller until it has an answer."""
        argv = ["sh", "-c", "until orca-fleet ps; do sleep 0.5; done"]
        options = {"host": self.first, "cwd": "~", "allow_control": True}
        yield
        started = self.history.perform(
            "control", [], lambda once: self.fleet.run(argv, request_id=once, **options)
        )
        if self._wait(started).outcome == "ok":
            self.history.expected["its answer"] = lambda: self.fleet.job(started.result.id).exit_code == 0
        yield

    def restart(self):
        lab = self.rig.lab
        job, agent = self._start(ENDLESS, cwd="~"), self._wait(self.user.agent(self.first, busy=False))
        plan, pid = (
            self._plan(),
            lab.relay_pid(lab.hosts[0]) if self.role == "relay" else lab.controller_pid(),
        )
        lab.kill(pid, signal.SIGSTOP)
        yield
        lab.kill(pid)
        self._wait_for_plan(plan)
        self.user.prompt(agent)
        yield
        self.user.stop(job), self.user.stop(agent)

    def handoff(self):
        agent = self._wait(self.user.agent(self.first, busy=False))
        yield
        self.user.move(agent, self.second)
        yield
        self.user.stop(agent)


def strike(history, scene, role, name, *, within="", nth=1, tried=(), lasting=()):
    """Plays the scene with one error. Returns its place, if it was met, and the violations."""
    rig, acts = history.rig, getattr(Scenes(history, role), scene)()
    order = {"role": role, "errno": ERRNOS[name], "within": within, "nth": nth, "tried": list(tried)}
    next(acts)
    history.faults.append(Fault("error", name))
    rig.steer("error", json.dumps(order))
    next(acts)
    found = checker.check(history, lasting=lasting)
    with (rig.folder / "error").open() as file:
        (rig.folder / "error").unlink()
        fcntl.flock(file, fcntl.LOCK_EX)
        order = json.loads(file.readline())
    history.expected.clear()
    next(acts, None)
    return order.get("place"), found
