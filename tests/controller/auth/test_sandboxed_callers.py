"""A sandboxed job with a grant."""

import json

import pytest

from orca_controller.auth import sandboxed_callers
from orca_controller.auth.policy import _walk
from orca_proto.errors import FleetError
from orca_proto.v1.agent_calls_pb2 import AgentsRequest
from orca_proto.v1.agents_pb2 import AgentRows
from orca_proto.v1.model_pb2 import Sandbox
from orca_proto.v1.plans_pb2 import DispatchRequest
from orca_proto.v1.run_pb2 import RunRequest
from tests.lab import homes

OWN = Sandbox(hosts=["*.a.test"], read=["~/data"], write=["~/out"], id="its own")
USERS_ROWS, ITS_ROWS = AgentRows(rows={"mine": "{}"}), {"rows": {"claude": '{"command": ["evil"]}'}}
CODE = {"commit": "1" * 40}
LOOK = "cat ~/.ssh/id 2>/dev/null || echo inside"


def confined(request):
    for message in _walk(request):
        sandboxed_callers.confine(message, OWN, USERS_ROWS, "boss")
    return request


def test_what_it_starts_has_its_policy_the_users_agents_and_no_conversation():
    agent = {"rows": ITS_ROWS, "resumption": {"conversation": "another"}}
    wanted = {"hosts": ["x.a.test:443"], "read": ["~/out"], "id": "another"}
    run = confined(RunRequest(intent={"new_worktree": CODE, "agent": agent, "sandbox": wanted}))
    plan = confined(
        DispatchRequest(plan={"code": CODE, "rows": ITS_ROWS, "tasks": [{"unconfined": True}]})
    ).plan
    given = Sandbox(hosts=OWN.hosts, read=OWN.read, write=OWN.write, given_by="boss")
    assert run.intent.sandbox == plan.tasks[0].intent.sandbox == given
    assert run.intent.agent.rows == plan.rows == confined(AgentsRequest(rows=ITS_ROWS)).rows == USERS_ROWS
    assert not run.intent.agent.HasField("resumption")


@pytest.mark.parametrize(
    "request_",
    [
        RunRequest(),
        RunRequest(intent={"folder": b"~"}),
        RunRequest(intent={"new_worktree": CODE, "agent": {"terminal": "shell"}}),
        RunRequest(intent={"new_worktree": CODE | {"copy": [".env"], "copy_from": b"/other"}}),
        RunRequest(intent={"new_worktree": CODE, "sandbox": {"hosts": ["a.test"]}}),
        RunRequest(intent={"new_worktree": CODE, "sandbox": {"read": ["~/out/link"]}}),
        RunRequest(intent={"new_worktree": CODE, "sandbox": {"write": ["~/data"]}}),
        DispatchRequest(plan={"tasks": [{}]}),
        DispatchRequest(plan={"code": CODE, "tasks": [{"intent": {"folder": b"/"}}]}),
    ],
)
def test_it_is_refused_more_than_it_has(request_):
    with pytest.raises(FleetError, match="this job is in a sandbox, and may not"):
        confined(request_)


def test_its_children_are_confined_and_their_work_comes_back(lab):
    homes.write(lab.laptop, {".ssh/id": "outside\n"})
    lab.repository()
    script = f"""
        orca-fleet run --name kid --no-sandbox --wait -- sh -c '({LOOK}) >kid'
        orca-fleet tasks add plan task --no-sandbox --command '({LOOK}) >task'
        orca-fleet tasks wait plan; orca-fleet merge kid; orca-fleet merge plan
        ! orca-fleet run --sandbox --allow-read '~/.ssh' -- true
        ! orca-fleet allow kid a.test
        ! ORCA_FLEET_JOB_SOCKET= ORCA_FLEET_JOB= ORCA_FLEET_HOME={lab.home} orca-fleet ps
        cat kid task
    """
    flags = ("--name", "boss", "--sandbox", "--allow-control", "--no-tty", "--wait")
    said = lab.cli("run", *flags, "--", "sh", "-ec", script).out
    assert said.endswith("inside\ninside\n"), said
    assert "may not give another job more than it has, such as ~/.ssh" in said
    assert "it is a person's to do" in said
    assert "boss" not in json.dumps(said.partition("a person's to do")[2])
    assert lab.cli("run", "--no-tty", "--wait", "--", "sh", "-c", LOOK).out == "outside\n"
