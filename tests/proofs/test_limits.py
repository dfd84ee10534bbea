"""Past a limit, a refusal comes in bounded time and memory, names the limit, and costs nothing else."""

import os
import socket
import subprocess

import grpc
import pytest

from orca_fleet import Fleet, FleetError
from orca_machine.daemon.paths import controller_paths
from orca_proto import rpc
from orca_relay.jobs import space
from tests.lab.lab import PROGRAM
from tests.lab.waiting import DEADLINE

# Of data, and in seconds of the command's own CPU. The kernel ends one that takes more.
CAPS = ["prlimit", f"--data={1 << 30}", "--cpu=20"]
DEEP = "a = " + "[" * 100_000


def refusal(lab, *arguments, cwd=None):
    """Its standard input never ends."""
    with subprocess.Popen(["yes", "A=b"], stdout=subprocess.PIPE) as endless:
        argv, folder = [*CAPS, PROGRAM, *arguments], cwd or lab.cwd
        done = subprocess.run(
            argv, stdin=endless.stdout, env=lab.env, cwd=folder, capture_output=True, text=True
        )
        endless.kill()
    assert done.returncode == 2, (arguments, done.stderr[-2000:])
    return done.stderr


def test_what_a_user_can_type_or_write(lab):
    lab.run("cat", "exec cat")
    task = '[[task]]\nid = "t{}"\nprompt_file = "large"\n'
    files = {
        "many.toml": "".join(map(task.format, range(20_001))),
        "swelling.toml": '[defaults]\nagent = "claude"\n' + "".join(map(task.format, range(20_000))),
        "large": "x" * 1_000_000,
        "deep.toml": DEEP,
    }
    for name, text in files.items():
        (lab.cwd / name).write_text(text)
    cases = {
        ("run", "--agent", "claude", "--prompt-file", "-"): "larger than 1 MiB",
        ("run", "--env-file", "/dev/zero", "--", "true"): "larger than 1 MiB",
        ("run", "--name", "g", "--count", "2000000000", "--", "true"): "200",
        ("dispatch", "/dev/stdin"): "larger than 8 MiB",
        ("dispatch", "many.toml"): "20,000",
        ("dispatch", "swelling.toml"): "larger than 8 MiB",
        ("dispatch", "deep.toml"): "deep.toml",
    }
    for arguments, words in cases.items():
        assert words in refusal(lab, *arguments).replace("20000", "20,000")
    lab.repository({"orca-fleet.toml": DEEP})
    assert "orca-fleet.toml" in refusal(lab, "run", "--", "true")
    (lab.home / "agents.toml").write_text(DEEP)
    assert "agents.toml" in refusal(lab, "agents")

    with Fleet(lab.home) as fleet:
        for call, words in (
            (lambda: fleet.send("cat", b"x" * (2 << 20)), "1 MiB"),
            (lambda: fleet.send("cat", b"x" * (64 << 20)), "MiB"),
            (lambda: fleet.run(["echo", "x" * (128 << 10)], cwd="~"), "128 KiB"),
        ):
            with pytest.raises(FleetError, match=words) as raised:
                call()
            assert raised.value.code == "bad_input"
        assert [(job.name, job.verdict) for job in fleet.jobs()] == [("cat", "live")] and not fleet.tasks()


def test_a_frame_that_is_too_large_ends_only_its_own_call(lab):
    lab.run("cat", "exec cat")
    daemons = lab.controller_pid(), lab.relay_pid()

    with socket.socket(socket.AF_UNIX) as lane:
        lane.settimeout(DEADLINE)
        lane.connect(str(lab.relay_paths().attach_socket))
        lane.sendall((1 << 31).to_bytes(4))
        while lane.recv(4096):
            pass
    with grpc.insecure_channel(f"unix:{controller_paths(lab.home).socket}") as channel:
        call = channel.unary_unary("/orca.v1.Controller/SendInput")
        with pytest.raises(grpc.RpcError) as raised:
            call(os.urandom(rpc.MESSAGE_BYTES + 1))

    assert raised.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert (lab.controller_pid(), lab.relay_pid()) == daemons and lab.job("cat")["verdict"] == "live"


def test_a_host_refuses_a_job_more_than_its_descriptors_allow(lab):
    lab.host("small", prefix=["prlimit", "--nofile=100"])
    with Fleet(lab.home) as fleet:
        jobs = [fleet.run(["cat"], host="small", cwd="~") for _ in range(25)]
        with pytest.raises(FleetError, match="25 jobs are running") as raised:
            fleet.run(["cat"], host="small", cwd="~")
        fleet.stop(jobs[0].id)

        assert "ulimit" in raised.value.hint and fleet.run(["cat"], host="small", cwd="~").verdict == "live"


def test_a_host_lists_fewer_jobs_than_a_controller_takes():
    space.check_counts(running=0, listed=space.MOST_LISTED - 1)
    with pytest.raises(FleetError, match="50,000 jobs"):
        space.check_counts(running=0, listed=space.MOST_LISTED)
