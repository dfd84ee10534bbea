"""The real agent CLIs as workers on three SSH hosts, with only the model scripted."""

import contextlib

import pytest

from tests.lab.agents import equip
from tests.lab.model import ScriptedModel
from tests.lab.waiting import eventually

WORKERS = {"a": ["claude"], "b": ["codex"], "c": ["gemini", "opencode"]}


def command(name, *needs, **keys):
    return {"command": f"ls {' '.join(needs)} > {name}", "needs": needs, **keys}


@pytest.mark.timeout(600)
@pytest.mark.extended
def test_a_dozen_tasks_cross_three_hosts_and_a_gate(lab, planner):
    def report(name, host):
        """In the words of the contract."""
        return f"RUN {lab.relay_paths(hosts[host]).bin}/orca-fleet worker done --summary did-{name}"

    def agent(name, program, *needs, work=(), **keys):
        """None is given leave to run commands: a permission dialog would hold the plan up."""
        host = next(host for host, programs in WORKERS.items() if program in programs)
        return {"agent": program, "prompt": "\n".join([*work, report(name, host)]), "needs": needs, **keys}

    hosts = {name: lab.host(name) for name in WORKERS}
    with contextlib.closing(ScriptedModel()) as model:
        for name, programs in WORKERS.items():
            equip(hosts[name], model, *programs)
        edits = ["--permission-mode", "acceptEdits"]
        plan = planner.write(
            "shop",
            top="max_parallel = 4",
            schema=command("schema", host="c"),
            api=agent(
                "api", "claude", "schema", work=["WRITE api yes"], agent_args=edits, check="test -s api"
            ),
            ui=agent("ui", "codex", "schema", work=["RUN orca-fleet worker heartbeat && cp schema ui"]),
            joined=command("joined", "api", "ui", host="c"),
            review=agent("review", "gemini", "joined"),
            audit=agent("audit", "opencode", "joined"),
            docs=command("docs"),
            lint=command("lint", "docs"),
            bench=command("bench", "joined", host="b"),
            package=command("package", "lint", "bench"),
            ship=command("ship", "package", gate="Ship it?"),
            last={"command": "touch last", "needs": ["ship", "review", "audit"]},
        )
        watching = lab.terminal("dispatch", plan, "--wait", columns=120, rows=60)
        eventually(planner.fleet.inbox, "the gate", 400)
        assert [(each.type, each.task) for each in planner.fleet.inbox()] == [("gate", "ship")]
        watching.sees("Ship it? (`tasks approve shop.ship`)")
        lab.cli("tasks", "approve", "ship")
        tasks = {task.id: task for task in planner.fleet.wait_for_plan("shop", timeout=300)}
        watching.sees("shop: 12 completed")

        assert [(tasks[name].host, tasks[name].summary) for name in ("api", "ui", "review", "audit")] == [
            *(("a", "did-api"), ("b", "did-ui"), ("c", "did-review"), ("c", "did-audit"))
        ]
        assert {task.attempts for task in tasks.values()} == {1}
        assert set(planner.files("shop.last")) == {"README", *tasks} - {"review", "audit"}

        planner.fleet.run(agent="codex", name="idle", host="b", prompt="Hello")
        planner.fleet.wait("idle", timeout=120)
        planner.fleet.add_task("shop", "more", job="idle", prompt=f"RUN touch more\n{report('more', 'b')}")
        assert planner.end("shop")["more"].summary == "did-more" and "more" in planner.files("shop.more")
