"""The supervisor of a controller on a server."""

import pytest

from orca_machine.daemon.controller_location import ControllerLocation
from orca_relay.remote_controller.__main__ import ControllerSupervisor


@pytest.mark.slow
def test_a_controller_that_cannot_start_is_restarted_and_its_reason_stays_last(tmp_path, capfd):
    supervisor = ControllerSupervisor(ControllerLocation(tmp_path))
    runs = [["sh", "-c", "echo the database is down >&2; exit 1"], ["true"]]
    supervisor.daemon_command = lambda: runs.pop(0)

    supervisor._supervise()

    assert not runs
    assert capfd.readouterr().err == "the database is down\n"
