"""Replacing a relay under its jobs, and taking one away."""

import os
import re
import shutil
import sys
from pathlib import Path

import psutil
import pytest

import orca_proto
import orca_relay
from orca_fleet import Fleet, FleetError
from orca_machine.daemon import lifecycle
from orca_machine.daemon.paths import DaemonPaths, runtime_folder
from orca_proto import VERSION
from tests.lab.sshd import with_mounts
from tests.lab.waiting import eventually, is_running

COUNT = "i=0; until [ -e stop ]; do i=$((i+1)); echo $i; sleep 0.05; done; echo $i > last$ORCA_FLEET_JOB"
# Makes a build's relay fail at the step that the file ~/fault names.
FAULTS = """
import pathlib, sys, time
_fault = pathlib.Path.home() / "fault"
def _ordered():
    try:
        return _fault.read_text()
    except FileNotFoundError:
        return ""
def _meet(step):
    while (order := _ordered()) == f"wait at {step}":
        _fault.with_name("waiting").touch()
        time.sleep(0.02)
    if order == f"fail at {step}":
        os.write(2, b"it is broken\\n")
        os._exit(1)
_meet("import")
_begin = begin
def begin(*arguments):
    _meet("start")
    _begin(*arguments)
"""


def build(lab, version):
    """The environment in which a controller is of another version."""
    folder = lab.folder / f"build-{version}"
    for package in (orca_proto, orca_relay):
        shutil.copytree(Path(package.__file__).parent, folder / package.__name__)
    marked = folder / "orca_proto/__init__.py"
    marked.write_text(marked.read_text().replace(f'"{VERSION}"', f'"{version}"'))
    with (folder / "orca_relay/admin/maintenance.py").open("a") as module:
        module.write(FAULTS)
    return {"PYTHONPATH": str(folder)}


def daemons(lab, host):
    relay = psutil.Process(lab.relay_pid(host))
    return {
        relay.pid,
        relay.ppid(),
        *(child.pid for child in relay.children() if "orca_relay.holder" in child.cmdline()),
    }


def installed(host):
    return [sorted(os.listdir(host.root / part)) for part in ("bundles", "layers")], os.readlink(
        host.root / "current"
    )


@pytest.mark.extended
def test_an_upgrade_under_ten_jobs_and_a_person_keeps_every_pid_and_byte(lab):
    old = build(lab, "0.0.9")
    big = lab.sshd()
    lab.add("big", env=old)
    lab.cli("controller", "stop")
    with Fleet(lab.home) as fleet:
        lab.contact("big", "connected")
        jobs = [fleet.run(["sh", "-c", COUNT], host="big", cwd="~") for _ in range(9)]
        typed = fleet.run(["tee", "typed"], host="big", cwd="~")
        pids = {job.id: ("live", job.pid) for job in (*jobs, typed)}
        terminal = lab.terminal("attach", typed.id)
        terminal.type("before\r")
        terminal.sees("before\nbefore")
        before, dials = daemons(lab, big), big.link.dials
        assert "0.0.9 is older" in lab.cli("hosts", "doctor", "big").out

        upgraded = lab.json("hosts", "upgrade")["hosts"]

        assert [(host["name"], host["relay"]["version"]) for host in upgraded] == [
            ("local", VERSION),
            ("big", VERSION),
        ]
        assert {job.id: (job.verdict, job.pid) for job in fleet.jobs()} == pids
        assert len(before) == 3 and not any(map(is_running, before)) and big.link.dials == dials + 1
        fleet.send(typed.id, "sent\n")
        terminal.sees("before\nbefore\nsent\nsent")
        eventually(lambda: "link to" not in terminal.text())
        terminal.type("after\r")
        terminal.sees("after\nafter")

        older, relay = lab.second_controller() | old, lab.relay_pid(big)
        lab.add("big", env=older)
        assert {job["id"]: (job["verdict"], job["pid"]) for job in lab.json("ps", env=older)["jobs"]} == pids
        assert (
            "never downgraded"
            in lab.error("hosts", "upgrade", "big", "--force", status=1, env=older)["message"]
        )
        assert lab.relay_pid(big) == relay and len(installed(big)[0][0]) == 2

        (big.home / "stop").touch()
        terminal.type("\x04")
        assert [job.exit_code for job in fleet.wait(*pids)] == [0] * 10
        for job in jobs:
            last = int((big.home / f"last{job.id}").read_text())
            assert b"".join(fleet.logs(job.id)).split() == [b"%d" % (number + 1) for number in range(last)]
    assert (big.home / "typed").read_text() == "before\nsent\nafter\n"
    eventually(lambda: [len(each) for each in installed(big)[0]] == [1, 3], lambda: installed(big))


def test_a_daemon_that_is_slow_to_take_its_lock_is_waited_for_and_one_that_has_ended_is_not(tmp_path):
    paths = DaemonPaths(tmp_path, "slow")
    slow = (
        "import socket, sys, time; time.sleep(2.5); "
        "s = socket.socket(socket.AF_UNIX); s.bind(sys.argv[1]); s.listen(); s.accept(); s.accept()"
    )
    try:
        with pytest.raises(FleetError, match="did not start: it is broken"):
            lifecycle.ensure("relay", ["echo", "it is broken"], paths, os.environ, tries=1)
        lifecycle.ensure("relay", [sys.executable, "-c", slow, str(paths.socket)], paths, os.environ, tries=1)
    finally:
        shutil.rmtree(paths.runtime)


@pytest.mark.extended
def test_an_upgrade_that_fails_or_is_cut_at_any_step_leaves_a_relay_that_works(lab):
    big = lab.host("big", forked=False)
    job = lab.run("work", "sleep 1000")
    before, relay, fault = installed(big), lab.relay_pid(big), big.home / "fault"
    lab.env |= build(lab, "9.0.0")  # the package is upgraded, and the old controller still runs
    assert "this command is 9.0.0" in lab.cli("doctor", status=None).out

    def works(version):
        found = lab.contact("big", "connected")
        return found["relay"]["version"] == version and lab.becomes("work", "live")["pid"] == job["pid"]

    def cut_while_waiting_at(step):
        (big.home / "waiting").unlink(missing_ok=True)
        fault.write_text(f"wait at {step}")
        upgrading = lab.background("hosts", "upgrade", "big")
        eventually((big.home / "waiting").exists)
        big.link.cut()
        assert upgrading.wait(60) == 3
        return lab.running("install", "take-over")

    fault.write_text("fail at import")
    assert "does not load: it is broken" in lab.error("hosts", "upgrade", "big", status=1)["message"]
    assert lab.relay_pid(big) == relay and installed(big) == before

    fault.write_text("fail at start")
    said = lab.error("hosts", "upgrade", "big", status=1)["message"]
    assert re.search("it is broken.*the earlier relay runs again", said) and installed(big) == before
    assert works(VERSION)

    lab.shortcuts = False  # this host has to start with nothing
    fresh = lab.sshd("fresh")
    (fresh.home / "fault").write_text("fail at start")
    assert "it is broken" in lab.add("fresh", status=1).err and not fresh.root.exists()

    for process in cut_while_waiting_at("start"):  # and then all of it is killed, as by a power cut
        lab.kill(process.pid)
    (big.home / "next").write_text("fail at start")
    (big.home / "next").replace(fault)  # at once, as the new relay is reading it
    big.link.restore()
    assert works(VERSION) and installed(big)[1] == before[1]

    cut_while_waiting_at("start")  # left alone, the host finishes by itself
    fault.unlink()
    eventually(lambda: installed(big)[1] != before[1], "the switch")
    big.link.restore()
    assert works("9.0.0") and not list(big.root.glob("layers/.*-*"))


def test_uninstall_refuses_while_anything_would_be_lost_and_then_leaves_nothing(lab):
    big = lab.sshd()
    (big.home / "shared").mkdir()
    (big.home / "shared/mine").write_text("not ours")
    lab.add("big", "--dir", "shared")
    runtime = runtime_folder(next(big.home.glob("shared/machine-*")))
    lab.repository()
    job = lab.run("work", "echo draft > notes; sleep 1000")
    tree, uninstall = Path(job["worktree"]["path"]), ("hosts", "remove", "big", "--uninstall")
    eventually((tree / "notes").exists)

    assert lab.error(*uninstall, status=1)["code"] == "job_running"
    lab.cli("stop", "work")
    assert lab.error(*uninstall, status=1)["code"] == "unsaved_work"
    lab.git("add", "notes", cwd=tree)
    lab.git("commit", "-qm", "Notes", cwd=tree)
    assert "Notes" in lab.error(*uninstall, status=1)["message"]
    lab.git("reset", "-q", "--hard", "HEAD~", cwd=tree)
    assert "not checked out" in lab.error(*uninstall, status=1)["message"]
    lab.cli("pull", "work")
    (big.home / "shared/.current.0badc0de").symlink_to("bundles/of-an-upgrade-that-was-killed")
    said = lab.cli(*uninstall).err

    assert os.listdir(big.home / "shared") == ["mine"] and "holds mine" in said and not runtime.exists()
    eventually(lambda: not lab.running(big.home / "shared"))
    assert [host["name"] for host in lab.json("hosts", "list")["hosts"]] == ["local"]


def test_machines_that_share_a_home_keep_apart_and_a_reboot_of_one_ends_its_jobs(lab, big):
    def other_machine(boot):
        (lab.folder / "boot").write_text(boot)
        (lab.folder / "id").write_text("another")
        mounts = [("--bind", lab.folder / "boot", "/proc/sys/kernel/random/boot_id")]
        mounts += [("--bind", lab.folder / "id", "/etc/machine-id")] * os.path.exists("/etc/machine-id")
        return [*with_mounts(*mounts), "unshare", "--uts", "sh", "-c", 'hostname twin && exec "$@"', "sh"]

    twin = lab.sshd("twin", home=big.home, prefix=other_machine("first"))
    lab.add("twin")
    kept, lost = (lab.run(f"on-{name}", "sleep 1000", "--host", name) for name in ("big", "twin"))
    relay = psutil.Process(lab.json("hosts", "show", "twin")["relay"]["pid"])
    assert twin.link.carried["up"] < 100_000 and len(list(big.root.glob("machine-*"))) == 2

    twin.link.cut()
    for pid in (relay.ppid(), relay.pid, psutil.Process(lost["pid"]).ppid()):
        lab.kill(pid)
    shutil.rmtree(
        next(
            runtime_folder(each) for each in big.root.glob("machine-*") if each != lab.relay_paths(big).state
        )
    )
    twin.prefix = other_machine("second")
    twin.restart()

    assert "the host has restarted" in lab.becomes("on-twin", "exited")["evidence"]
    assert "another machine shares" in lab.cli("hosts", "remove", "twin", "--uninstall").err
    assert (lab.job("on-big")["verdict"], lab.job("on-big")["pid"]) == ("live", kept["pid"])
    lab.cli("stop", "on-big")
    lab.cli("hosts", "remove", "big", "--uninstall")
    assert not big.root.exists()
