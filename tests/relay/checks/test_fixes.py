"""A failed check goes back to the agent: in a plan, and with `run --check`."""

import pytest

from tests.lab.planner import DONE, night
from tests.lab.waiting import eventually

COUNTS = "touch cache; echo line $(wc -l <fixes); test $(wc -l <fixes) -ge 2"
FIXES = ("RUN touch fixes", "FIX echo x >>fixes")


def test_a_task_s_agent_fixes_its_work_before_an_attempt_is_spent(lab, planner):
    planner.dispatch(
        "p",
        fixed=night(*FIXES, check=COUNTS, attempts=1),
        hopeless=night(*FIXES, check=COUNTS, fixes=1, attempts=2),
        kept=night("RUN echo x >>fixes", check=COUNTS, fixes=0, attempts=2, keep_work=True),
        hangs=night(check="echo begun; sleep 1000", check_timeout=0.5, fixes=1, attempts=1),
        terminal={"prompt": f"RUN {DONE} ok", "check": "test -e made || { echo RUN touch made; false; }"},
    )
    tasks = planner.end("p")

    assert {name: (task.state, task.attempts) for name, task in tasks.items()} == {
        "fixed": ("completed", 1),
        "hopeless": ("failed", 2),
        "kept": ("completed", 2),
        "hangs": ("failed", 1),
        "terminal": ("completed", 1),
    }
    _, first, second = planner.told("p.fixed")
    assert "line 0" in first and "line 1" in second and COUNTS in first
    assert tasks["fixed"].remarks == ["its check passed after 2 fixes"] and tasks["fixed"].summary == "ok"
    assert planner.files("fixed") == ["README", "fixes"] and planner.files("terminal") == ["README", "made"]
    assert len(planner.told("p.hopeless")) == len(planner.told("p.hopeless.2")) == 2
    assert "its changes are here" in planner.told("p.kept.2")[0] and planner.files("kept") == [
        "README",
        "fixes",
    ]
    assert "did not end within 0.5 s\nbegun" in tasks["hangs"].reason
    assert {job.verdict for job in planner.fleet.jobs()} == {"exited"}


def test_a_retry_can_keep_the_work_and_says_that_its_base_has_moved(lab, desk, planner):
    planner.dispatch("p", a={"command": "echo x >>fixes", "check": COUNTS})
    assert planner.end("p")["a"].state == "failed"
    lab.commit({"later": "1"})

    assert "main has gained 1 commit" in lab.cli("tasks", "retry", "a").err
    assert planner.end("p")["a"].state == "failed"
    assert "has gained" not in lab.cli("tasks", "retry", "a", "--keep-work", "--base", "main").err
    assert planner.end("p")["a"].state == "completed"
    assert planner.files("a") == ["README", "fixes", "later"]


def test_each_attempt_of_a_retry_keeps_the_work_and_the_advice_on_its_base_works(lab, planner):
    command = f"echo x >>fixes; test ! -e {lab.laptop}/hold || {planner.until('go')}"
    planner.dispatch("p", a={"command": command, "check": "false", "attempts": 2})
    planner.end("p")
    lab.cli("tasks", "retry", "a", "--keep-work")
    planner.end("p")
    assert planner.read("p.a.4", "fixes") == "x\nx\nx"
    assert "its last is p.a.4" in lab.cli("diff", "p.a").err

    lab.commit({"later": "1"})
    planner.release("hold")
    assert "`tasks cancel` it and retry it with `--base main`" in lab.cli("tasks", "retry", "a").err
    planner.becomes("a", "dispatched")
    lab.cli("tasks", "cancel", "a")
    lab.cli("tasks", "retry", "a", "--base", "main")
    planner.release("go")
    assert "later" in planner.files(planner.end("p")["a"].dispatches[-1].job)


def test_a_wait_for_an_agent_returns_once_its_check_has_passed_or_the_fixes_are_used_up(lab, planner):
    fleet = planner.fleet
    planner.run("good", *FIXES, check=f"{planner.note('check')}; {planner.until('go')}; {COUNTS}")
    planner.run("bad", *FIXES, check=COUNTS, fixes=1)
    planner.has_noted("check")
    assert fleet.job("good").check.state == "running"
    lab.cli("wait", "good", "--timeout", "0.1", status=4)
    lab.kill(lab.relay_pid())
    planner.release("go")

    lab.cli("wait", "good")
    check = fleet.job("good").check
    assert (check.state, check.fixes_used, len(planner.notes())) == ("passed", 2, 3)
    assert planner.files("good") == ["README", "fixes"]
    assert "check failed after 1 fix" in lab.cli("wait", "bad", status=1).out
    assert "line 1" in lab.cli("show", "bad").out and "line 1" in lab.cli("logs", "bad.check").out

    assert "check passed after 1 fix" in lab.cli("prompt", "bad", "Try again", "--wait").out
    eventually(lambda: [job.name for job in fleet.jobs()] == ["good", "bad"], fleet.jobs)


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"command": ["true"], "check": "true"}, "is for an agent"),
        ({"agent": "a", "fixes": 1}, "go with --check"),
        ({"agent": "a", "check": " "}, "is empty"),
        ({"agent": "a", "check": "a\0"}, "NUL"),
        ({"agent": "a", "check": "true", "fixes": -1}, "from 0 to 20"),
        ({"agent": "a", "check": "true", "check_timeout": 0}, "needs some time"),
        ({"agent": "a", "check": "true", "terminal": "t"}, "for a new job"),
    ],
)
def test_a_check_that_makes_no_sense_is_refused_before_anything_starts(tmp_path, options, fault):
    from orca_fleet import Fleet, FleetError

    with Fleet(tmp_path) as fleet, pytest.raises(FleetError, match=fault):
        fleet.run(**options)
