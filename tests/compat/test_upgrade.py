"""A fleet that the first release made, and is still running, is upgraded to today's code."""

import contextlib
import json
from pathlib import Path

import pytest

from orca_proto import VERSION
from tests.compat import release
from tests.compat.release import Release
from tests.lab.agents import equip
from tests.lab.gateway import Device, Gateway
from tests.lab.homes import SIGNED_IN
from tests.lab.terminal import Terminal
from tests.lab.waiting import eventually, is_running

# It counts until the file $GO exists, and leaves its last number in the file `last`.
COUNT = 'i=0; until [ -e "$GO" ]; do i=$((i+1)); echo $i; sleep 0.2; done; echo $i >last'
PLAN = """
[defaults]
host = "{host}"
[[task]]
id = "first"
command = "echo one >first"
[[task]]
id = "running"
needs = ["first"]
command = "until [ -e {go} ]; do sleep 0.2; done; cat first >second"
[[task]]
id = "queued"
needs = ["running"]
command = "cat second >third"
[[task]]
id = "gated"
needs = ["queued"]
gate = "Go on?"
command = "cat third >fourth"
"""


def count_command(name, host, go):
    flags = ["--name", name, "--host", host, "--request-id", f"start-{name}", "--env", f"GO={go}"]
    return ["run", *flags, "--", "sh", "-c", COUNT]


def check_count(lab, job):
    """Its log has every number once and in order, and it ran to its own end."""
    lab.cli("wait", job["name"])
    last = int(Path(job["cwd"], "last").read_text())
    assert lab.cli("logs", job["name"]).out.split() == [str(number + 1) for number in range(last)]


def begin_plan(lab, old, host, go):
    (lab.laptop / "steps.toml").write_text(PLAN.format(host=host, go=go))
    old.json("dispatch", lab.laptop / "steps.toml")
    wanted = ["completed", "dispatched", "pending", "pending"]
    eventually(lambda: [task["state"] for task in old.json("tasks", "list")["tasks"]] == wanted)


def finish_plan(lab):
    eventually(lambda: lab.json("tasks", "show", "steps.gated")["state"] == "gated")
    lab.cli("tasks", "approve", "steps.gated")
    lab.cli("tasks", "wait", "steps")
    assert [len(task["dispatches"]) for task in lab.json("tasks", "list")["tasks"]] == [1, 1, 1, 1]
    lab.cli("merge", "steps")
    assert (lab.cwd / "fourth").read_text() == "one\n"


def add_account(lab, old):
    """A real sign-in needs the provider, so a stand-in signs in and the test writes the credentials."""
    (lab.home / "agents.toml").write_text('[claude]\ncommand = ["sh", "-c", "echo Key?; read key"]\n')
    command = [old.program, "accounts", "add", "work", "--agent", "claude", "--host", "big"]
    with contextlib.closing(Terminal(command, lab.env, lab.cwd)) as signing_in:
        signing_in.sees("Key?")
        signing_in.type("dummy\r")
        assert signing_in.finish() == 0
    (lab.home / "agents.toml").unlink()
    account = accounts(old)["work"]
    for path, content in SIGNED_IN["claude"].items():
        Path(account["path"], Path(path).name).write_text(json.dumps(content))


def accounts(program):
    listed = program.json("accounts", "list", "--host", "big", "--agent", "claude")["accounts"]
    return {account["name"]: account for account in listed}


def processes(program):
    return {job["name"]: (job["id"], job["pid"], job["verdict"]) for job in program.json("ps")["jobs"]}


def test_an_upgrade_keeps_jobs_an_agent_a_plan_a_device_and_an_account(lab, model):
    old, big, go = Release(lab), lab.sshd(), lab.folder / "go"
    equip(big, model, "claude")
    lab.repository()
    added = old.json("hosts", "add", "big", "--ssh-config", lab.ssh_config, "--label", "size=big")
    assert added["relay"]["version"] == release.VERSION

    add_account(lab, old)
    claude = ["--agent", "claude", "--account", "work", "--prompt", "HOLD on"]
    old.json("run", "--host", "big", "--name", "agent", *claude)
    counters = [old.json(*count_command(f"on-{host}", host, go))["jobs"][0] for host in ("big", "local")]
    starts_a_job = "read word; orca-fleet run --name child --wait -- echo got $word"
    old.json("run", "--host", "big", "--name", "driver", "--allow-control", "--", "sh", "-c", starts_a_job)
    begin_plan(lab, old, "big", go)
    eventually(lambda: model.holding, "the agent's first turn")
    assert old.json("prompt", "agent", "Queued before")["jobs"][0]["delivery"] == "queued"

    gateway = Gateway(lab, program=[old.program])
    with Device(old.json("pair", "--scope", "operator")["url"]) as device:
        device_id = device.enter()["welcome"]["id"]
    gateway.stop()
    jobs_before, accounts_before = processes(old), accounts(old)
    daemons_before = [lab.controller_pid(), lab.relay_pid(), lab.relay_pid(big)]

    old.retire()
    assert processes(lab) == jobs_before, "today's command works with the controller that is still running"
    confined = ["run", "--host", "big", "--sandbox", "--", "true"]
    assert "controller is too old for a sandbox" in lab.error(*confined, status=1)["message"]
    lab.cli("hosts", "upgrade", "local")
    assert "big is too old for a sandbox" in lab.error(*confined, status=1)["message"]
    upgraded = lab.json("hosts", "upgrade")["hosts"]

    assert {host["name"]: host["relay"]["version"] for host in upgraded} == {"local": VERSION, "big": VERSION}
    assert not any(map(is_running, daemons_before))
    assert lab.json("hosts", "show", "big")["labels"] == {"size": "big"}
    assert processes(lab) == jobs_before
    assert accounts(lab) == accounts_before
    assert lab.json(*count_command("on-big", "big", go))["jobs"][0]["id"] == counters[0]["id"]

    gateway = Gateway(lab, port=gateway.port)
    with device:
        assert device.enter()["welcome"]["id"] == device_id
        for method, fields in (
            ("stop", {"job": "agent"}),
            ("remove_account", {"name": "work", "agent": "claude", "host": "big"}),
        ):
            assert device.call(method, **fields)["error"]["code"] == "not_allowed", "it has gained nothing"
        assert "agent" in [job["name"] for _, job in device.call("follow")["item"]["jobs"]]
    gateway.stop()

    assert lab.job("agent")["state"] == "working"
    model.release()
    lab.cli("wait", "agent")
    asking = lab.json("prompt", "agent", "ASK", "--wait", status=5)["jobs"][0]
    assert (asking["state"], asking["question"]["options"]) == ("waiting", ["Red", "Blue"])
    lab.cli("answer", "agent", "Blue")
    agent = lab.json("wait", "agent")["jobs"][0]
    assert (agent["state"], agent["account"], agent["pid"]) == ("done", "work", jobs_before["agent"][1])
    assert "hook" in {change["source"] for change in agent["state_history"][-3:]}
    assert "Blue" in agent["last_message"]
    assert model.prompts == ["HOLD on", "Queued before", "ASK"]

    lab.cli("send", "driver", "pelican", "--enter")
    lab.cli("wait", "driver")
    assert "got pelican" in lab.cli("logs", "child").out

    go.touch()
    for job in counters:
        check_count(lab, job)
    lab.cli("merge", "on-big")
    assert (lab.cwd / "last").exists()
    finish_plan(lab)


@pytest.mark.extended
def test_a_controller_on_a_server_is_upgraded_under_its_jobs_and_its_plan(lab):
    old, server, go = Release(lab), lab.sshd("srv"), lab.folder / "go"
    lab.homes.append(server.root / "server")
    lab.repository()
    old.json("hosts", "add", "srv", "--ssh-config", lab.ssh_config)
    before = old.json("controller", "use", "srv")
    assert (before["host"], before["version"]) == ("srv", release.VERSION)
    (counter,) = old.json(*count_command("count", "srv", go))["jobs"]
    old.json("run", "--name", "greeter", "--host", "srv", "--", "sh", "-c", "echo hello; cat")
    begin_plan(lab, old, "srv", go)
    jobs_before = processes(old)

    old.retire()
    lab.terminal("attach", "greeter").sees("hello")  # and it redials in the middle of the upgrade
    refusal = lab.error("run", "--agent", "claude", "--terminal", "count", status=1)
    assert "hosts upgrade" in refusal["hint"]
    after = lab.json("controller", "use", "srv")
    upgraded = lab.json("hosts", "upgrade")["hosts"]

    assert (after["host"], after["version"]) == ("srv", VERSION) and not is_running(before["pid"])
    assert {host["name"]: host["relay"]["version"] for host in upgraded} == {"srv": VERSION}
    assert processes(lab) == jobs_before
    go.touch()
    check_count(lab, counter)
    finish_plan(lab)


def test_a_clone_without_the_release_is_told_how_to_get_it(tmp_path):
    with pytest.raises(AssertionError, match="git fetch --unshallow"):
        release.source_archive(tmp_path)
