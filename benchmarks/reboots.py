"""How soon an agent goes on after a reboot, beside how long it takes to start at all."""

import contextlib
import time

from benchmarks.rows import row
from orca_fleet import Fleet
from orca_relay.reboots.rules import GO_ON
from tests.lab.agents import NAMES, equip
from tests.lab.model import ScriptedModel
from tests.lab.reboots import Machine
from tests.lab.waiting import eventually


def _until_asked(model, start):
    """Seconds from a call until the model is sent a new turn, and the time of day at which it was."""
    before, began = len(model.prompts), time.perf_counter()
    start()
    while len(model.prompts) == before:
        time.sleep(0.005)
    return time.perf_counter() - began, time.time()


def rows(lab, quick):
    machine = Machine(lab)
    with contextlib.closing(ScriptedModel()) as model, Fleet(lab.home) as fleet:
        equip(machine.host, model)
        model.script[GO_ON[:30]] = "HOLD"
        for name in NAMES[:1] if quick else NAMES:
            samples = {"own": [], "all": []}
            fleet.run(agent=name, name=name, host="big", cwd="~", prompt="HOLD")
            for _ in range(1 if quick else 5):
                lab.contact("big", "connected")
                eventually(lambda: model.holding and fleet.job(name).state == "working")  # noqa: B023
                lab.cli("controller", "stop")
                machine.shut_down()
                seconds, asked_at = _until_asked(model, machine.boot)
                lab.contact("big", "connected")
                samples["all"].append(seconds)
                samples["own"].append(asked_at - fleet.job(name).started_at.timestamp())
            fleet.stop(name)
            ours = [whole - own for whole, own in zip(samples["all"], samples["own"], strict=True)]
            yield row(f"{name}, from the relay's start until it goes on", "s", samples["all"])
            yield row(f"{name}, of that before its own process starts", "s", ours, at_most=5, judged=max)
