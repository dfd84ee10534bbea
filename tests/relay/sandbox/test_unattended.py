"""Plans, structured sessions, checks and reboots, with a stand-in agent."""

import pytest

from tests.lab import homes
from tests.lab.planner import night
from tests.lab.reboots import Machine
from tests.lab.waiting import eventually

LOOK = "(cat ~/.ssh/id 2>/dev/null || echo inside)"
# The stand-in keeps its conversation beside this file, which is then in the sandbox's own /tmp.
TOLD = {"TOLD": "/tmp/told"}


def test_a_plans_agents_their_checks_and_what_builds_on_them_are_confined(lab, planner):
    homes.write(lab.laptop, {".ssh/id": "outside\n"})
    lab.commit({"orca-fleet.toml": '[sandbox]\ndefault = true\nhosts = ["a.test"]\n'})
    agent = night(f"RUN {LOOK} >agent", check="test ! -e ~/.ssh/id") | {"env.TOLD": TOLD["TOLD"]}
    planner.dispatch(
        "plan",
        agent=agent,
        after={"command": f"{LOOK} >after", "needs": ["agent"]},
        released={"command": f"{LOOK} >released", "needs": ["agent"], "sandbox": False},
        alone=f"{LOOK} >alone",
        asked={"command": f"curl -s no.test; {LOOK} >asked", "sandbox": True},
    )
    assert {task.state for task in planner.end("plan").values()} == {"completed"}
    assert planner.fleet.job("plan.after").sandbox.hosts == ["a.test"]
    lab.cli("merge", "plan")
    inside = {
        name
        for name in ("agent", "after", "released", "alone", "asked")
        if "inside" in (lab.cwd / name).read_text()
    }
    assert inside == {"agent", "after", "asked"}
    eventually(
        lambda: not list(lab.relay_paths().sandboxes.iterdir()), "the sandboxes to go with their worktrees"
    )
    assert lab.job("plan.asked")["sandbox"]["refused"] == ["no.test:80"]
    eventually(lambda: "no.test" not in lab.cli("inbox").out, "the refusal to go with its worktree")


@pytest.mark.extended
def test_after_a_reboot_an_agent_and_a_command_go_on_in_their_sandboxes(lab, planner):
    machine = Machine(lab, sandboxes=True)
    homes.write(machine.host.home, {".ssh/id": "outside\n"})
    script = f"{LOOK} >>$ORCA_FLEET_JOB_NAME; [ -e ~/begun ] || {{ touch ~/begun; sleep 1000; }}"
    planner.dispatch(
        "plan",
        agent=night(f"RUN {script}", sandbox=True) | {"env.TOLD": TOLD["TOLD"]},
        command={"command": script, "sandbox": True, "restart": True},
    )
    eventually(lambda: len(list(lab.relay_paths(machine.host).sandboxes.glob("*/home/begun"))) == 2)
    machine.reboot()
    assert {task.state for task in planner.end("plan").values()} == {"completed"}
    assert [planner.read(name, f"plan.{name}") for name in ("agent", "command")] == ["inside\ninside"] * 2


def test_a_structured_agent_wakes_in_its_sandbox_with_what_was_allowed_since_in_top(lab, planner, internet):
    env = TOLD | {"http_proxy": internet.address}
    fleet, fetch = planner.fleet, "RUN curl -sS a.test/page >>~/fetched; cp ~/fetched ."
    first = planner.run("job", fetch, sandbox=True, env=env, hibernate_after=0.1)
    top = lab.terminal("top")
    top.sees("refused a.test:80")
    top.sees("1 unread")
    top.sees("a allow")
    top.type("\t\t")
    top.sees("x mark read")
    top.type("a")
    top.sees("Let job reach a.test:80?")
    top.type("y")
    top.sees("job may now reach a.test:80")
    eventually(lambda: fleet.job("job").hibernated, "its hibernation")
    lab.cli("prompt", "job", fetch, "--wait")
    woken = fleet.job("job")
    assert (woken.id != first.id, woken.mode, woken.sandbox.hosts) == (True, "structured", ["a.test:80"])
    assert "+orca-fleet: the sandbox does not allow" in (diff := lab.cli("diff", "job").out)
    assert "+a.test/page" in diff
