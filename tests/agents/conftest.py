import contextlib

import pytest

from tests.lab.fakes import Fakes
from tests.lab.model import ScriptedModel


@pytest.fixture
def model():
    with contextlib.closing(ScriptedModel()) as model:
        yield model


@pytest.fixture
def fakes(lab):
    fakes = Fakes(lab)
    with fakes.fleet:
        yield fakes
