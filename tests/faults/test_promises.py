"""The short runs. `python -m tests.faults` has the long ones."""

import errno
import json
import random
import shutil
from collections import Counter
from pathlib import Path

import pytest

from orca_fleet import Fleet
from tests.faults import campaign, checker, crashes, errors, nights, soak
from tests.faults.faults import WEIGHTS
from tests.faults.history import History
from tests.faults.operations import User
from tests.lab.rig import Rig
from tests.lab.waiting import eventually

pytestmark = pytest.mark.timeout(400)
_WATCH = "Jobs.watch.*read_exit"


def test_no_promise_breaks_under_one_fault_of_each_kind(lab):
    with Rig(lab) as rig:
        rig.host("a"), rig.host("small", "200m")
        history = campaign.run(rig, 1, 20)
        assert checker.check(history) == []
    assert {fault.kind for fault in history.faults} == WEIGHTS.keys()


@pytest.mark.extended
def test_a_night_of_reboots_ends_with_all_of_its_work(lab):
    faults = Counter()
    with nights.Nights(lab) as run:
        assert run.night(2, faults) == []
    assert faults["power cut"] + faults["shutdown"]


def test_a_crash_in_the_middle_of_each_operation_is_recovered_from(lab):
    steps = {"start": 5, "resume": 9, "removal": 12, "dispatch": 25, "handoff": 20}
    with Rig(lab) as rig:
        rig.host("a"), rig.host("b")
        with History(rig) as history:
            for scene, step in steps.items():
                assert [found for _, found in crashes.run(history, scene, "relay", [step])] == [[]]
            assert [found for _, found in crashes.run(history, "dispatch", "controller", [4])] == [[]]
            assert [found for _, found in crashes.run(history, "deploy", "installer", [2])] == [[]]


def test_a_resume_into_another_conversation_fails_and_keeps_its_prompt_through_a_crash(lab):
    with Rig(lab) as rig:
        rig.host("a")
        history = History(rig)
        user = User(history, random.Random(0))
        name = user.stopped_session("a", "forgets")
        rig.steer("crash", "relay 1 Zygote.fork")
        user.resume(name)
        assert (rig.folder / "crashed").exists()
        assert history.operations[-1].outcome == "failed"
        assert "came back with another" in str(history.operations[-1].error)
        rig.fleet.wait(name, until=["exited"], timeout=60)
        assert [(each.text, each.on_resume) for each in rig.fleet.prompts(name)] == [(name, True)]


@pytest.mark.extended
def test_a_disk_s_error_inside_each_kind_of_loop_is_recovered_from(lab):
    strikes = [
        ("orphan", "relay", "EIO", _WATCH),
        ("dispatch", "relay", "ENOSPC", r"Runner._attempt.* > EventOutbox.save"),
        ("dispatch", "controller", "EACCES", "QueueSync._collect"),
        ("prompt", "relay", "EIO", "Tracker.catch_up"),
        ("job", "relay", "EACCES", "^open$"),
        ("job", "relay", "ENOSPC", r"Worktrees._delete:\d+$"),
        ("dispatch", "relay", "EIO", "TaskResults.tidy.* > delete_folder"),
        ("restart", "relay", "EIO", "_check_database.* > _expected"),
    ]
    with Rig(lab) as rig:
        rig.host("a")
        with History(rig) as history:
            for *strike, within in strikes:
                place, found = errors.strike(history, *strike, within=within)
                assert place and not found, (within, found)


def test_an_attempt_that_could_not_start_leaves_no_folder_through_a_disk_s_error(lab):
    order = {"role": "relay", "errno": errno.EIO, "within": r"Workers._start:\d+$", "nth": 1, "tried": []}
    with Rig(lab) as rig:
        rig.host("a")
        for name in ("making", "deleting"):
            (plan := lab.folder / f"{name}.toml").write_text('[[task]]\nid = "a"\ncommand = ["true"]\n')
            rig.fleet.run(["true"], name=f"{name}.a", host="a", cwd="~")  # takes the first attempt's name
            rig.steer("error", json.dumps(order))
            rig.fleet.dispatch(plan)
            rig.fleet.wait_for_plan(name)
            order["tried"].append(json.loads((rig.folder / "error").read_text().splitlines()[0])["place"])

        folders = {each.name for each in lab.hosts[0].root.glob("machine-*/jobs/*")}
        assert folders == {job.id for job in rig.fleet.jobs(all=True)}


@pytest.mark.parametrize("within", ["Starter._run:\\d+$", "Starter._run.* > _prepare"])
def test_a_disk_s_error_while_a_task_starts_costs_it_no_attempt(lab, within):
    order = {"role": "relay", "errno": errno.EIO, "within": within, "nth": 1, "tried": []}
    with Rig(lab) as rig:
        rig.host("a")
        (plan := lab.folder / "once.toml").write_text('[[task]]\nid = "a"\ncommand = ["true"]\n')
        rig.steer("error", json.dumps(order))
        rig.fleet.dispatch(plan)
        rig.fleet.wait_for_plan("once")

        task = rig.fleet.task("once.a")
        assert task.state == "completed"  # though a command has one attempt
        assert "Input/output error" in task.dispatches[0].reason


@pytest.mark.extended
def test_the_checker_catches_a_relay_that_goes_on_without_its_watch(lab):
    with Rig(lab, "failures are only logged") as rig:
        rig.host("a")
        with History(rig) as history:
            _, found = errors.strike(history, "orphan", "relay", "EIO", within=_WATCH, lasting=["long after"])
    assert "was called live long after its end" in found[0]


def test_the_checker_catches_silence_read_as_death_and_work_or_output_that_has_gone(lab):
    with Rig(lab, "silence is death") as rig:
        host, history = rig.host("a"), History(rig)
        job = User(history, random.Random(0)).start(lines=100_000, busy=False, cwd=None, tty=False).result
        eventually(lambda: len(b"".join(rig.fleet.logs(job.id))) > 20, "some output")
        history.look()
        assert checker.check(history) == []
        host.link.cut()
        eventually(lambda: rig.fleet.job(job.id).verdict != "live", "the link's loss")
        history.look()
        host.link.restore()
        eventually(lambda: rig.fleet.job(job.id).verdict == "live", "the link's return")
        shutil.rmtree(job.worktree.path)
        for segment in Path(host.state, "jobs", job.id, "log").iterdir():
            with segment.open("r+b") as file:
                file.write(b"?")
        lab.kill(lab.relay_pid(host))
        found = "\n".join(checker.check(history, lasting=["work_is_kept"]))
    assert "was called exited while it ran" in found and "is gone" in found and "is wrong at 0" in found


def test_the_checker_catches_the_loss_of_a_side_branch_a_stash_and_an_ignored_file(lab):
    with Rig(lab) as rig:
        host, history = rig.host("small", "200m"), History(rig)
        started = User(history, random.Random(0)).start(lines=1, busy=True, cwd=None, name="busy")
        (key,) = started.keys
        rig.fleet.wait("busy")
        assert checker.check(history) == []
        script = (
            f"git branch -D side-{key}; git stash drop; git reflog expire --expire=all --all; rm *.ignored"
        )
        job = rig.fleet.run(["sh", "-ec", script], worktree="busy", host=host.name)
        assert rig.fleet.wait(job.id)[0].exit_code == 0
        (found,) = checker.check(history, lasting=["work_is_kept"])
    assert found.endswith(f"3 files, such as work-{key}.ignored, work-{key}-side, work-{key}-stashed")


def test_the_checker_catches_a_controller_with_no_request_ids(lab):
    with Rig(lab, "no request ids") as rig:
        rig.host("a")
        history, argv = History(rig), rig.counting("k", 100_000)
        history.perform(
            "start", ["k"], lambda once: rig.fleet.run(argv, cwd="~", request_id=once), twice=True
        )
        assert "effects_happen_once: k started 2 times" in checker.check(history, lasting=["2 times"])


def test_reconnects_and_short_jobs_leave_nothing_behind(lab, big):
    with Fleet(lab.home) as fleet:
        assert soak.run(lab, fleet, big, 10, 40)[2] == []
