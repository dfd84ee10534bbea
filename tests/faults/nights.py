"""A night's work on a host that reboots, loses its link and its relay. A seed fixes work and faults."""

import contextlib
import os
import random
import signal
import time
from unittest import mock

import psutil

from orca_fleet import Fleet, FleetError
from tests.lab.planner import Planner, night
from tests.lab.reboots import Machine

# Between faults. Undisturbed, a night's plan takes about five seconds.
_PAUSE = (0.0, 3.0)
_FAULTS = {"power cut": 3, "shutdown": 3, "cut link": 2, "kill relay": 2}
_MOST_REBOOTS = 3
_WAIT_SECONDS = 120


class Nights:
    def __init__(self, lab):
        self.lab, self._stack = lab, contextlib.ExitStack()

    def __enter__(self):
        lab = self.lab
        self._stack.enter_context(mock.patch.dict(os.environ, lab.env, clear=True))
        self._stack.enter_context(contextlib.chdir(lab.cwd))
        lab.repository()
        self.machine = Machine(lab)
        lab.cli("hosts", "set", "big", "--slots", "8")
        self.fleet = self._stack.enter_context(Fleet(lab.home))
        self.planner = Planner(lab, self.fleet)
        return self

    def __exit__(self, *_):
        self._stack.close()

    def night(self, seed, faults):
        """Returns the violations, and counts the faults."""
        dice, name = random.Random(seed), f"n{seed}"
        planner, fleet = self.planner, self.fleet
        self.lab.contact("big", "connected")
        prompts = [f"RUN sleep {dice.uniform(0, 2):.1f}; touch {word}" for word in ("one", "two", "three")]
        prompts[0] += "\nFIX touch fixed"
        planner.run(f"{name}-agent", prompts[0], check="sleep 0.5; test -e fixed")
        for prompt in prompts[1:]:
            fleet.prompt(f"{name}-agent", prompt)
        fleet.run(["sh", "-c", f"{planner.note(f'{name}-once')}; sleep 3"], name=f"{name}-once", cwd="~")
        tasks = self._tasks(dice)
        planner.dispatch(name, **tasks)
        if dice.random() < 0.5:
            self.lab.cli("controller", "stop")
        self._strike(dice, faults)
        try:
            violations = [*self._check_plan(name, tasks), *self._check_jobs(name, prompts)]
            if not violations:
                fleet.remove(*(job.id for job in fleet.jobs(all=True)), stop=True)
            return violations
        except FleetError as error:
            return [f"{error}\n{self.lab.cli('tasks', 'list').out}{self.lab.cli('ps').out}"]

    def _tasks(self, dice):
        def pause():
            return f"sleep {dice.uniform(0, 1.5):.1f}"

        def agent(word, *needs):
            lines = [f"RUN {pause()}; touch {word}"]
            if not needs:
                lines.append(f"RUN echo {word} >README")
            lines.append(f"FIX {pause()}; touch {word}-fixed")
            check = f"touch cache; {pause()}; test -e {word}-fixed"
            return night(*lines, check=check, needs=needs, attempts=1, resolve=True)

        return {
            "left": agent("left"),
            "right": agent("right"),
            "command": {"command": f"{pause()}; touch command", "restart": True, "check": pause()},
            "last": agent("last", "left", "right", "command"),
        }

    def _strike(self, dice, faults):
        kinds = [dice.choice(["power cut", "shutdown"])]
        kinds += dice.choices(list(_FAULTS), list(_FAULTS.values()), k=dice.randint(0, _MOST_REBOOTS - 1))
        dice.shuffle(kinds)
        for kind in kinds:
            time.sleep(dice.uniform(*_PAUSE))
            faults[kind] += 1
            if kind == "cut link":
                self.machine.host.link.cut()
            elif kind != "kill relay":
                self.machine.reboot(orderly=kind == "shutdown")
            elif pid := self.lab.relay_pid(self.machine.host):
                with contextlib.suppress(psutil.Error):
                    self.lab.kill(pid, signal.SIGKILL)
        self.machine.host.link.restore()

    def _check_plan(self, name, wanted):
        tasks = self.fleet.wait_for_plan(name, timeout=_WAIT_SECONDS)
        if unfinished := [task for task in tasks if task.state != "completed"]:
            yield from (f"{task.name} is {task.state}: {task.reason}" for task in unfinished)
            return
        agents = [each for each in wanted if each != "command"]
        if (files := self.planner.files(name)) != sorted(
            ["README", *wanted, *(f"{each}-fixed" for each in agents)]
        ):
            yield f"the result has {files}"
        if sorted(lines := self.planner.read(name, "README").split()) != ["left", "right"]:
            yield f"the conflict was resolved as {lines}"
        self.fleet.remove_plan(name)

    def _check_jobs(self, name, prompts):
        agent, planner = f"{name}-agent", self.planner
        (job,) = self.fleet.wait(agent, timeout=_WAIT_SECONDS)
        if job.check.state != "passed":
            yield f"the check of {agent} is {job.check.state}: {job.evidence}; {job.recovery_reason}"
        told = planner.told(agent)
        if any(told.count(each) > 1 or not any(text.endswith(each) for text in told) for each in prompts):
            yield f"{agent} was told {told}"
        if (files := planner.files(agent)) != ["README", "fixed", "one", "three", "two"]:
            yield f"{agent} made {files}"
        if (runs := planner.notes().count(f"{name}-once")) > 1:
            yield f"a command ran {runs} times"
        yield from (f"the conversation {each} had two writers" for each in planner.told("two writers"))
