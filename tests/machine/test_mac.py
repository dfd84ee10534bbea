"""Our macOS branches, over psutil's own macOS code. No real Mac runs these."""

import contextlib
import json

import pytest

from orca_machine import processes
from orca_machine.daemon import lifecycle, machines
from orca_machine.daemon.paths import runtime_folder
from orca_relay.paths import RelayPaths
from tests.lab.files import contents, under
from tests.lab.mac import Mac
from tests.lab.terminal import Terminal
from tests.lab.waiting import eventually, is_running

# The folder that the released version gave every Mac.
SHARED = "machine-c7be398a"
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
    (shared := tmp_path / SHARED).mkdir()
    assert folder_of("first") == own[0] != own[1]
    monkeypatch.setattr("sys.platform", "darwin")

    machines.keep(folder_of("first"))

    assert [folder_of("second"), folder_of("first")] == [own[1], shared]
    assert machines.name_under(tmp_path) == "Darwin"


@pytest.mark.extended
def test_a_released_fleet_goes_on_through_clock_corrections_and_new_worktrees_have_no_space(lab, mac):
    lab.repository({"Makefile": "all:\n\tcd $(CURDIR) && PATH=$(PATH) touch made-by-new\n"})
    (released := mac.home / "local" / SHARED).mkdir(parents=True)
    mac.change(before="import orca_relay.paths as paths; paths._without_space = lambda state: state")
    # Nothing but its session ties the first sleep to the job.
    script = f"touch made-by-old; (trap '' HUP TERM; sleep 600 & echo $! >{lab.folder}/pid); sleep 600"
    mac.cli("run", "--name", "old", "--", "sh", "-c", script)
    orphan = int(eventually(lambda: contents([lab.folder / "pid"]).get(lab.folder / "pid")))
    mac.change(before="")
    mac.correct_clock(3)
    lifecycle.stop(runtime_folder(released) / "relay.lock")  # the next has only what is stored to go by

    mac.cli("run", "--name", "new", "--wait", "--", "make")
    mac.correct_clock(2)
    old = mac.json("show", "old")
    assert (old["verdict"], old["worktree"]["path"]) == ("live", str(released / "worktrees/old"))
    assert (lab.laptop / ".orca-fleet/local" / SHARED / "worktrees/new/made-by-new").exists()
    assert mac.json("stop", "old", "--grace", "0.2")["jobs"][0]["verdict"] == "exited"
    assert not is_running(orphan) and "record" in mac.flushed()

    for name in ("old", "new"):
        mac.cli("merge", name, "--clean")
        assert (lab.cwd / f"made-by-{name}").exists()
    assert not under(lab.laptop, "worktrees/*")


def test_a_worktree_is_found_in_the_folder_that_it_was_made_in(tmp_path):
    paths = RelayPaths(tmp_path / "Library/Application Support/orca-fleet/local")
    for folder in (paths.state / "git/1", paths.state / "worktrees/linked", paths.workspace / "git/3"):
        folder.mkdir(parents=True)

    found = [paths.folder_of_worktree(*each) for each in (("renamed", "1"), ("linked", "2"), ("new", "3"))]

    assert found == [paths.state / "worktrees", paths.state / "worktrees", paths.worktrees]
    assert paths.worktrees.is_relative_to(tmp_path / ".orca-fleet/local")


def test_input_of_every_kind_is_read_to_its_end(lab, mac):
    (file := lab.folder / "input").write_text("a line\n")
    copy = """
import asyncio
from orca_fleet.terminal import console
async def copy():
    while data := await console.read_input():
        console.write(data)
asyncio.run(copy())
"""
    with file.open() as source:
        assert mac.run(copy, stdin=source) == "a line\n"
    assert mac.run(copy) == ""
    assert mac.run(copy, stdin=None, input="piped") == "piped"

    keys = """
import asyncio, os
from orca_fleet.terminal import console
os.dup2(os.open("/dev/tty", os.O_RDONLY), 0)
with console.raw():
    asyncio.new_event_loop().add_reader(0, print)
"""
    terminal = Terminal([str(mac.python), "-c", keys], lab.env, lab.cwd)
    with contextlib.closing(terminal):
        assert terminal.finish() == 0, terminal.text()
