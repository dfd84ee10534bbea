"""The product's main job, from end to end."""

import json
import signal
from pathlib import Path

from tests.lab.sshd import with_mounts
from tests.lab.waiting import eventually, is_running

CHECKOUT = Path(__file__).parents[1]
COUNTER = "test:\n\t@i=0; while [ ! -e stop ]; do i=$$((i+1)); echo line $$i; sleep 0.02; done\n"


def test_a_command_runs_on_local_straight_after_installing(lab):
    lab.shortcuts = False
    lab.env.pop("ORCA_FLEET_STANDBY", None)
    done = lab.cli("run", "--wait", "--", "sh", "-c", "pwd; exit 7", status=7)

    assert (done.out, done.err) == (f"{lab.cwd}\n", "")


def test_a_job_outlives_the_link_the_controller_and_the_relay(lab):
    lab.shortcuts = False
    lab.env.pop("ORCA_FLEET_STANDBY", None)
    hidden = [("-t", "tmpfs", "none", folder) for folder in (CHECKOUT, lab.laptop)]
    big = lab.host("big", prefix=with_mounts(*hidden))
    assert not list(big.inside(CHECKOUT).iterdir()) and not list(big.inside(lab.laptop).iterdir())
    lab.repository({"Makefile": COUNTER})

    job = lab.json("run", "--host", "big", "--name", "build", "--", "make", "test")["jobs"][0]
    terminal = lab.terminal("attach", "build")
    terminal.sees("line")
    terminal.type("\x1c")
    assert terminal.finish() == 0
    assert (job["verdict"], job["worktree"]["branch"]) == ("live", "orca/build")

    big.link.cut()
    relay = lab.relay_pid(big)
    lab.kill(lab.controller_pid(), signal.SIGKILL)
    lab.kill(relay, signal.SIGKILL)
    (away,) = lab.json("ps")["jobs"]
    listed = lab.cli("ps").out
    assert (away["verdict"], away["pid"], away["exit_code"]) == ("unverifiable", job["pid"], None)
    assert "big is unreachable" in away["evidence"] and away["observed_at"]
    assert "unverifiable" in listed and "last seen" in listed and "unreachable" in listed
    eventually(lambda: lab.relay_pid(big) not in (None, relay), "the supervisor's restart of the relay")

    big.link.restore()
    assert lab.becomes("build", "live")["pid"] == job["pid"] and is_running(job["pid"])

    Path(job["worktree"]["path"], "stop").touch()
    lab.cli("wait", "build")
    lines = lab.cli("logs", "build").out.splitlines()
    assert len(lines) > 10 and lines == [f"line {number}" for number in range(1, len(lines) + 1)]
    events = [json.loads(line) for line in lab.cli("events", "--json").out.splitlines()]
    verdicts = [event["type"] for event in events if event["job"] == "build"]
    assert verdicts[0] == "job.started" and verdicts[-2:] == ["job.live", "job.exited"]
    assert verdicts.count("job.exited") == 1
