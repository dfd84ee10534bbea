"""A pytest plug-in that sorts the tests into tiers.

fast        every test that is in no other tier. It fails if it starts a daemon, or a program of a
            system package other than git
slow        a test that uses the `lab` or PostgreSQL, or is marked `slow`
extended    a test marked `extended`. Only `--extended` runs these
"""

import os
import shutil
import sys

import pytest

from tests.lab import system

_SLOW_FIXTURES = {"lab", "cluster"}
_FORBIDDEN_PROGRAMS = {*system.FOR_TESTS, *system.FOR_BENCHMARKS, "ssh-keygen", "orca-fleet"} - {"git"}
_DAEMONS = {"orca_controller", "orca_relay", "orca_relay.remote_controller"}
_HAS_GIT = bool(shutil.which("git"))
# While a fast test runs, the commands that it has been refused.
_refused = None


def cases(values, *, extended):
    """For `parametrize`. The `extended` ones cost the most CPU, and repeat a story that the others tell."""
    return [pytest.param(each, marks=pytest.mark.extended if each in extended else ()) for each in values]


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="only the tests that start no daemon")
    parser.addoption("--extended", action="store_true", help="only the tests that are marked `extended`")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: it takes seconds, or needs a daemon or a system package")
    config.addinivalue_line("markers", "extended: it takes much CPU, or needs another Python or a VM")
    sys.addaudithook(_check_program)


def _tier(item):
    if item.get_closest_marker("extended"):
        return "extended"
    if item.get_closest_marker("slow") or _SLOW_FIXTURES & set(item.fixturenames):
        return "slow"
    return "fast"


def pytest_collection_modifyitems(config, items):
    if config.option.extended:
        wanted = {"extended"}
    elif config.option.fast:
        wanted = {"fast"}
    else:
        wanted = {"fast", "slow"}
    config.hook.pytest_deselected(items=[item for item in items if _tier(item) not in wanted])
    items[:] = [item for item in items if _tier(item) in wanted]


def _check_program(event, arguments):
    if event != "subprocess.Popen" or _refused is None:
        return
    argv = [os.fsdecode(each) for each in arguments[1]]
    program = os.path.basename(argv[0])
    if program == "git" and not _HAS_GIT:
        pytest.skip("git is not installed")
    if program in _FORBIDDEN_PROGRAMS or _DAEMONS & set(argv):
        _refused.append(argv)
        raise PermissionError(f"a fast test may not start {argv}")


@pytest.fixture(autouse=True)
def _guard_fast_tier(request):
    """Fails at the end too, as the code under test may swallow the first error."""
    global _refused  # noqa: PLW0603
    _refused = [] if _tier(request.node) == "fast" else None
    yield
    refused, _refused = _refused, None
    if refused:
        pytest.fail(f"It starts {refused[0]}. Use the `lab` fixture, or mark it with @pytest.mark.slow.")
