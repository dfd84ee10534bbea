"""`--model`, held against the name that the model server receives."""

import pytest

from tests.lab.agents import NAMES, equip
from tests.lab.sessions import rest, turn
from tests.lab.waiting import eventually

pytestmark = pytest.mark.timeout(900)
# None is its agent's default.
MODELS = {
    "claude": "claude-haiku-4-5",
    "codex": "a-small-model",
    "gemini": "gemini-2.5-pro",
    "opencode": "anthropic/claude-haiku-4-5",
}


@pytest.mark.extended
@pytest.mark.parametrize("mode", ["terminal", "structured"])
@pytest.mark.parametrize("name", NAMES)
def test_the_model_holds_through_hibernation_a_resume_and_a_move(lab, start_agents, model, name, mode):
    fleet = start_agents(name)
    equip(lab.host("big"), model, name)
    lab.repository()
    chosen = ["--agent", name, "--model", MODELS[name], "--prefer", mode, "--hibernate-after", "5s"]
    lab.cli("run", *chosen, "--host", "local", "--name", "a", "One")
    assert not rest(fleet, "a").downgrades

    eventually(lambda: fleet.job("a").hibernated)
    turn(fleet, "a", "Two")
    fleet.stop("a")
    fleet.resume("a")
    turn(fleet, "a", "Three")
    fleet.move("a", "big")
    assert turn(fleet, "a", "Four").mode == mode

    assert model.models == [MODELS[name].removeprefix("anthropic/")] * 4
