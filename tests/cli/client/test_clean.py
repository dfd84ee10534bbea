"""`clean` removes only what plain git shows to be merged."""

import os
import signal
from dataclasses import replace
from pathlib import Path

import pytest

from orca_fleet.client import cleanup_rules, convert
from orca_proto.v1 import controller_pb2
from orca_proto.v1.code_pb2 import WorktreeEntry
from tests.lab import forges
from tests.lab.fakes import CURSOR, SCREEN_RULES
from tests.lab.repositories import commit
from tests.lab.waiting import eventually, is_running


def listed(items):
    return {(each.kind, each.name): each.reason for each in items}


def names(items, kind):
    return sorted(each.name for each in items if each.kind == kind)


def branches(lab):
    return lab.git("branch", "--list", "--format=%(refname:short)", "orca/*").split()


@pytest.mark.parametrize(
    ("record", "work"),
    [
        ({"hibernated": True}, "unchanged"),
        ({"recovery": "RECOVERY_IDLE"}, "unchanged"),
        ({"recovery": "RECOVERY_HELD"}, "merged"),
        ({"recovery": "RECOVERY_PENDING"}, "merged"),
        ({"hibernated": True, "status": {"delivery": {"stage": "STAGE_QUEUED"}}}, "merged"),
        ({"hibernated": True, "check": {"state": "CHECK_RUNNING"}}, "merged"),
    ],
)
def test_a_job_that_may_go_on_keeps_its_worktree_until_another_has_taken_over(record, work):
    def stays(**more):
        job = convert.job(controller_pb2.Job(record=record | more, verdict="VERDICT_EXITED"))
        return cleanup_rules.worktree_in_use(WorktreeEntry(state="ready", work=work), [job], [])

    assert stays() and not stays(successor="next")


@pytest.mark.parametrize(
    ("doubt", "is_idle"),
    [
        ({}, True),
        ({"state_confirmed": False}, False),
        ({"state_current": False}, False),
        ({"verdict": "unverifiable"}, False),
        ({"background": ["npm run dev"]}, False),
    ],
)
def test_an_agent_is_idle_only_on_evidence(doubt, is_idle):
    done = {"verdict": "live", "agent": "claude", "state": "done", "state_current": True}
    assert cleanup_rules.is_idle(replace(convert.job(controller_pb2.Job()), **done | doubt)) == is_idle


def test_clean_takes_what_is_merged_and_says_why_the_rest_stays(lab, desk):
    lab.repository({"README": "hello\n", ".gitignore": "*.log\n"})
    merged = desk.work("merged", f"{commit('a')}; echo result > run.log")
    desk.fleet.merge("merged")
    pulled, draft = desk.work("pulled", commit("b")), desk.work("draft", "echo x > c")
    desk.fleet.pull("pulled")
    desk.fleet.run(["cat"], name="live", cwd=lab.laptop)

    planned = desk.fleet.clean(dry_run=True)
    assert "Add --yes" in lab.cli("clean", status=2).err
    assert merged.exists() and branches(lab) == ["orca/merged", "orca/pulled"]
    desk.fleet.wait(desk.fleet.run(["true"], name="later", cwd=lab.laptop).id)
    done = desk.fleet.clean(only=planned)

    assert done.removed == planned.removed
    assert list(listed(done.removed)) == [
        ("worktree", "merged"),
        ("job", "merged"),
        ("branch", "orca/merged"),
    ]
    kept = listed(done.kept)
    assert kept["job", "pulled"] == kept["worktree", "pulled"] == "its work is pulled, but not merged"
    assert "nowhere else" in kept["worktree", "draft"] and kept["job", "live"] == "it is still running"
    assert not merged.exists() and (pulled / "b").exists() and (draft / "c").exists()
    assert branches(lab) == ["orca/pulled"]
    assert [job.name for job in desk.fleet.jobs()] == ["pulled", "draft", "live", "later"]
    (trash,) = desk.fleet.worktrees().trash
    assert Path(trash.path, "files/run.log").read_text() == "result\n"


def test_an_idle_agent_goes_once_its_work_is_merged(lab, fakes, monkeypatch):
    monkeypatch.chdir(lab.cwd)
    fakes.define("fake", f"{CURSOR}\n{SCREEN_RULES}")
    lab.repository({".gitignore": "told\n"})
    fleet = fakes.fleet
    jobs = {
        name: fleet.run(agent="fake", name=name, repo=lab.cwd, prompt="go")
        for name in ("landed", "asked-again", "draft", "talker")
    }
    for name, job in jobs.items():
        fakes.rest(name)
        if name != "talker":
            Path(job.worktree.path, name).write_text("work\n")
    fleet.merge("landed"), fleet.merge("asked-again")
    planned = fleet.clean(dry_run=True)
    assert names(planned.removed, "job") == ["asked-again", "landed"]
    fleet.prompt("asked-again", "ASK")

    done = fleet.clean(only=planned)

    assert names(done.removed, "job") == names(done.removed, "worktree") == ["landed"]
    assert "its idle agent is stopped" in listed(done.removed)["worktree", "landed"]
    assert not is_running(jobs["landed"].pid) and branches(lab) == ["orca/asked-again"]
    assert [job.verdict for job in fleet.jobs()] == ["live"] * 3


@pytest.mark.extended
def test_a_squash_counts_and_whatever_was_done_after_it_stays(lab, desk):
    lab.repository()
    trees = {name: desk.work(name, commit(name)) for name in ("squashed", "more", "spaces", "stash", "added")}
    for name in trees:
        desk.fleet.merge(name, squash=True)
    desk.work("by-hand", f"{commit('one')}; {commit('two')}")
    desk.fleet.pull("by-hand")
    lab.git("merge", "--squash", "orca/by-hand")
    lab.git("commit", "--message", "Squashed by hand")
    lab.commit({"squashed": "changed since\n", "one": "changed since\n"})
    (trees["more"] / "new").write_text("new\n")
    (trees["spaces"] / "spaces").write_text("    x\n")
    (trees["stash"] / "stash").write_text("stashed\n")
    lab.git("stash", cwd=trees["stash"])
    lab.git("switch", "orca/added")
    lab.commit({"mine": "mine\n"})
    lab.git("switch", "main")
    lab.git("worktree", "add", lab.laptop / "review", "orca/squashed")
    lab.git("branch", "orca/own")

    done = desk.fleet.clean()

    assert names(done.removed, "worktree") == names(done.removed, "job") == ["added", "by-hand", "squashed"]
    assert branches(lab) == [
        f"orca/{each}" for each in ("added", "more", "own", "spaces", "squashed", "stash")
    ]
    assert "checked out in" in listed(done.kept)["branch", "orca/squashed"]
    assert listed(done.kept)["branch", "orca/added"] == "you have added commits to it"
    assert (trees["spaces"] / "spaces").read_text() == "    x\n"
    assert desk.fleet.clean().removed == []


@pytest.mark.extended
@pytest.mark.parametrize("squash", [False, True])
def test_a_merged_pull_request_counts_before_it_is_fetched(lab, github, request, squash):
    repo = forges.publish(lab, github, {"app": "one\n"})
    desk = request.getfixturevalue("desk")
    trees = {name: desk.work(name, f"{commit(name)}; echo y > {name}.2") for name in ("done", "more", "open")}
    numbers = {name: desk.fleet.pr(name).pull_request.number for name in trees}
    desk.fleet.pull("done")
    for name in ("done", "more"):
        repo.merge(numbers[name], squash=squash)
        forges.pull_request(lab, name, state="merged")
    (trees["more"] / "late").write_text("late\n")

    done = desk.fleet.clean()

    reason = f"merged in #{numbers['done']}"
    assert listed(done.removed) == {
        ("worktree", "done"): reason,
        ("job", "done"): "exited",
        ("branch", "orca/done"): reason,
    }
    kept = listed(done.kept)
    assert "nowhere else" in kept["job", "more"] and "is open" in kept["job", "open"]
    lab.git("pull", "--quiet", "origin", "main")
    assert desk.read("done") + desk.read("done.2") == "x\ny\n"


@pytest.mark.extended
def test_a_plan_goes_with_its_jobs_once_it_is_merged(lab, planner):
    planner.dispatch("ship", a=commit("a"), b=commit("b"))
    planner.dispatch("broken", a=commit("c"), b={"command": "false"})
    planner.end("ship"), planner.end("broken")
    planner.fleet.pull("ship")
    kept = listed(planner.fleet.clean().kept)
    assert kept["plan", "ship"] == "its work is not merged" and "1 of its 2" in kept["plan", "broken"]
    assert "2 jobs" in lab.cli("ps").out and "ship.a" in lab.cli("ps", "--all").out

    planner.fleet.merge("ship", squash=True)

    assert list(listed(planner.fleet.clean().removed)) == [("plan", "ship"), ("branch", "orca/ship")]
    assert {task.plan for task in planner.fleet.tasks()} == {"broken"}
    assert not any(job.name.startswith("ship") for job in planner.fleet.jobs(all=True))


@pytest.mark.extended
def test_what_is_on_a_silent_host_or_still_has_a_process_stays(lab, desk):
    lab.repository()
    big = lab.host()
    desk.work("far", commit("far"), host="big")
    desk.fleet.merge("far")
    tree = desk.work("server", "nohup sleep 600 >/dev/null 2>&1 & echo $!", host="local")
    big.link.cut()
    lab.contact("big", "unreachable")

    done = desk.fleet.clean()

    assert done.removed == [] and list(done.uncovered) == ["big"] and branches(lab) == ["orca/far"]
    assert "still run" in listed(done.kept)["job", "server"] and tree.exists()
    assert lab.json("rm", "--exited")["jobs"] == []
    os.kill(int(desk.output("server")), signal.SIGTERM)
    eventually(lambda: names(desk.fleet.clean().removed, "job") == ["server"], "its removal")


@pytest.mark.extended
def test_a_fetched_merge_counts_and_repo_and_age_narrow_it(lab, desk):
    lab.repository()
    other = lab.laptop / "other"
    lab.git("clone", "--quiet", lab.cwd, other)
    desk.work("here")
    desk.work("there", commit("there"), repo=other)
    desk.work("clone", repo=f"local:{other}")
    desk.fleet.pull("there", repo=other)
    lab.git("fetch", "--quiet", other, "orca/there")
    lab.git("merge", "--squash", "FETCH_HEAD")
    lab.git("commit", "--message", "Squashed upstream")
    assert desk.fleet.clean(repo=other).removed == []
    lab.git("fetch", "--quiet", cwd=other)

    assert names(desk.fleet.clean(older_than=3600, dry_run=True).removed, "job") == []
    done = lab.json("clean", "--repo", other, "--yes")

    assert [each["name"] for each in done["removed"]] == ["there", "there", "orca/there"]
    assert names(desk.fleet.clean(repo=f"local:{other}").removed, "job") == ["clone"]
    assert [job.name for job in desk.fleet.jobs()] == ["here"]
