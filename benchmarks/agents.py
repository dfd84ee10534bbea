"""How soon an agent's hook is heard of, and what the hook costs the agent."""

import json
import subprocess
import sys
import time
from collections import defaultdict

import psutil

from benchmarks.rows import row
from orca_fleet import Fleet
from tests.lab.fakes import PROGRAM as STAND_IN

_TURN = (("UserPromptSubmit", "job.working"), ("Stop", "job.done"))
# Between hooks, so that every process has gone to sleep.
_PAUSE_SECONDS = 0.1


def hooks(lab, host, turns):
    """Milliseconds from the start of a hook to its exit, and to its event in a client of the controller.

    The hook is the command that a launch attached, run by a shell in the agent's environment, as Claude
    Code runs it. `true`, run in the same way, is what any hook costs at the least.
    """
    command = json.dumps([sys.executable, "-IS", str(STAND_IN)])
    with (lab.home / "agents.toml").open("a") as file:
        file.write(f'[hooked]\ncommand = {command}\nhooks = "claude"\nprompt = "argv"\nready_seconds = 0.1\n')
    samples = defaultdict(list)
    with Fleet(lab.home) as fleet:
        job = fleet.run(agent="hooked", host=host.name, cwd="~", prompt="HOLD")
        agent = psutil.Process(job.pid)
        with open(agent.cmdline()[agent.cmdline().index("--settings") + 1]) as file:
            hook = json.load(file)["hooks"]["Stop"][0]["hooks"][0]["command"]
        env = agent.environ()

        def run(name, command, event):
            payload = json.dumps({"hook_event_name": event, "session_id": "one", "prompt": "Go on"})
            time.sleep(_PAUSE_SECONDS)
            began = time.perf_counter()
            subprocess.run(command, shell=True, input=payload.encode(), env=env, check=True)
            samples[name].append(1000 * (time.perf_counter() - began))
            return began

        events = fleet.events(since=list(fleet.events())[-1].cursor, follow=True)
        for event, told in _TURN * turns:
            run("true", "true", event)
            began = run("hook", hook, event)
            next(each for each in events if (each.type, each.job_id) == (told, job.id))
            samples["event"].append(1000 * (time.perf_counter() - began))
        fleet.remove(job.id, stop=True)
    return {name: each[len(_TURN) :] for name, each in samples.items()}  # the first turn opens the stream


def rows(lab, quick):
    samples = hooks(lab, lab.host("direct", proxied=False), 3 if quick else 101)
    yield row("a hook's start to its event", "ms", samples["event"], at_most=50)
    yield row("a hook's cost", "ms", samples["hook"], at_most=30)
    yield row("the cost of `true` as a hook", "ms", samples["true"])
