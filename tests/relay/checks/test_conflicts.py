"""A conflict goes to an agent: between a task's needs, and in `sync --resolve`."""

import pytest

from tests.lab.planner import night

HAS_BOTH = "grep -q left README && grep -q right README && ! grep -q '<<<' README"
RESOLVES = {"resolve": True, "agent": "night", "prefer": "structured"}


def test_an_agent_resolves_the_conflict_of_a_task_s_needs_and_the_check_runs_on_the_outcome(lab, planner):
    fleet, sides = planner.fleet, ["left", "right", "third"]
    lab.commit({"manual": "<<<<<<< ours\n"})
    planner.run("own", "RUN echo own >README")
    fleet.wait("own")
    planner.dispatch(
        "p",
        **{side: f"echo {side} >README" for side in sides},
        command={"command": "cp README seen", "needs": sides, "check": HAS_BOTH, **RESOLVES},
        stubborn=night(needs=sides, resolve=True, attempts=1, fixes=1, **{"env.STUBBORN": "1"}),
        given={
            "job": "own",
            "prompt": "RUN orca-fleet worker done --summary ok",
            "needs": ["left"],
            "resolve": True,
        },
        blocked={"command": "true", "needs": sides},
        later=night(needs=sides),
    )
    tasks = planner.end("p")

    assert (tasks["command"].state, tasks["command"].attempts) == ("completed", 1)
    assert tasks["command"].remarks == ["night resolved the conflict between left, right, third in README"]
    assert planner.read("command", "seen").split() == sides
    assert "<<<" not in lab.git("log", "-p", "-m", "orca/p.command", "--", "README")
    assert all(
        lab.git("merge-base", tasks[side].commit, "orca/p.command") == tasks[side].commit for side in sides
    )
    assert tasks["stubborn"].state == "failed" and "markers are left in README" in tasks["stubborn"].reason
    assert tasks["given"].state == "completed" and planner.read("given", "README").split() == ["own", "left"]
    assert tasks["blocked"].state == "blocked"
    assert "p.command.merge" not in [job.name for job in fleet.jobs(all=True)]

    assert "have an agent" in lab.error("tasks", "retry", "blocked", "--resolve", status=1)["message"]
    (later,) = (each for each in fleet.report().failed if each.name == "p.later")
    lab.cli(*later.next.split()[1:])
    assert planner.end("p")["later"].state == "completed" and planner.read("later", "README").split() == sides


@pytest.mark.parametrize("flags", [[], ["--rebase"]])
def test_sync_hands_a_conflict_to_the_agent_and_finishes_the_merge_for_it(lab, planner, flags):
    fleet, commit = planner.fleet, "RUN echo left >README; git commit -qam Left"
    job = planner.run("a", commit, check=f"{planner.note('check')}; ! grep '<<<' README")
    planner.run("stubborn", commit, env={"STUBBORN": "1"})
    fleet.run(["sh", "-c", "echo left >README"], name="command")
    fleet.wait("a", "stubborn", "command")
    fleet.stop("a")
    tip = lab.commit({"README": "right\n"})
    assert "--resolve" in lab.error("sync", "stubborn", *flags, status=1)["hint"]

    assert "asked to resolve" in lab.cli("sync", "a", "stubborn", "--resolve", *flags).err

    lab.cli("wait", "a")
    assert planner.notes() == ["check", "check"] and sorted(planner.read("a", "README").split()) == [
        "left",
        "right",
    ]
    assert lab.git("status", "--porcelain", cwd=job.worktree.path) == ""
    assert fleet.job("a").worktree.base == tip and [
        each.path for each in fleet.diff("a", stat=True).files
    ] == ["README"]
    lab.cli("wait", "stubborn", status=1)
    assert "markers are left in README" in fleet.job("stubborn").check.reason
    assert "no agent" in lab.error("sync", "command", "--resolve", status=1)["message"]
