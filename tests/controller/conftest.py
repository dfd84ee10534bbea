import contextlib

import pytest

from tests.lab.postgres import Postgres
from tests.plans.conftest import desk, planner  # noqa: F401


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
