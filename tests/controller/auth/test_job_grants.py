"""A job that drives the fleet, and what the controller keeps it from."""

import asyncio
import json
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from orca_controller.auth.policy import JobGuard
from orca_controller.jobs.grants import Grants
from orca_proto.errors import FleetError
from orca_proto.v1.model_pb2 import Control, Intent, JobRecord
from orca_proto.v1.plans_pb2 import Grant
from orca_proto.v1.run_pb2 import RunRequest
from tests.lab.waiting import eventually


class Inside:
    """A job that runs the lines of shell that it is sent."""

    def __init__(self, lab, fleet, name):
        self.fleet, self.name, self.file = fleet, name, lab.laptop / f"{name}.json"

    def __call__(self, words):
        self.file.unlink(missing_ok=True)
        line = f"orca-fleet --json {words} </dev/null >{self.file}.new; mv {self.file}.new {self.file}\n"
        self.fleet.send(self.name, line.encode())
        eventually(self.file.exists, words)
        return json.loads(self.file.read_text())

    def refused(self, words):
        return self(words)["error"]["code"]


def test_a_job_starts_watches_and_collects_its_own_within_its_grant(lab, big, planner):
    fleet = planner.fleet
    fleet.run(["sh"], name="other", host="big", tty=False)
    boss = fleet.run(["sh"], name="boss", host="big", tty=False, allow_control=True, control_budget=5)
    other, inside = Inside(lab, fleet, "other"), Inside(lab, fleet, "boss")
    assert other.refused("ps") == other.refused("controller stop") == "not_allowed"
    assert "worker done" in other("guide")["guide"]

    assert inside("run --name kid --wait -- sh -c 'echo new > made'")["jobs"][0]["exit_code"] == 0
    assert inside("merge kid")["files"] == 1 and inside.refused("push kid") == "not_allowed"
    lab.kill(lab.controller_pid())
    lab.contact("big", "connected")
    assert inside("tasks add sub a --gate Sure --command 'cp made copied'")["tasks"][0]["state"] == "gated"
    assert inside.refused("tasks approve a") == "not_allowed"
    fleet.approve("sub.a")
    assert inside("tasks wait sub")["tasks"][0]["state"] == "completed"
    assert inside("merge sub")["files"] == 1
    assert lab.git("ls-files", cwd=boss.worktree.path).split() == ["README", "copied", "made"]
    assert {job["name"] for job in inside("ps")["jobs"]} == {"kid", "sub.a"}

    for words in (
        "hosts drain big",
        "cp README local:x",
        "forward big",
        "accounts list",
        "shell local -- true",
    ):
        assert "error" in inside(words), words
    assert inside.refused("run --host local --cwd / -- true") == "not_allowed"
    assert inside.refused("run --allow-control --control-host local -- true") == "not_allowed"
    assert inside.refused("stop other") == inside.refused("logs other") == "not_found"
    assert inside("shell other -- true")["error"]["message"] == "this job has started no job or host 'other'"
    assert inside.refused("run --count 4 -- true") == "not_allowed"

    inside("run --name deputy --no-tty --allow-control --control-budget 100 -- sh")
    deputy = Inside(lab, fleet, "deputy")
    assert "may start 2 more of its 5" in deputy("run --count 3 -- true")["error"]["message"]
    assert len(deputy("run --count 2 -- true")["jobs"]) == 2 and deputy.refused("show kid") == "not_found"
    assert not fleet.host("big").drained and fleet.job("other").verdict == "live"

    sockets = lab.relay_paths(big).runtime
    fleet.stop("boss", "deputy")
    eventually(lambda: not list(sockets.glob("*.control")), "the end of the grants")


def test_no_call_gives_back_what_a_job_has_spent_and_a_retry_costs_each_task(lab, planner):
    planner.fleet.run(["sh"], name="boss", tty=False, allow_control=True, control_budget=5)
    inside = Inside(lab, planner.fleet, "boss")

    def left():
        return int(inside("run --count 99 -- true")["error"]["message"].split()[4])

    inside("run --request-id r1 --name kid --wait -- true")
    assert inside.refused("run --name kid -- true") == "name_taken" and left() == 4
    assert inside.refused("tasks retry nosuch --request-id r1") == "request_conflict"
    assert inside.refused("run --request-id r1 --name 'no name' -- true") and left() == 4

    for task in "ab":
        inside(f"tasks add sub {task} --request-id {task} --command false")
    inside("tasks wait sub")
    inside("tasks retry sub")
    inside("tasks wait sub")
    assert left() == 0

    inside("tasks rm sub --force")
    inside("tasks add sub a --request-id a --command false")
    assert left() == 0 and not planner.fleet.tasks()


def test_a_refusal_is_refunded_only_if_no_other_call_has_had_its_id():
    async def spent_after(*steps):
        grants = Grants(Mock(write=AsyncMock()))
        await grants.give("host", "parent", Intent(control=Control()))
        await grants.give("host", "job", Intent(control=Control(), parent="parent"))
        for step in steps:
            if step == "call":
                await grants.spend("job", "id", 1)
            else:
                grants.refund("job", "id")
        return [sum(grant.spent.values()) for grant in grants.by_job.values()]

    assert asyncio.run(spent_after("call", "refused", "call", "refused")) == [0, 0]
    assert asyncio.run(spent_after("call", "call", "refused")) == [1, 1]
    assert asyncio.run(spent_after("call", "refused", "call", "call", "refused", "refused")) == [1, 1]


def test_a_job_cannot_use_the_user_s_login_for_a_push_nor_the_files_that_the_user_has_uploaded():
    grants = SimpleNamespace(by_job={"boss": Grant(host="big", hosts=["big"])})
    replicas = SimpleNamespace(
        with_role_of=lambda *_: SimpleNamespace(exited=False, removed=False, record=JobRecord())
    )
    guard = JobGuard(replicas, grants, None, "boss", "/orca.v1.Results/Start")
    asyncio.run(guard.check(RunRequest(), first=False))

    with pytest.raises(FleetError, match="may not use a forge"):
        asyncio.run(guard.check(RunRequest(publication={"pull_request": {"following": True}}), first=False))
    with pytest.raises(FleetError, match="may not attach files"):
        asyncio.run(guard.check(RunRequest(files=[{"upload": "of the user"}]), first=False))
