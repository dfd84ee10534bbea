"""Our macOS branches, over psutil's own macOS code. No real Mac runs these."""

import json
import os

import pytest

from orca_machine import daemon, machines, processes
from orca_machine.paths import controller_paths, runtime_folder
from tests.lab.mac import Mac
from tests.lab.waiting import eventually, is_running

_FINDINGS = """
import json, os, pathlib, subprocess, sys
import psutil
from orca_machine import processes

def change(**facts):
    file = pathlib.Path(sys.argv[1], "facts")
    file.write_text(json.dumps(json.loads(file.read_text()) | facts))
    processes.here.cache_clear()

def as_released(pid):
    return processes.Identity("Darwin", "FIRST-BOOT", "", pid, int(psutil.Process(pid).create_time() * 1e6))

found, booted = {}, psutil.boot_time()
with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
    identities, started = [], set()
    for moved in (0, 1, -7, 86400):
        change(boot_time=booted + moved)
        identities += [processes.identify(child.pid), as_released(child.pid)]
        found[f"moved by {moved}"] = {processes.examine(each).name for each in identities}
        started.add(processes.started_at(child.pid))
    assert psutil._psplatform.__name__ == "psutil._psosx" and len(started) == 1
    assert len({each.ticks for each in identities[1::2]}) == 4
    found["reused"] = {processes.examine(each._replace(ticks=each.ticks - 5000)).name for each in identities}
    found["reused on the second"] = {processes.examine(identities[0]._replace(ticks=identities[0].ticks - 10**6)).name}
    change(boot="")
    found["no boot id"] = {processes.examine(each).name for each in identities}
    change(boot="SECOND-BOOT")
    earlier = [each._replace(ticks=processes.status(1).ticks - 10**8) for each in identities]
    found["rebooted"] = {processes.examine(each).name for each in earlier}
    found["another Mac"] = {processes.examine(each).name for each in (identities[1], earlier[0]._replace(machine="2"))}
    change(boot="FIRST-BOOT")
    child.kill()
    while not processes.status(child.pid).zombie:
        pass
    found["killed"] = {processes.examine(each).name for each in identities}
found["reaped"] = {processes.examine(each).name for each in identities}
print(json.dumps({name: " ".join(each) for name, each in found.items()}))
"""  # noqa: E501


@pytest.fixture
def mac(lab):
    return Mac(lab)


def test_no_move_of_the_boot_time_ends_a_process_under_todays_identity_or_a_released_one(mac):
    assert json.loads(mac.run(_FINDINGS, mac.folder)) == {
        **{f"moved by {moved}": "RUNNING" for moved in (0, 1, -7, 86400)},
        "reused": "REUSED",
        "reused on the second": "REUSED",
        "no boot id": "UNREADABLE",
        "rebooted": "REBOOTED",
        "another Mac": "ELSEWHERE",
        "killed": "ZOMBIE",
        "reaped": "ABSENT",
    }


def test_the_folder_that_all_macs_shared_stays_with_the_first_to_serve_from_it(tmp_path, monkeypatch):
    def folder_of(mac):
        monkeypatch.setattr(processes, "machine", lambda: mac)
        return machines.folder_under(tmp_path)

    own = [folder_of("first"), folder_of("second")]
    (shared := tmp_path / "machine-c7be398a").mkdir()
    assert folder_of("first") == own[0] != own[1]
    monkeypatch.setattr("sys.platform", "darwin")

    machines.keep(folder_of("first"))

    assert [folder_of("second"), folder_of("first")] == [own[1], shared]
    assert machines.name_under(tmp_path) == "Darwin"


def test_a_job_stays_live_through_a_clock_correction_and_its_stop_reaches_orphans(lab, mac):
    script = "(trap '' HUP TERM; sleep 600 & echo $! >new; mv new orphan); sleep 600"
    mac.cli("run", "--name", "j", "--", "sh", "-c", script)
    eventually((lab.cwd / "orphan").exists)
    orphan = int((lab.cwd / "orphan").read_text())
    try:
        mac.correct_clock(3)
        (state,) = mac.home.glob("local/machine-*")
        assert mac.json("show", "j")["verdict"] == "live"
        # A relay that starts has nothing but the stored identities to go by.
        daemon.stop(controller_paths(mac.home).lock)
        daemon.stop(runtime_folder(state) / "relay.lock")
        assert mac.json("show", "j")["verdict"] == "live"

        mac.cli("stop", "j", "--grace", "0.2")

        assert not is_running(orphan) and "record" in mac.flushed()
    finally:
        if is_running(orphan):
            os.kill(orphan, 9)
