import contextlib

import pytest

from tests.lab.model import ScriptedModel


@pytest.fixture
def model():
    with contextlib.closing(ScriptedModel()) as model:
        yield model
