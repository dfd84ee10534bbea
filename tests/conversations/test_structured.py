"""The real agents on their protocols, with only the model scripted."""

import json
from pathlib import Path

import grpc
import pytest

from orca_fleet import Fleet, FleetError
from orca_machine.paths import controller_paths
from orca_proto import job_variables
from orca_proto.v1.agents_pb2 import MODE_STRUCTURED, AgentIntent
from orca_proto.v1.controller_pb2_grpc import ControllerStub
from orca_proto.v1.model_pb2 import Intent
from orca_proto.v1.run_pb2 import RunRequest
from tests.lab.agents import equip
from tests.lab.waiting import eventually

pytestmark = pytest.mark.timeout(400)
SLOW = 120


def rest(fleet, job):
    return fleet.wait(job, timeout=SLOW)[0]


def turn(fleet, job, text):
    fleet.prompt(job, text)
    return rest(fleet, job)


def run_as_task(lab, agent, prompt):
    wanted = AgentIntent(agent=agent, prompt=prompt, prefer=MODE_STRUCTURED)
    intent = Intent(tty=True, folder=bytes(lab.cwd), agent=wanted, task="plan.task")
    with grpc.insecure_channel(f"unix:{controller_paths(lab.home).socket}") as channel:
        ControllerStub(channel).StartJob(RunRequest(request_id="task", host="local", name="a", intent=intent))


def test_a_permission_is_answered_after_the_relay_and_the_controller_were_killed(lab, big, model):
    equip(big, model, "claude")
    lab.repository()
    run = ["run", "--host", "big", "--agent", "claude", "--prefer", "structured", "--name", "fix"]
    job = lab.json(*run, "--prompt", "WRITE fix.txt fixed")["jobs"][0]
    assert (job["mode"], job["downgrades"], job["delivery"]) == ("structured", [], "started")
    asked = lab.json("wait", "fix", status=5)["jobs"][0]["question"]
    assert asked["kind"] == "permission" and "fix.txt" in asked["text"]
    assert lab.json("prompt", "fix", "/help me")["jobs"][0]["delivery"] == "queued"
    before = lab.cli("logs", "fix").out

    lab.kill(lab.controller_pid())
    lab.kill(lab.relay_pid(big))
    lab.contact("big", "connected")
    lab.cli("answer", "fix", "allow", "--question", asked["id"])
    done = lab.json("wait", "fix")["jobs"][0]
    assert (done["state"], done["last_message"], done["pid"]) == ("done", "Done.", job["pid"])
    assert Path(job["worktree"]["path"], "fix.txt").read_text() == "fixed\n"
    assert model.prompts == ["WRITE fix.txt fixed", "Message: /help me"]
    log = lab.cli("logs", "fix").out
    assert (
        log.startswith(before) and log.count("> WRITE fix.txt fixed\nOn it.\n* Write: fix.txt\n? Write") == 1
    )

    chat = lab.terminal("attach", "fix")
    chat.sees("/help me")
    chat.type(b"ASK\r")
    chat.sees("2. Blue")
    chat.type(b"2\r")
    chat.sees("You answered")
    chat.type(b"\x1c")
    chat.sees("detached")
    with Fleet(lab.home) as fleet:
        assert "Blue" in rest(fleet, "fix").last_message
        kinds = [each.type for each in fleet.transcript("fix", events=True)]
        assert (kinds.count("permission"), kinds.count("question"), kinds.count("turn_end")) == (1, 1, 3)
        (spent,) = fleet.usage(by="job").usage
        assert (spent.key, spent.messages, spent.input_tokens, spent.output_tokens) == ("fix", 5, 500, 100)
        assert spent.cost_usd > 0
        for refused in (lambda: fleet.send("fix", "x"), lambda: fleet.answer("fix", allow=True)):
            with pytest.raises(FleetError, match=r"takes no keys|asking nothing"):
                refused()


@pytest.mark.parametrize("name", ["claude", "codex", "gemini", "opencode"])
def test_each_protocol_asks_is_interrupted_fails_and_resumes_with_its_history(lab, start, model, name):
    fleet = start(name)
    run_as_task(lab, name, "WRITE one.txt pelican")
    assert rest(fleet, "a").question.kind == "permission"
    fleet.answer("a", allow=True)
    first = rest(fleet, "a")
    assert (first.mode, first.state, first.last_message) == ("structured", "done", "Done.")
    assert (lab.cwd / "one.txt").read_text() == "pelican\n"
    blocks = [(each.type, each.role) for each in fleet.transcript("a")]
    said = ("text", "assistant")
    assert blocks == [("text", "user"), said, ("tool_call", "assistant"), ("tool_result", "tool"), said]
    (spent,) = fleet.usage().usage
    assert (spent.key, spent.messages, spent.input_tokens, spent.output_tokens) == (name, 2, 200, 40)
    (found,) = fleet.history("pelican").conversations
    assert (found.id, found.job, found.cwd) == (first.conversation, "a", str(lab.cwd))

    # Codex has a sandbox in place of a question.
    reporting = f"touch ${job_variables.REPORTS}/written" if name == "codex" else "orca-fleet worker --help"
    assert turn(fleet, "a", f"RUN {reporting}").state == "done"
    assert name != "codex" or (lab.relay_paths().jobs / first.id / "reports/written").exists()

    assert turn(fleet, "a", "WRITE two.txt no").state == "waiting"
    fleet.answer("a", allow=False)
    assert rest(fleet, "a").state == "done" and not (lab.cwd / "two.txt").exists()
    fleet.prompt("a", "HOLD")
    eventually(lambda: model.holding)
    assert fleet.interrupt("a").interrupted
    failed = turn(fleet, "a", "FAIL")
    assert failed.state == "blocked" and "refuses" in failed.state_reason
    assert b"unknown message" not in b"".join(fleet.logs("a"))

    with pytest.raises(FleetError, match="not known to have exited"):
        fleet.resume("a")
    fleet.stop("a")
    again = fleet.resume("a")
    assert (again.name, again.mode, again.conversation) == ("a", "structured", first.conversation)
    assert again.task is None and again.id != first.id and fleet.job(first.id).successor == again.id
    last = turn(fleet, "a", "And now?")
    assert last.state == "done" and "pelican" in json.dumps(model.requests[-1])
    assert [each["how"] for each in last.lease.chain] == ["started", "resumed"]
