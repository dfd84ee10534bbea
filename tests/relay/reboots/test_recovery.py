"""What a host does by itself after a reboot."""

import json
import os
import signal

import pytest

from orca_relay.reboots.rules import GO_ON, QUOTE
from tests.lab.planner import DONE, night
from tests.lab.reboots import Machine
from tests.lab.waiting import eventually

DAY = 86400


@pytest.fixture
def machine(lab, planner):
    return Machine(lab)


def waits(planner, word, flag="go"):
    """A line of shell that notes the word, and then lasts until the flag is released."""
    return f"{planner.note(word)}; {planner.until(flag)}"


@pytest.mark.parametrize("orderly", [True, False])
def test_tasks_go_on_with_no_attempt_spent_and_a_command_does_not_run_twice(lab, planner, machine, orderly):
    lab.cli("hosts", "set", "big", "--slots", "9")
    check = f"touch cache; {waits(planner, 'check')}; test -e fixed"
    planner.dispatch(
        "p",
        turn=night("RUN echo early >>early", f"RUN {waits(planner, 'turn')}", attempts=1),
        checked=night("FIX touch fixed", check=check, attempts=1),
        forgetful={
            "prompt": f"RUN echo x >>kept; {waits(planner, 'forgetful')}\nRUN {DONE} ok",
            "attempts": 1,
        },
        again={"command": f"echo x >>runs; {waits(planner, 'again')}", "restart": True},
        once={"command": waits(planner, "once"), "attempts": 3},
        last={"command": "true", "needs": ["turn", "checked", "forgetful", "again"]},
    )
    planner.has_noted("turn", "check", "forgetful", "again", "once")
    conversation = planner.fleet.job("p.turn").conversation
    planner.fleet.prompt("p.turn", "RUN touch queued")
    lab.cli("controller", "stop")

    machine.reboot(orderly=orderly)
    eventually(
        lambda: all(planner.notes().count(each) == 2 for each in ("turn", "check", "forgetful", "again")),
        planner.notes,
    )
    assert not lab.controller_pid()
    planner.release("go")

    tasks = planner.end("p")
    assert {name: (task.state, task.attempts) for name, task in tasks.items()} == {
        **dict.fromkeys(("turn", "checked", "forgetful", "again", "last"), ("completed", 1)),
        "once": ("failed", 1),
    }
    assert planner.notes().count("once") == 1 and "restart = true" in tasks["once"].reason
    first, *later = planner.told("p.turn")
    assert later == [GO_ON + QUOTE + first, "RUN touch queued"]
    assert planner.fleet.job("p.turn").conversation == conversation
    assert "new conversation" in tasks["forgetful"].remarks[0]
    assert planner.files("last") == ["README", "early", "fixed", "kept", "queued", "runs"]
    assert planner.read("last", "runs") == planner.read("last", "kept") == "x\nx"
    assert not planner.told("two writers")


def test_a_prompt_that_the_agent_had_not_yet_read_outlasts_two_reboots(lab, planner, machine):
    fleet = planner.fleet
    planner.run("slow", "Nothing")
    (job,) = fleet.wait("slow")
    os.kill(job.pid, signal.SIGSTOP)
    fleet.prompt("slow", prompt := f"RUN {waits(planner, 'late')}; touch late")

    for times in (1, 2):
        machine.reboot()
        eventually(lambda: planner.notes().count("late") == times, planner.notes)  # noqa: B023
    planner.release("go")

    fleet.wait("slow")
    assert planner.told("slow")[1:] == [GO_ON + QUOTE + prompt] * 2
    assert "late" in planner.files("slow")


def test_jobs_go_on_with_their_grant_prompts_and_check_and_idle_ones_wait(lab, planner, machine):
    fleet, listed = planner.fleet, lab.laptop / "listed"
    lab.cli("hosts", "set", "big", "--slots", "9")
    start_child = "test -e begun || orca-fleet run --name child --wait -- true; touch begun"
    boss = planner.run("boss", f"RUN {start_child}; {waits(planner, 'boss')}", allow_control=True)
    planner.run("checked", "Nothing", check=waits(planner, "check"))
    planner.run("idle", "Nothing")
    planner.run("stopped", f"RUN {waits(planner, 'stopped', 'never')}")
    server = fleet.run(["sh", "-c", waits(planner, "server")], name="server", restart=True)
    fleet.run(["sh", "-c", waits(planner, "plain")], name="plain")
    planner.has_noted("boss", "check", "stopped", "server", "plain")
    fleet.wait("idle")
    fleet.prompt("boss", f"RUN orca-fleet --json ps >{listed}; orca-fleet run --name second --wait -- true")
    waiting = lab.background("--json", "wait", boss.id, "checked", server.id)

    machine.shut_down()
    lab.contact("big", "unreachable")
    lab.cli("stop", "stopped", status=3)
    machine.boot()
    eventually(
        lambda: all(planner.notes().count(each) == 2 for each in ("boss", "check", "server")), planner.notes
    )
    planner.release("go")

    waited = {job["name"]: job for job in json.loads(waiting.communicate(timeout=60)[0])["jobs"]}
    assert waiting.returncode == 0 and waited["boss"]["id"] != boss.id
    assert (waited["checked"]["check"]["state"], waited["server"]["exit_code"]) == ("passed", 0)
    assert waited["server"]["cwd"] == server.cwd
    assert len(planner.told("boss")) == 3 and len(planner.told("checked")) == 1
    assert [job["name"] for job in json.loads(listed.read_text())["jobs"]] == ["child"]
    assert fleet.job("second").exit_code == 0
    assert fleet.job("stopped").verdict == "exited" and planner.notes().count("plain") == 1
    assert "ended by a reboot; a prompt resumes it" in lab.cli("ps").out
    assert fleet.prompt("idle", "More").verdict == "live"
    assert fleet.wait("idle") and planner.told("idle") == ["Nothing", "More"]


def test_after_a_long_downtime_nothing_goes_on_until_a_person_says_so(lab, planner, machine, webhook):
    fleet = planner.fleet
    fleet.add_alert_rule(webhook=webhook.url)
    lab.cli("hosts", "set", "big", "--slots", "9")
    planner.run("agent", f"RUN {waits(planner, 'agent')}")
    fleet.run(["sh", "-c", waits(planner, "server")], name="server", restart=True)
    planner.dispatch("p", a=night(f"RUN {waits(planner, 'task')}"), b={"command": "true", "needs": ["a"]})
    planner.dispatch("q", once=waits(planner, "once"))
    planner.has_noted("agent", "server", "task", "once")

    machine.reboot(down_for=DAY)
    assert "not run twice" in planner.end("q")["once"].reason
    fleet.remove_plan("q")
    assert "down for 24 hours" in planner.message("held").text
    lab.cli("wait", "agent", "server", status=5)
    assert "down for 24 hours" in webhook.gets(None, "held")["text"]
    machine.reboot()  # a short downtime does not undo that
    lab.contact("big", "connected")
    eventually(lambda: "resume --all" in fleet.task("p.a").reason)
    assert {job.recovery for job in fleet.jobs()} == {"held"} and len(planner.notes()) == 4
    assert len(fleet.inbox()) == 1
    assert {each.name for each in fleet.report().waiting} == {"agent", "server", "p.a"}

    planner.release("go")
    resumed = lab.json("resume", "--all")["jobs"]
    assert {job["name"] for job in resumed} == {"agent", "server"}
    assert {task.state for task in planner.end("p").values()} == {"completed"}
    lab.cli("wait", "agent", "server")
    assert sorted(planner.notes()) == sorted(["once", *["agent", "server", "task"] * 2])
    assert len({each["id"] for each in webhook.taken if each["event"] == "held"}) == 1
    assert not fleet.inbox() and "no job was waiting" in lab.cli("resume", "--all").out


def test_a_lost_conversation_and_a_loop_of_reboots_hold_the_job_and_keep_its_work(lab, planner, machine):
    fleet = planner.fleet
    lost = planner.run("lost", f"RUN touch work; {waits(planner, 'lost')}")
    fleet.run(["sh", "-c", waits(planner, "loop")], name="loop", restart=True, cwd="~")
    planner.has_noted("lost")
    planner.lose_conversations()

    for boots in range(1, 7):
        eventually(lambda: planner.notes().count("loop") == boots, planner.notes)  # noqa: B023
        machine.reboot()

    eventually(lambda: {job.recovery for job in fleet.jobs()} == {"held"}, fleet.jobs)
    assert "6 reboots in a row" in fleet.job("loop").recovery_reason
    assert "could not go on" in fleet.job("lost").recovery_reason and fleet.job("lost").id == lost.id
    assert planner.files("lost") == ["README", "work"]
    resumed = lab.cli("resume", "--all", status=1)
    assert "loop" in resumed.out and fleet.job("loop").verdict == "live"
    assert "lost could not go on" in resumed.err and "run --worktree lost --agent night" in resumed.err
    assert planner.run("anew", worktree="lost").cwd == lost.cwd


def test_restart_runs_a_command_again_in_its_folder_and_an_agent_goes_on(lab, planner):
    fleet = planner.fleet
    first = fleet.run(
        ["sh", "-c", f"echo $WORD >>runs; {waits(planner, 'server')}"], name="server", env={"WORD": "hi"}
    )
    agent = planner.run("agent", f"RUN {waits(planner, 'agent')}")
    unnamed = fleet.run(["true"])
    planner.has_noted("server", "agent")
    eventually(lambda: not fleet.job(unnamed.id).worktree, "an unchanged worktree's removal")

    again = lab.json("restart", "server", "agent", unnamed.name)["jobs"]
    planner.release("go")

    assert [job["name"] for job in again] == ["server", "agent", unnamed.name]
    lab.cli("wait", "server", "agent", unnamed.name)
    assert fleet.job("server").cwd == first.cwd and planner.read("server", "runs") == "hi\nhi"
    assert fleet.job("agent").conversation == agent.conversation and len(planner.told("agent")) == 2
    assert fleet.job(first.id).successor == again[0]["id"]
    assert "for a command" in lab.error("run", "--agent", "night", "--restart", status=2)["message"]
