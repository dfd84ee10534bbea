import contextlib

import pytest

from tests.lab.agents import equip
from tests.lab.model import ScriptedModel

WITHOUT_A_SCREEN = {
    "claude": "claude --print",
    "codex": "codex exec --skip-git-repo-check",
    "gemini": "GEMINI_CLI_TRUST_WORKSPACE=true gemini --prompt",
    "opencode": "opencode run",
}


@pytest.fixture
def model():
    with contextlib.closing(ScriptedModel()) as model:
        yield model


@pytest.mark.parametrize("name", WITHOUT_A_SCREEN)
def test_a_cli_on_a_host_talks_to_the_scripted_model(lab, big, model, name):
    equip(big, model, name)
    lab.run("agent", f"{WITHOUT_A_SCREEN[name]} Hello")
    lab.prints("agent", "Done.")
    assert model.prompts == ["Hello"]
