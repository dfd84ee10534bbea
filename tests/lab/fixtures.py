"""The fixtures that any test may ask for, beyond the lab itself."""

import contextlib
import json
import os
import sys
from pathlib import Path

import pytest

from orca_fleet import Fleet
from tests.lab.agents import equip_laptop
from tests.lab.browser import Browser
from tests.lab.desk import Desk
from tests.lab.fakes import SCREEN_RULES, Fakes
from tests.lab.gitea import Gitea
from tests.lab.github import GitHub
from tests.lab.internet import Internet
from tests.lab.model import ScriptedModel
from tests.lab.planner import Planner
from tests.lab.postgres import Postgres
from tests.lab.sessions import ROW
from tests.lab.webhook import Webhook


@pytest.fixture
def model():
    with contextlib.closing(ScriptedModel()) as model:
        yield model


@pytest.fixture
def fakes(lab):
    fakes = Fakes(lab)
    with fakes.fleet:
        yield fakes


@pytest.fixture
def desk(lab, monkeypatch):
    for name in os.environ.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in lab.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(lab.cwd)
    notices = []
    with Fleet(lab.home, on_notice=notices.append) as fleet:
        yield Desk(lab, fleet, notices)


@pytest.fixture
def planner(lab, desk):
    lab.repository()
    return Planner(lab, desk.fleet)


@pytest.fixture
def webhook():
    with contextlib.closing(Webhook()) as webhook:
        yield webhook


@pytest.fixture
def internet():
    with contextlib.closing(Internet()) as internet:
        yield internet


@pytest.fixture
def gitea(lab):
    with contextlib.closing(Gitea(lab)) as gitea:
        yield gitea


@pytest.fixture
def github(lab):
    with contextlib.closing(GitHub(lab)) as github:
        yield github


@pytest.fixture(scope="session")
def cluster():
    with contextlib.closing(Postgres()) as cluster:
        yield cluster


@pytest.fixture
def postgres(cluster):
    """Name it after `lab`, which takes any process that is left at its end for its own."""
    cluster.start()
    yield cluster
    cluster.stop()


@pytest.fixture
def start_agents(lab, model):
    """Gives `local` these real agents, starts the controller, and returns a client."""
    with contextlib.ExitStack() as stack:

        def start_agents(*names, profile=""):
            equip_laptop(lab, model, *names)
            with (lab.laptop / ".profile").open("a") as file:
                file.write(profile)
            lab.cli("controller", "start")
            return stack.enter_context(Fleet(lab.home))

        yield start_agents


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
def browser(lab, tmp_path):
    """After `lab`, so that it has gone by the time that the lab looks for processes left over."""
    with contextlib.closing(Browser(tmp_path)) as browser:
        yield browser


@pytest.fixture
def dispatch_ship(lab, fakes):
    """Starts the plan `ship`: two gates, and a worker that escalates and then asks for its summary."""
    lab.repository()
    worker = json.dumps([sys.executable, "-IS", str(Path(__file__).with_name("fake_worker.py"))])
    (lab.home / "agents.toml").write_text(f"[worker]\ncommand = {worker}\nready = 'cursor'\n{SCREEN_RULES}")
    (lab.laptop / "ship.toml").write_text(_PLAN.format(folder=lab.laptop))
    return lambda: lab.cli("dispatch", lab.laptop / "ship.toml")


@pytest.fixture
def run_session(lab, fakes):
    def run_session(name, quirk="", row=ROW, agent="acp", **options):
        (lab.home / "agents.toml").write_text(f"[{agent}]\n{row}")
        (lab.cwd / name).mkdir()
        given = {"cwd": lab.cwd / name, "env": {"FAKE": quirk}, "prefer": "structured"}
        return fakes.fleet.run(agent=agent, name=name, **given, **options)

    return run_session


@pytest.fixture
def library(lab, desk):
    """The checkout's submodule, whose remote is out of reach."""
    origin = lab.laptop / "origin"
    lab.git("init", "--quiet", origin)
    desk.write({"code": "old\n"}, origin)
    lab.git("add", "--all", cwd=origin)
    lab.git("commit", "--quiet", "--message", "Library", cwd=origin)
    lab.repository({"README": "hello\n", ".gitignore": "told\n"})
    lab.git("-c", "protocol.file.allow=always", "submodule", "add", "--quiet", origin, "lib")
    lab.commit({})
    origin.rename(origin.with_name("gone"))
    return lab.cwd / "lib"
