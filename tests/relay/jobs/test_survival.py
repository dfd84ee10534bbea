"""Jobs outlive the relay, and what is said of them stays true when a holder does not."""

import shutil
import signal
import sqlite3

import psutil
import pytest

from orca_machine.daemon import lifecycle
from orca_machine.daemon.paths import controller_paths
from orca_machine.processes import Identity
from orca_proto.errors import FleetError
from orca_proto.v1.model_pb2 import PHASE_RUNNING, JobRecord
from orca_relay.holder.files import JobFiles, Started
from tests.lab.crashes import kill_relay_and_supervisor
from tests.lab.sshd import with_mounts
from tests.lab.waiting import eventually, is_running

UNTIL_TOLD = "until [ -e go ]; do sleep 0.05; done"


def holder_of(job):
    return psutil.Process(job["pid"]).ppid()


def test_an_exit_while_nothing_of_ours_runs_keeps_its_code_and_output(lab):
    job = lab.run("alone", f"echo before; {UNTIL_TOLD}; echo after; exit 23")
    holder = holder_of(job)
    kill_relay_and_supervisor(lab)
    (lab.cwd / "go").touch()
    eventually(lambda: not is_running(holder), "the holder's end")

    assert lab.becomes("alone", "exited")["exit_code"] == 23
    assert lab.cli("logs", "alone").out == "before\nafter\n"


def test_a_stalled_relay_never_stalls_a_job(lab):
    lab.run("flood", f"{UNTIL_TOLD}; head -c 30000000 /dev/zero | tr '\\0' x; touch done")
    relay = lab.relay_pid()
    lab.kill(relay, signal.SIGSTOP)
    (lab.cwd / "go").touch()

    eventually((lab.cwd / "done").exists, "the end of the output")
    assert "local" in lab.becomes("flood", "unverifiable")["host"]
    lab.kill(relay, signal.SIGCONT)
    lab.cli("wait", "flood")
    assert lab.cli("logs", "flood", "--raw").stdout == b"x" * 30_000_000


def test_an_adopted_job_takes_input_keeps_its_screen_and_is_asked_nothing_twice(lab):
    lab.run("tui", r"stty raw -echo; printf '\033[?1049h\033[5;5Hmiddle\033[6n'; cat > typed")
    typed = lab.cwd / "typed"
    eventually(lambda: typed.exists() and typed.read_bytes() == b"\x1b[5;11R", "the answer to its query")
    lab.kill(lab.relay_pid())
    lab.becomes("tui", "live")

    screen = eventually(lambda: (found := lab.json("screen", "tui", status=None)).get("lines") and found)
    lab.cli("send", "tui", "more")

    assert screen["alternate"] and screen["lines"][4] == "    middle"
    eventually(lambda: typed.read_bytes().endswith(b"more"), "the keys")
    assert typed.read_bytes() == b"\x1b[5;11Rmore"


def test_a_job_whose_holder_is_killed_is_live_with_a_gap_and_can_be_stopped(lab):
    job = lab.run(
        "orphan", "trap '' HUP; echo kept; (setsid sleep 1000 & echo $! > child); while :; do sleep 0.1; done"
    )
    eventually(lambda: (lab.cwd / "child").exists() and (lab.cwd / "child").read_text())
    lab.prints("orphan", "kept")
    lab.kill(holder_of(job))

    found = eventually(lambda: "holder is gone" in (found := lab.job("orphan"))["evidence"] and found)
    logs = lab.cli("logs", "orphan")
    assert found["verdict"] == "live" and logs.out == "kept\n" and "gap" in logs.err
    assert "takes no input" in lab.error("send", "orphan", "x", status=1)["message"]

    (stopped,) = lab.json("stop", "orphan")["jobs"]
    assert (stopped["verdict"], stopped["exit_code"], stopped["signal"]) == ("exited", None, None)
    assert not is_running(int((lab.cwd / "child").read_text()))


def test_an_exit_under_a_stopped_holder_is_noticed_and_gets_its_code_later(lab):
    job = lab.run("frozen", f"{UNTIL_TOLD}; exit 9")
    holder = holder_of(job)
    lab.kill(holder, signal.SIGSTOP)
    (lab.cwd / "go").touch()

    assert "zombie" in lab.becomes("frozen", "exited")["evidence"]
    lab.kill(holder, signal.SIGCONT)
    eventually(lambda: lab.job("frozen")["exit_code"] == 9, "the code")


def test_stop_works_while_the_holder_is_stopped(lab):
    job = lab.run("frozen", "sleep 1000")
    lab.kill(holder_of(job), signal.SIGSTOP)

    assert lab.json("stop", "frozen", "--grace", "0.2")["jobs"][0]["verdict"] == "exited"
    assert not is_running(job["pid"])


def test_jobs_start_after_the_zygote_is_killed(lab):
    job = lab.run("first", "sleep 1000")
    lab.kill(psutil.Process(holder_of(job)).ppid())

    assert lab.cli("run", "--wait", "--", "echo", "second").out == "second\n"
    assert lab.job("first")["verdict"] == "live"


def test_records_from_another_boot_are_exited_and_from_another_namespace_prove_nothing(lab):
    jobs = {name: lab.run(name, "sleep 1000") for name in ("rebooted", "elsewhere", "damaged")}
    kill_relay_and_supervisor(lab)
    for name, job in jobs.items():
        lab.kill(holder_of(job))
        files = JobFiles(str(lab.relay_paths().jobs / job["id"]))
        start = files.read_start()
        change = {"boot": "an earlier one"} if name == "rebooted" else {"namespace": "pid:[1]"}
        files.write_start(Started(*(Identity._replace(each, **change) for each in start[:2]), start.at))
    (lab.relay_paths().jobs / jobs["damaged"]["id"] / "record").write_bytes(b"\xff" * 100)

    lab.contact("local", "connected")

    verdicts = {job["name"]: (job["verdict"], job["evidence"]) for job in lab.json("ps")["jobs"]}
    assert verdicts["rebooted"][0] == "exited" and "restarted" in verdicts["rebooted"][1]
    assert verdicts["elsewhere"][0] == "unverifiable" and "namespace" in verdicts["elsewhere"][1]
    assert verdicts["damaged"][0] == "unverifiable" and "damaged" in verdicts["damaged"][1]
    for verb in ("rm", "stop"):
        assert "rm --force elsewhere" in lab.error(verb, "elsewhere", status=1)["hint"]
    lab.run("running", "sleep 1000")
    assert lab.error("rm", "running", "--force", status=1)["code"] == "job_running"
    lab.cli("rm", "damaged", "elsewhere", "--force")
    assert {job["name"] for job in lab.json("ps")["jobs"]} == {"rebooted", "running"}


def test_an_emptied_tmp_leaves_one_of_each_daemon_and_jobs_that_take_input(lab, monkeypatch):
    job = lab.run("reader", "cat")
    relay = lab.relay_pid()
    old = [lab.controller_pid(), relay, psutil.Process(relay).ppid()]

    for paths in (controller_paths(lab.home), lab.relay_paths()):
        shutil.rmtree(paths.runtime)

    eventually(lambda: not any(map(is_running, old)), "the end of daemons that nobody can find")
    assert lab.relay_pid() and not lab.controller_pid()
    eventually(lambda: not lab.cli("send", "reader", "heard", "--enter", status=None).returncode)
    lab.prints("reader", "heard\nheard")
    assert lab.job("reader")["pid"] == job["pid"] and len(lab.running("serve")) == 1
    monkeypatch.setattr(lifecycle, "STOP_SECONDS", 0)
    with pytest.raises(FleetError, match="another /tmp"):  # as a relay that sees none of those locks would
        lifecycle.claim(lab.relay_paths().state / "relay.lock")


def test_a_relay_opens_a_database_from_a_later_version(lab):
    job = lab.run("kept", "sleep 1000")
    kill_relay_and_supervisor(lab)
    with sqlite3.connect(lab.relay_paths().database) as database:
        assert (
            JobRecord.FromString(database.execute("SELECT record FROM jobs").fetchone()[0]).phase
            == PHASE_RUNNING
        )
        database.executescript(
            "ALTER TABLE jobs ADD COLUMN later TEXT; ALTER TABLE requests ADD COLUMN later TEXT;"
        )
        database.execute("PRAGMA user_version = 99")

    assert lab.becomes("kept", "live")["pid"] == job["pid"]
    assert lab.cli("run", "--wait", "--", "echo", "new").out == "new\n"


def test_one_job_killed_for_its_memory_says_so_and_leaves_the_others_alone(lab):
    """The host's /proc/vmstat is a plain file, and the test does what the out-of-memory killer does."""
    (counts := lab.folder / "vmstat").write_text("pgfault 5\noom_kill 3\nswap_ra 0\n")
    big = lab.host(prefix=with_mounts(("--bind", counts, "/proc/vmstat")))
    jobs = {name: lab.run(name, "exec sleep 1000") for name in ("by-hand", "victim", "neighbour")}
    relay = lab.relay_pid(big)
    lab.kill(jobs["by-hand"]["pid"])
    assert lab.becomes("by-hand", "exited")["evidence"] == "it was ended by SIGKILL"

    counts.write_text("pgfault 5\noom_kill 4\nswap_ra 0\n")
    lab.kill(jobs["victim"]["pid"])

    victim = lab.becomes("victim", "exited")
    assert "for memory" in victim["evidence"] and victim["signal"] == signal.SIGKILL
    assert victim["ended_by"] == "memory"
    assert lab.job("neighbour")["verdict"] == "live" and lab.relay_pid(big) == relay
    assert "memory" not in lab.json("stop", "neighbour", "--grace", "0")["jobs"][0]["evidence"]
