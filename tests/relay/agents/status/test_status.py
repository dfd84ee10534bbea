"""Status end to end: from a hook, a sequence or the screen to `ps`, `wait` and `events`."""

import json
import os
import signal
import subprocess

import psutil
import pytest

from orca_fleet import FleetError
from tests.lab.fakes import SCREEN_RULES
from tests.lab.files import contents, under
from tests.lab.waiting import eventually

CURSOR = 'ready = "cursor"'


def hook_of(fakes, name):
    """Runs the hook that the job's agent was given, in that agent's environment."""
    settings = fakes.told(name)[0]["argv"][1]
    with open(settings) as file:
        command = json.load(file)["hooks"]["Stop"][0]["hooks"][0]["command"]
    env = psutil.Process(fakes.fleet.job(name).pid).environ()

    def fire(event, token=None, **fields):
        payload = (
            event if isinstance(event, bytes) else json.dumps({"hook_event_name": event, **fields}).encode()
        )
        own = {"ORCA_FLEET_JOB_LAUNCH": token} if token else {}
        done = subprocess.run(
            command, shell=True, input=payload, env=env | own, capture_output=True, timeout=30
        )
        assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")

    fire.token = env["ORCA_FLEET_JOB_LAUNCH"]
    return fire


def test_hooks_spool_while_the_relay_is_down_and_bad_ones_do_no_harm(fakes, lab):
    fleet = fakes.fleet
    fakes.run("a", f'hooks = "claude"\n{SCREEN_RULES}', {"reports": False})
    fire = hook_of(fakes, "a")
    fire("UserPromptSubmit", prompt="First \x1b[31mtask", session_id="one", model="m")
    fire("PermissionRequest", tool_name="Bash", tool_input={"command": "make"})
    assert fakes.rest("a").question.text == "Bash: make"

    relay = lab.relay_pid()
    lab.kill(relay, signal.SIGSTOP)
    fire("PostToolUse", tool_name="Bash", tool_input={"command": "make"})
    fire("Stop", last_assistant_message="Finished \ud83d", session_id="two")
    for bad in (b"", b"{", b"[" * 100_000, b'{"hook_event_name": ["Stop"]}', b"\xff", os.urandom(9 << 20)):
        fire(bad)
    fire("StopFailure", token="from another launch")
    lab.kill(relay)
    (job,) = fleet.wait("a", until=["done"], timeout=60)
    assert (job.last_message, job.conversation, job.prompt, job.model) == (
        "Finished ?",
        "two",
        "First task",
        "m",
    )
    told = [
        event.type for event in fleet.events() if event.type[4:] in ("working", "waiting", "done", "blocked")
    ]
    assert told == ["job.done", "job.working", "job.waiting", "job.working", "job.done"]
    assert "its turn ended (Stop) (from its hooks)" in lab.cli("show", "a").out

    state = lab.relay_paths().state
    eventually(lambda: not any((state / "jobs" / job.id / "hooks").iterdir()))
    stored = contents(under(lab.home))
    assert stored and not [path for path, data in stored.items() if fire.token.encode() in data]


def test_an_interrupt_with_no_hook_is_inferred_only_if_the_agent_returns_to_its_prompt(fakes):
    fleet = fakes.fleet
    fakes.run("menu", SCREEN_RULES, {"escape_closes_a_menu": True}, prompt="HOLD")
    fleet.send("menu", keys=["esc"])
    fakes.run("a", SCREEN_RULES, prompt="HOLD")
    fleet.prompt("a", "Queued behind it")
    job = fleet.interrupt("a")
    assert (job.state, job.interrupted, job.state_source, job.delivery) == ("done", True, "screen", "failed")
    fleet.interrupt("a")
    assert fakes.told("a")[1:] == fakes.told("menu")[1:] == ["HOLD", {"key": "escape"}]
    assert fleet.job("menu").state == "working"


def test_a_row_from_disk_satisfies_no_wait_until_something_confirms_it(fakes, lab):
    fleet = fakes.fleet
    script = r"""printf '\033]9999;{"state":"done"}\007> '; until [ -e go ]; do sleep 0.1; done; clear
        touch cleared; until [ -e back ]; do sleep 0.1; done; printf '> '; sleep 600"""
    (lab.home / "agents.toml").write_text(
        f'[a]\ncommand = ["sh", "-c", {json.dumps(script)}]\n{SCREEN_RULES}'
    )
    fleet.run(agent="a", name="a", cwd=lab.cwd)
    fakes.rest("a")
    relay = lab.relay_pid()
    lab.kill(relay, signal.SIGSTOP)
    (lab.cwd / "go").touch()
    eventually((lab.cwd / "cleared").exists)
    lab.kill(relay)
    eventually(lambda: (job := fleet.job("a")).verdict == "live" and not job.state_confirmed)
    assert "done?" in lab.cli("ps").out
    with pytest.raises(FleetError, match="timed out"):
        fleet.wait("a", timeout=0.5)
    (lab.cwd / "back").touch()
    assert fakes.rest("a").state_confirmed


def test_any_command_may_report_and_a_wait_still_means_its_exit(lab):
    lab.run("a", r"""printf '\033]9999;{"state":"waiting","toolName":"rm"}\033\\'; read x""")
    assert lab.json("wait", "a", "--until", "waiting")["jobs"][0]["question"]["text"] == "rm"
    lab.cli("wait", "a", "--timeout", "0.3", status=4)
    lab.cli("answer", "a", "allow", status=2)
    lab.cli("send", "a", "--enter")
    assert "exited before it was done" in lab.error("wait", "a", "--until", "done", status=1)["message"]
    assert (lab.job("a")["state"], lab.job("a")["question"]) == (None, None)


def test_ps_watch_puts_those_that_need_a_person_first(fakes, lab):
    fakes.run("busy", CURSOR, prompt="HOLD")
    fakes.run("later", CURSOR, prompt="Hello")
    watching = lab.terminal("ps", "--watch")

    def rows():
        return [
            (words[0], words[4])
            for line in watching.text().splitlines()[1:]
            if len(words := line.split()) > 4
        ]

    eventually(lambda: rows() == [("later", "done"), ("busy", "working")], watching.text)
    fakes.release("busy")
    fakes.fleet.prompt("later", "ASK")
    eventually(lambda: rows() == [("later", "waiting"), ("busy", "done")], watching.text)
    watching.sees("May I?")
    watching.type("\x03")
    watching.finish()
    assert watching.mode(25) and not watching.mode(1049)
