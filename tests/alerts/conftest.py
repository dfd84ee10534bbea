import contextlib

import pytest

from tests.lab.webhook import Webhook
from tests.plans.conftest import desk, planner  # noqa: F401


@pytest.fixture
def webhook():
    with contextlib.closing(Webhook()) as webhook:
        yield webhook
