import contextlib

import pytest

from orca_fleet import Fleet
from tests.agents.conftest import fakes, model  # noqa: F401
from tests.lab.agents import equip_laptop


@pytest.fixture
def start(lab, model):  # noqa: F811
    """Gives `local` these real agents, starts the controller, and returns a client."""
    with contextlib.ExitStack() as stack:

        def start(*names, profile=""):
            equip_laptop(lab, model, *names)
            with (lab.laptop / ".profile").open("a") as file:
                file.write(profile)
            lab.cli("controller", "start")
            return stack.enter_context(Fleet(lab.home))

        yield start
