"""Each agent CLI goes on in its own conversation after a reboot, held against what the model is sent."""

import itertools
import json

import pytest

from orca_relay.reboots.rules import GO_ON
from tests.lab.agents import NAMES, equip
from tests.lab.reboots import Machine
from tests.lab.sessions import SLOW
from tests.lab.waiting import eventually

CASES = [
    pytest.param(*case, marks=() if case == ("claude", "terminal", False) else pytest.mark.extended)
    for case in itertools.product(NAMES, ("terminal", "structured"), (True, False))
]


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("name", "prefer", "orderly"), CASES)
def test_an_agent_in_a_turn_goes_on_and_then_gets_its_queued_prompt_and_its_check(
    lab, desk, model, name, prefer, orderly
):
    fleet, machine = desk.fleet, Machine(lab)
    equip(machine.host, model, name)
    lab.repository()
    fails_once = "! mkdir ~/checked"
    first = fleet.run(agent=name, name="a", prompt="HOLD", prefer=prefer, check=fails_once)
    eventually(lambda: model.holding and fleet.job("a").conversation, "the turn", SLOW)
    conversation = fleet.job("a").conversation
    fleet.prompt("a", "Then this")
    lab.cli("controller", "stop")

    machine.reboot(orderly=orderly)
    eventually(lambda: any("is not finished" in each for each in model.prompts), lambda: model.prompts, SLOW)

    (job,) = fleet.wait(first.id, timeout=SLOW)
    assert (job.name, job.conversation, job.check.state) == ("a", conversation, "passed")
    assert [each.strip() for each in model.prompts[1:-1]] == [GO_ON, "Then this"], json.dumps(model.prompts)
    assert any("HOLD" in each and "is not finished" in each for each in map(json.dumps, model.requests))
