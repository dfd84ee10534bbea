"""A job has what the user's own login would have."""

import asyncio
import json
import os
import sys

import psutil
import pytest

from orca_relay.jobs.environment import LoginEnvironment
from tests.lab.lab import PROGRAM
from tests.lab.waiting import eventually


def test_a_command_is_found_on_a_path_that_only_interactive_shells_set(lab):
    big = lab.sshd()
    tools = big.home / "tools"
    tools.mkdir()
    (big.home / ".bashrc").write_text(
        "echo noise\ncase $- in *i*) ;; *) return;; esac\nPATH=$HOME/tools:$PATH\n"
    )
    lab.add("big")
    lab.error("run", "--", "late", status=2)
    (big.home / "later").mkdir()
    (big.home / "later/late").write_text('#!/bin/sh\necho "found in $PWD"\n')
    (big.home / "later/late").chmod(0o755)
    with (big.home / ".bashrc").open("a") as rc:
        rc.write("PATH=$HOME/later:$PATH\n")

    assert lab.cli("run", "--wait", "--", "late").out == f"found in {big.home}\n"


def test_the_login_environment_is_read_again_on_demand(lab):
    show = ("--wait", "--", "sh", "-c", "echo $EDITOR")
    (lab.laptop / ".profile").write_text("export EDITOR=ed\n")
    assert lab.cli("run", *show).out == "ed\n"
    (lab.laptop / ".profile").write_text("export EDITOR=vi\n")

    assert lab.cli("run", *show).out == "ed\n"
    assert lab.cli("run", "--refresh-env", *show).out == "vi\n"


@pytest.mark.parametrize("ending", ["sleep 1000", "read answer; exit"], ids=["waits", "exits"])
def test_start_up_files_that_never_finish_give_a_warning_and_the_job_still_runs(lab, ending):
    (lab.laptop / ".profile").write_text(f"export EARLY=yes\ncase $- in *i*) {ending};; esac\n")

    done = lab.cli("run", "--wait", "--", "sh", "-c", "echo $EARLY")

    assert done.out == "yes\n" and "did not finish its start-up files" in done.err


@pytest.mark.parametrize(
    ("shell", "start", "expected"),
    [
        ("bash", "exec tmux", "above"),
        ("bash", '[ -z "$TMUX" ] && exec tmux new -A -s main', "below"),
        ("dash", "case $TERM in screen*|tmux*) ;; *) tmux attach || tmux; exit;; esac", "below"),
        ("dash", "exec bash", "above"),
    ],
)
def test_start_up_files_that_run_another_program_keep_their_path(
    tmp_path, monkeypatch, shell, start, expected
):
    (tmp_path / "tmux").write_text("#!/bin/sh\nexit 1\n")  # as it does with no terminal
    (tmp_path / "tmux").chmod(0o755)
    steps = ["PATH=$HOME:$PATH", "case $- in *i*) ;; *) return;; esac", "PATH=above:$PATH", start]
    (tmp_path / ".profile").write_text("\n".join([*steps, "PATH=below:$PATH\n"]))
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path), "SHELL": f"/bin/{shell}", "PATH": os.defpath})
    monkeypatch.setattr(os, "umask", lambda _: 0o022)
    login = LoginEnvironment(tmp_path)

    env = asyncio.run(login.get())

    assert (env["PATH"].partition(":")[0], login.warning) == (expected, "")
    assert not env.keys() & {"TMUX", "STY", "ZELLIJ", "TERM", "BASH_FUNC_exec%%"}


def test_the_shell_that_happened_to_start_the_controller_leaks_nothing_into_jobs(lab):
    lab.cli("controller", "start", env={"API_KEY": "secret", "CLAUDECODE": "1", "PYTHONPATH": "/nowhere"})

    names = {line.partition("=")[0] for line in lab.cli("run", "--wait", "--", "env").out.splitlines()}

    assert "HOME" in names and not names & {"API_KEY", "CLAUDECODE", "PYTHONPATH"}


_HOSTILE_SHELL = """
import os, resource, signal, sys
os.umask(0o177)
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
signal.signal(signal.SIGHUP, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGUSR1])
os.set_inheritable(os.open("held", os.O_CREAT, 0o600), True)
os.execv(sys.argv[1], sys.argv[1:])
"""


def _hears_signals(process):
    """None is blocked, and SIGHUP, SIGINT and SIGQUIT are not ignored. Starting a program blocks all."""
    with open(f"/proc/{process.pid}/status") as file:
        status = dict(line.rstrip("\n").partition(":\t")[::2] for line in file)
    return not int(status["SigBlk"], 16) and not int(status["SigIgn"], 16) & 0b111


def test_daemons_take_no_setting_from_the_shell_that_happened_to_start_them(lab):
    lab.repository()
    (scratch := lab.folder / "scratch").mkdir()
    (lab.laptop / ".profile").write_text("umask 027\n")
    env = {
        "SHELL": "/bin/sh",
        "TMPDIR": str(scratch),
        "PATH": f"{scratch}:{lab.env['PATH']}",
        "LD_LIBRARY_PATH": str(scratch),
        "TZ": "Asia/Tokyo",
        "GIT_CONFIG_PARAMETERS": "not a setting",
        "https_proxy": "http://127.0.0.1:1",
    }
    first = lab.background(
        argv=[sys.executable, "-c", _HOSTILE_SHELL, PROGRAM, "controller", "start"], env=env
    )
    assert first.communicate()[1] == b"" and first.returncode == 0
    lab.contact("local", "connected")
    scratch.rmdir()
    (lab.cwd / "held").unlink()

    script = "head -c 2000000 /dev/zero >big; umask; ulimit -f; echo $TMPDIR$TZ$LD_LIBRARY_PATH; echo $PATH"
    (plan := lab.laptop / "plan.toml").write_text(
        f"[[task]]\nid = 'a'\nattempts = 1\ncommand = {json.dumps(['sh', '-c', script])}\n"
    )
    (task,) = lab.json("dispatch", plan, "--wait")["tasks"]

    assert task["summary"].split("\n")[:3] == ["0027", "unlimited", ""] and "scratch" not in task["summary"]
    controller, relay = psutil.Process(lab.controller_pid()), psutil.Process(lab.relay_pid())
    assert controller.environ()["https_proxy"] == env["https_proxy"]
    for process in (controller, relay, relay.parent()):
        eventually(lambda: _hears_signals(process), process.cmdline)  # noqa: B023
        assert process.cwd() == "/" and not any("held" in each.path for each in process.open_files())


def test_a_login_s_tmpdir_is_left_out_once_it_has_gone(lab):
    (scratch := lab.folder / "scratch").mkdir()
    (lab.laptop / ".profile").write_text(f"export TMPDIR={scratch}\n")
    assert lab.cli("run", "--wait", "--", "mktemp", "-u").out.startswith(f"{scratch}/")

    scratch.rmdir()

    assert lab.cli("run", "--wait", "--", "sh", "-c", "echo ${TMPDIR-none}").out == "none\n"


def test_every_host_has_a_working_orca_fleet_for_its_jobs(lab, big):
    for name, host in (("local", None), ("big", big)):
        program = lab.relay_paths(host).bin / "orca-fleet"
        run = ("run", "--host", name, "--env", "PYTHONHOME=/nowhere", "--wait", "--", program)

        assert "Usage: orca-fleet hosts" in lab.cli(*run, "hosts", "--help").out
        assert '"not_allowed"' in lab.cli(*run, "ps", "--json", status=1).out  # the client has loaded
