"""Plans of commands on `local`: results, guards and verbs."""

import pytest

from orca_fleet import FleetError
from tests.lab.waiting import eventually


def states(tasks):
    return {name: task.state for name, task in tasks.items()}


def test_a_task_starts_from_the_merged_results_of_its_needs_and_a_plan_comes_home(lab, planner):
    lab.commit({"orca-fleet.toml": "setup = 'echo ready > ignored'\n", ".gitignore": "ignored\n"})
    plan = planner.write(
        "site",
        top_task="echo top > top; git add top; git commit -qm 'Add top'; cat; cat ignored",
        left={"needs": ["top_task"], "command": "cp top left", "check": "touch litter; test -s left"},
        right={"needs": ["top_task"], "command": ["cp", "top", "the right; one"]},
        aside={"needs": ["left", "right"], "command": "pwd -P", "cwd": ".."},
        last={"needs": ["aside"], "command": "cat left the* > last"},
    )
    rehearsal = lab.cli("dispatch", plan, "--dry-run").out.splitlines()
    assert [line.split()[:4] for line in rehearsal[1:3]] == [
        ["1", "top_task", "command", "local"],
        ["2", "left", "command", "local"],
    ]
    assert planner.fleet.tasks() == []

    done = lab.cli("dispatch", plan, "--wait", "--request-id", "once")
    assert "site.last completed on local" in done.err and "5 completed" in done.out
    tasks = {task["id"]: task for task in lab.json("dispatch", plan, "--request-id", "once")["tasks"]}
    assert (tasks["top_task"]["summary"], tasks["aside"]["summary"]) == ("ready", str(lab.laptop))
    assert [tasks["last"][key] for key in ("plan", "host", "job", "attempts", "branch")] == [
        *("site", "local", "site.last", 1, "orca/site.last")
    ]
    assert lab.error("dispatch", plan, status=2)["code"] == "name_taken"
    assert lab.error("run", "--name", "site", "--", "true", status=2)["code"] == "name_taken"
    eventually(lambda: not planner.fleet.worktrees().worktrees, "the removal of the worktrees")

    assert "litter" not in planner.files("site.left")
    assert [file.path for file in planner.fleet.diff("right").files] == ["the right; one", "top"]
    lab.cli("merge", "site", "--clean")
    assert (lab.cwd / "last").read_text() == "top\ntop\n" and "Add top" in lab.git("log")
    lab.cli("tasks", "rm", "site")
    assert planner.fleet.tasks() == [] and planner.fleet.jobs() == []


def test_failures_trip_the_breaker_and_a_conflict_blocks_until_a_person_acts(lab, planner):
    plan = planner.write(
        "p",
        flaky={
            "command": f"{planner.note('try')}; touch work; echo boom; test -e {lab.laptop}/mended",
            "attempts": 3,
        },
        after={"needs": ["flaky"], "command": "test -e work"},
        unchecked={"command": "true", "check": "echo 2 tests failed; false"},
        missing={"command": ["no-such-program"]},
        one="echo 1 > README; touch fine",
        two="echo 2 > README",
        both={"needs": ["one", "two"], "command": "true"},
    )
    lab.cli("dispatch", plan, "--wait", status=1)
    tasks = planner.end("p")
    assert planner.notes() == ["try"] * 3 and tasks["flaky"].attempts == 3
    assert "3 attempts in a row failed" in tasks["flaky"].reason and "boom" in tasks["flaky"].reason
    assert (tasks["after"].state, tasks["after"].reason) == ("blocked", "it needs flaky, which is failed")
    assert tasks["unchecked"].state == "failed" and "2 tests failed" in tasks["unchecked"].reason
    assert tasks["missing"].state == "failed" and "no-such-program" in tasks["missing"].reason
    assert (tasks["both"].state, tasks["both"].attempts) == ("blocked", 0)
    assert tasks["both"].reason == "two and one conflict in README"
    assert [file.path for file in planner.fleet.diff("p.flaky.3").files] == ["work"]

    seen = [(message.type, message.task) for message in planner.fleet.inbox()]
    assert sorted(seen) == [
        ("blocked", "both"),
        *(("failed", each) for each in ("flaky", "missing", "unchecked")),
    ]
    assert len(lab.json("inbox", "--type", "failed", "--ack")["messages"]) == 3
    assert [message.type for message in planner.fleet.inbox()] == ["blocked"]

    planner.release("mended")
    lab.cli("tasks", "retry", "flaky")
    assert planner.becomes("after", "completed") and planner.notes() == ["try"] * 4
    lab.cli("tasks", "add", "p", "extra", "--needs", "after,one", "--", "cp", "fine", "work")
    planner.becomes("p.extra", "completed")
    assert "attempts" in lab.cli("tasks", "show", "flaky").out


def test_a_gate_opens_only_for_a_person_and_cancelling_stops_the_job(lab, planner):
    tasks = planner.dispatch(
        "p",
        ship={"gate": "Ship it?", "command": planner.note("shipped")},
        risky={"gate": "Really?", "command": planner.note("risked")},
        later={"needs": ["risky"], "command": "true"},
        long=f"touch work; {planner.until('never')}",
    )
    assert [name for name, task in tasks.items() if task.needs_controller] == ["ship", "risky", "later"]
    planner.becomes("long", "dispatched")
    lab.kill(lab.controller_pid())
    assert lab.json("tasks", "list", "--state", "gated")["tasks"][0]["gate"] == "Ship it?"
    assert lab.error("tasks", "wait", "p", "--timeout", "0.2", status=4)["code"] == "timeout"
    assert lab.error("tasks", "rm", "p", status=1)["code"] == "job_running" and planner.notes() == []

    planner.fleet.approve("ship")
    planner.fleet.reject("p.risky")
    eventually(planner.fleet.jobs, "the job's start")
    planner.fleet.cancel("long")
    ended = states(planner.end("p"))
    assert [ended[each] for each in ("ship", "risky", "later", "long")] == [
        "completed",
        "cancelled",
        "blocked",
        "cancelled",
    ]
    assert planner.notes() == ["shipped"] and planner.fleet.inbox() == []
    assert planner.fleet.job("p.long").verdict == "exited"
    with pytest.raises(FleetError, match="nothing to cancel"):
        planner.fleet.cancel("ship")


def test_a_base_that_has_fallen_behind_leaves_the_task_ready_and_spends_no_attempt(lab, planner):
    gated = {"gate": "Now?", "command": "true"}
    planner.dispatch("p", stale=gated, rebased=gated, fresh=gated, allowed=gated | {"allow_stale_base": True})

    def advance(commits):
        for _ in range(commits):
            lab.git("commit", "--allow-empty", "--quiet", "--message", "More")
        lab.cli("hosts", "list")

    advance(19)
    planner.fleet.approve("fresh")
    planner.becomes("fresh", "completed")
    advance(1)
    planner.fleet.approve("p")
    tasks = planner.end("p")
    assert (tasks["stale"].state, tasks["stale"].attempts, tasks["allowed"].state) == (
        "ready",
        0,
        "completed",
    )
    assert "20 commits behind main" in tasks["stale"].reason

    lab.cli("tasks", "retry", "rebased", "--base", "main")
    lab.cli("tasks", "retry", "stale", "--allow-stale-base")
    tasks = planner.end("p")
    assert (tasks["rebased"].commit, tasks["stale"].commit) == (
        lab.git("rev-parse", "main"),
        tasks["fresh"].commit,
    )


def test_what_only_the_controller_can_know_is_refused_whole(lab, planner):
    for keys, cause in [
        ({"command": "true", "host": "locl"}, "Did you mean local?"),
        ({"prompt": "Go", "agent": "cluade"}, "Did you mean claude?"),
        ({"command": "true", "base": "nowhere"}, "has no commit 'nowhere'"),
        ({"prompt": "Go", "job": "nobody"}, "there is no job 'nobody'"),
    ]:
        error = lab.error("dispatch", planner.write("p", good="true", bad=keys), status=2)
        assert "p.toml: task bad: " in error["message"] and cause in error["message"] + error["hint"]
    assert planner.fleet.tasks() == [] and planner.fleet.jobs() == []

    planner.fleet.add_task("p", "big", command="true", labels={"size": "big"})
    planner.fleet.add_task("p", "absent", prompt="Go", agent="aider")
    reasons = [task.reason for task in planner.end("p").values()]
    assert reasons == [
        "no host fits: local lacks the label size=big",
        "no host fits: local does not have aider",
    ]
    planner.fleet.set_host("local", labels={"size": "big"})
    planner.becomes("big", "completed")


def test_outside_a_repository_commands_run_in_the_current_folder(lab):
    (lab.cwd / "chores.toml").write_text('[[task]]\nid = "a"\ncommand = "touch here"\n')
    (task,) = lab.json("dispatch", "chores.toml", "--wait")["tasks"]
    assert (task["plan"], task["branch"]) == ("chores", None) and (lab.cwd / "here").exists()
