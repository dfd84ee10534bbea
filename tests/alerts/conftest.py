import contextlib

import pytest

from tests.lab.webhook import Webhook


@pytest.fixture
def webhook():
    with contextlib.closing(Webhook()) as webhook:
        yield webhook
