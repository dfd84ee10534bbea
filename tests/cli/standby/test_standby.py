"""A quick command behaves the same in a fork of the standby as in a process of its own."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import orca_fleet
from orca_machine.daemon import lifecycle
from orca_machine.daemon.paths import controller_paths
from tests.lab.lab import PROGRAM
from tests.lab.waiting import DEADLINE, eventually, is_running

OFF = {"ORCA_FLEET_STANDBY": "off"}


def start(lab, env=None):
    runtime = controller_paths(lab.home).runtime
    before = set(runtime.glob("standby-*.sock"))
    lab.cli("ps", env=env)
    (path,) = eventually(lambda: set(runtime.glob("standby-*.sock")) - before, "a standby")
    return psutil.Process(lifecycle.lock_owner(path.with_suffix(".lock")))


@pytest.fixture
def standby(lab):
    lab.run("sleeper", "echo asleep; exec cat")
    lab.shortcuts = False
    lab.env.pop("ORCA_FLEET_STANDBY", None)
    return start(lab)


def fork_of(standby):
    """One that has begun its command: it is connected to the controller, and so has gRPC's threads."""
    return eventually(lambda: [each for each in standby.children() if each.num_threads() > 2], "a fork")[0]


def shell(lab, script, env=None):
    argv = ["bash", "-c", script.replace("orca-fleet", shlex.quote(PROGRAM))]
    done = subprocess.run(
        argv, env=lab.env | (env or {}), cwd=lab.cwd, capture_output=True, input=b"", timeout=DEADLINE
    )
    return done.returncode, done.stdout, done.stderr


def test_it_has_the_commands_arguments_environment_folder_and_descriptors(lab, standby):
    (lab.cwd / "else where").mkdir()
    scripts = {
        "cd else*; A=$'\\xff b' orca-fleet run --wait --env A -- sh -c 'pwd; echo $A $0; exit 7' $'\\xfe'": 7,
        "orca-fleet run --wait --env-file <(echo A=piped) -- printenv A": 0,
        "echo A=typed | orca-fleet run --wait --env-file /dev/stdin -- printenv A": 0,
        "TZ=Asia/Tokyo orca-fleet show sleeper | grep -i started": 0,
        "orca-fleet --json show nothing": 2,
        "orca-fleet ps --no-such-flag": 2,
        "orca-fleet logs sleeper >&-": None,
        "set -o pipefail; orca-fleet run --wait -- seq 1000000 | head -1": 141,
    }
    for script, status in scripts.items():
        assert (served := shell(lab, script)) == shell(lab, script, OFF), script
        assert status in (None, served[0]), served

    listed = shell(lab, "orca-fleet logs sleeper", {"PYTHONPROFILEIMPORTTIME": "1"} | OFF)[2]
    assert b"grpc" in listed
    start(lab, {"PYTHONPROFILEIMPORTTIME": "1"})
    _, out, listed = shell(lab, "orca-fleet logs sleeper", {"PYTHONPROFILEIMPORTTIME": "1"})
    assert b"asleep" in out and b"grpc" not in listed and b"typer" not in listed


def test_a_terminal_and_its_signals_reach_the_fork(lab, standby):
    lab.run("sizer", "trap 'stty size' WINCH; echo ready; while :; do read line && echo got $line; done")
    terminal = lab.terminal("attach", "sizer")
    terminal.sees("ready")
    fork_of(standby)
    terminal.type("keys\r")
    terminal.sees("got keys")
    terminal.resize(100, 31)
    terminal.sees("31 100")
    terminal.process.terminate()
    assert terminal.finish() == 0 and terminal.settings_kept

    terminal = lab.terminal("run", "--wait", "--", "sh", "-c", "echo begun; exec sleep 600")
    terminal.sees("begun")
    fork_of(standby)
    terminal.type("\x03")
    assert terminal.finish() == 130


def test_the_fork_is_suspended_and_ends_with_its_front(lab, standby):
    for number in (signal.SIGTERM, signal.SIGKILL):
        argv = [PROGRAM, "wait", "sleeper"]
        with subprocess.Popen(argv, stdin=subprocess.DEVNULL, env=lab.env, process_group=0) as front:
            fork = fork_of(standby)
            front.send_signal(signal.SIGTSTP)
            for pid in (fork.pid, front.pid):
                eventually(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)  # noqa: B023
            front.send_signal(signal.SIGCONT)
            eventually(lambda: fork.status() != psutil.STATUS_STOPPED)  # noqa: B023
            front.send_signal(number)
            assert front.wait() == -number
        eventually(lambda: not is_running(fork.pid), "the fork's end")  # noqa: B023


def test_a_command_runs_once_past_a_stopped_standby_and_the_standby_ends_with_the_controller(lab, standby):
    standby.suspend()
    lab.cli("run", "--wait", "--", "sh", "-c", "echo once >>count")
    standby.resume()
    lab.cli("ps")
    eventually(lambda: not standby.children(), "the late fork's end")
    assert (lab.cwd / "count").read_text() == "once\n"

    lab.cli("controller", "stop")
    eventually(lambda: not is_running(standby.pid), "the standby's end")


def test_a_standby_never_runs_code_that_has_been_replaced(lab, standby):
    copy = shutil.copytree(Path(orca_fleet.__file__).parent, lab.folder / "installed/orca_fleet")
    env = {"PYTHONPATH": os.pathsep.join([str(copy.parent), *sys.path[1:]])}
    old = start(lab, env)
    assert "VERDICT" in lab.cli("ps", env=env).out

    render = copy / "render/job_table.py"
    render.write_text(render.read_text().replace('"VERDICT"', '"UPGRADED"'))

    assert "UPGRADED" in lab.cli("ps", env=env).out
    eventually(lambda: not is_running(old.pid), "the old standby's end")
    assert is_running(standby.pid)
