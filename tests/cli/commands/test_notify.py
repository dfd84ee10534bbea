"""`notify` as a user meets it."""

import json
import shlex
import signal

import pytest

from orca_fleet import Fleet, FleetError
from tests.lab.files import under
from tests.lab.waiting import eventually, is_running


def says(state, **fields):
    return f"printf '\\033]9999;%s\\007' {shlex.quote(json.dumps({'state': state, **fields}))}; "


def until(path):
    return f"while [ ! -e {path} ]; do sleep 0.05; done; "


def test_a_later_host_alerts_with_no_controller_and_through_its_relays_death(lab, webhook):
    rule = lab.json("notify", "add", "--webhook", f"{webhook.url}/secret-path")
    big, go = lab.host("big"), lab.folder / "go"
    script = [
        says("waiting", interactivePrompt="Which \x1b[31mone?"),
        says("blocked", lastAssistantMessage="out of credit"),
        says("working", prompt="more") + says("done", lastAssistantMessage="All green") + "exit 3",
    ]
    job = lab.run("a", "".join(until(f"{go}{number}") + step for number, step in enumerate(script)))
    lab.kill(lab.controller_pid())

    go.with_name("go0").touch()
    waiting = webhook.gets("a", "waiting")
    assert (waiting["host"], waiting["job_id"], waiting["text"]) == ("big", job["id"], r"Which \x1b[31mone?")
    assert (waiting["title"], waiting["question"]["kind"]) == ("a is waiting for you", "question")

    # One alert is queued when the relay dies, and two more happen while there is none.
    webhook.status = 503
    go.with_name("go1").touch()
    eventually(lambda: [post.status for post in webhook.posts].count(503) >= 2, "a second try")
    relay = lab.relay_pid(big)
    lab.kill(relay, signal.SIGSTOP)
    go.with_name("go2").touch()
    eventually(lambda: not is_running(job["pid"]), "the job's end")
    lab.kill(relay)
    webhook.status = 200

    assert webhook.gets("a", "exited")["exit_code"] == 3
    assert lab.controller_pid() is None
    assert [(each["event"], each["text"]) for each in webhook.taken[1:3]] == [
        ("blocked", "out of credit"),
        ("done", "All green"),
    ]
    refused = {post.headers["Idempotency-Key"] for post in webhook.posts if post.status == 503}
    assert refused == {webhook.taken[1]["id"]}

    def tally():
        return {each["host"]: each for each in lab.json("notify", "list")["rules"][0]["tallies"]}.get(
            "big", {}
        )

    eventually(lambda: tally().get("delivered") == 4, tally)
    lab.cli("hosts", "upgrade", "big", "--force")
    lab.run("b", "true")
    webhook.gets("b", "exited")
    assert len({each["id"] for each in webhook.taken}) == len(webhook.taken) == 5
    assert "secret-path" not in "".join(
        lab.cli(*words).out for words in (["notify", "list"], ["hosts", "logs", "big"])
    )

    # A removal reaches a host that was away, and a host that is removed falls silent.
    marker = lab.json("notify", "add", "--host", "big", "--command", "cat >> alerts")
    big.link.cut()
    lab.contact("big", "unreachable")
    assert "big will go on with the rule" in lab.cli("notify", "remove", rule["id"]).err
    assert lab.error("notify", "test", marker["id"], status=3)["code"] == "unreachable"
    big.link.restore()
    lab.contact("big", "connected")
    lab.cli("notify", "test", marker["id"])
    lab.run("c", "true")
    eventually(lambda: '"job":"c"' in (big.home / "alerts").read_text(), "the command's alert")
    job = lab.run("d", until(go))
    lab.cli("hosts", "remove", "big")
    go.touch()
    eventually(lambda: not is_running(job["pid"]), "the job's end")
    lab.add("big")
    lab.run("e", "true")
    eventually(lambda: '"job":"e"' in (big.home / "alerts").read_text(), "the command's alert")
    assert '"job":"d"' not in (big.home / "alerts").read_text()
    assert len(webhook.taken) == 5


def test_a_command_gets_a_jobs_text_only_as_json_and_failures_are_shown(lab, webhook):
    lab.cli("run", "--name", "earlier", "--wait", "--", "true")
    heard, text = lab.laptop / "heard", "$(touch pwned) `touch pwned` '; touch pwned\n\u00e9"
    add = ("notify", "add", "--on", "done", "--command", "cat >> heard", "--request-id", "one")
    rule = lab.json(*add)
    with Fleet(lab.home) as fleet:
        assert fleet.add_alert_rule(command="cat >> heard", on="done").id == rule["id"]
        broken = fleet.add_alert_rule(command="echo no pager >&2; exit 7", on=["exited"])
        webhook.status = 404
        gone = fleet.add_alert_rule(webhook=webhook.url, on=["exited"])

        lab.run("a", says("done", lastAssistantMessage=text))
        eventually(lambda: heard.exists() and heard.read_text().endswith("\n"), "the alert")
        assert [json.loads(line)["text"] for line in heard.read_text().splitlines()] == [text]
        assert not under(lab.folder, "pwned")

        def fared():
            return {each.id: each.tallies[0] for each in fleet.alert_rules()}

        eventually(lambda: fared()[broken.id].failure and fared()[gone.id].failure, fared)
        assert (fared()[broken.id].pending, fared()[gone.id].pending, fared()[gone.id].dropped) == (1, 0, 1)
        assert [json.loads(post.body)["job"] for post in webhook.posts] == ["a"]
        assert "local: the server answered 404" in lab.cli("notify", "list").err
        assert "status 7: no pager" in lab.error("notify", "test", broken.id, status=1)["message"]

        fleet.remove_alert_rule(rule["id"])
        assert lab.json(*add)["id"] == rule["id"]
        assert rule["id"] not in fared()
        for wish in ({}, {"command": "x", "webhook": webhook.url}, {"command": "x", "hosts": ["nowhere"]}):
            with pytest.raises(FleetError, match=r"either a command or a webhook|no host 'nowhere'"):
                fleet.add_alert_rule(**wish)
    assert lab.error("notify", "remove", "nothing", status=2)["code"] == "not_found"


def test_a_workers_question_and_a_tasks_last_failure_are_told_with_no_controller(lab, planner, webhook):
    lab.cli("notify", "add", "--webhook", webhook.url, "--on", "task-failed,question")
    planner.dispatch(
        "p",
        asks={"prompt": f"RUN {planner.until('go')}; orca-fleet worker ask 'Which database?'"},
        fails={"command": f"{planner.until('go')}; exit 4", "attempts": 2},
    )
    lab.kill(lab.controller_pid())
    planner.release("go")

    question, failure = webhook.gets("p.asks", "question"), webhook.gets("p.fails.2", "task-failed")
    assert (question["title"], question["text"]) == ("p.asks has a question", "Which database?")
    assert (failure["title"], failure["task"]) == ("p.fails has failed", "p.fails")
    assert "4" in failure["text"] and len(webhook.posts) == 2
