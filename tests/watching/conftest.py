import contextlib
import json
import sys
from pathlib import Path

import pytest

from tests.lab.fakes import SCREEN_RULES, Fakes
from tests.lab.model import ScriptedModel
from tests.watching.browser import Browser

_PLAN = """
name = "ship"
[defaults]
env.TOLD = "{folder}/told"
[[task]]
id = "colour"
agent = "worker"
prompt = '''
RUN orca-fleet worker escalate "The <i>key</i> is old"
RUN orca-fleet worker done --summary "$(orca-fleet worker ask 'Which colour?')"
'''
[[task]]
id = "release"
command = "true"
gate = "Ship it?"
[[task]]
id = "announce"
command = "true"
gate = "Tell the world?"
"""


@pytest.fixture
def model():
    with contextlib.closing(ScriptedModel()) as model:
        yield model


@pytest.fixture
def browser(lab, tmp_path):
    """After `lab`, so that it has gone by the time that the lab looks for processes left over."""
    with contextlib.closing(Browser(tmp_path)) as browser:
        yield browser


@pytest.fixture
def fakes(lab):
    fakes = Fakes(lab)
    with fakes.fleet:
        yield fakes


@pytest.fixture
def dispatch(lab, fakes):
    """Starts the plan `ship`: two gates, and a worker that escalates and then asks for its summary."""
    lab.repository()
    worker = json.dumps([sys.executable, "-IS", str(Path(__file__).parent.parent / "plans/worker.py")])
    (lab.home / "agents.toml").write_text(f"[worker]\ncommand = {worker}\nready = 'cursor'\n{SCREEN_RULES}")
    (lab.laptop / "ship.toml").write_text(_PLAN.format(folder=lab.laptop))
    return lambda: lab.cli("dispatch", lab.laptop / "ship.toml")
