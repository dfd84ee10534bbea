"""Several jobs from one request."""

import pytest

from orca_controller.jobs import placement
from orca_fleet import FleetError
from orca_proto.v1.hosts_pb2 import CONTACT_CONNECTED, Host, HostSettings


def test_copies_are_dealt_over_hosts_and_a_partial_failure_says_which_started(lab, desk):
    _, b = lab.host("a"), lab.host("b")
    head = lab.repository()
    script = ["sh", "-c", "git rev-parse HEAD; test $ORCA_FLEET_JOB_NAME != try-3 || exit 7"]

    done = lab.cli(
        "run",
        "--name",
        "try",
        "--count",
        "3",
        "--host",
        "b",
        "--host",
        "a",
        "--wait",
        "--",
        *script,
        status=7,
    )

    assert sorted(done.out.splitlines()) == [f"try-{number} | {head}" for number in (1, 2, 3)]
    assert [(job.host, job.group) for job in desk.fleet.wait("try")] == [
        ("b", "try"),
        ("a", "try"),
        ("b", "try"),
    ]
    assert desk.refusal("fan_out", ["true"], name="try").code == "name_taken"
    again = desk.fleet.fan_out(["true"], name="try", each_host=True, replace=True, request_id="once")
    assert [(job.name, job.host) for job in again] == [("try-1", "a"), ("try-2", "b")]
    repeat = desk.fleet.fan_out(["true"], name="try", each_host=True, replace=True, request_id="once")
    assert [job.id for job in repeat] == [job.id for job in again] == [job.id for job in desk.fleet.jobs()]
    assert "only 8 of 9" in desk.refusal("fan_out", ["true"], count=9).message
    assert "1 to 200" in desk.refusal("fan_out", ["true"], count=10**6).message

    b.link.cut()
    lab.contact("b", "unreachable")
    answer = lab.json(
        "run", "--name", "half", "--count", "2", "--host", "a", "--host", "b", "--", "true", status=3
    )

    assert [job["name"] for job in answer["jobs"]] == ["half-1"]
    assert answer["error"]["message"].startswith("half-2: b is unreachable")
    assert "1 of 2 jobs started: half-1" in answer["error"]["message"]
    listed = lab.json("worktrees", "list")
    assert listed["uncovered"] == ["b"] and {each["name"] for each in listed["worktrees"]} == {
        "try-1",
        "half-1",
    }
    assert [row.files for row in desk.fleet.compare("try")] == [0, None]
    assert desk.refusal("remove_worktree", "try-2", force=True).code == "unreachable"
    assert desk.refusal("diff", "left-on-b").code == "unreachable"
    uri = lab.json("open", "try-1", "--print")["command"][-1]
    assert uri == f"vscode-remote://ssh-remote+a{desk.fleet.job('try-1').worktree.path}"


def test_the_jobs_of_a_group_start_at_the_same_time(lab, desk):
    met = lab.laptop / "met"
    met.mkdir()
    meet = f"touch {met}/$ORCA_FLEET_JOB_NAME; until [ $(ls {met} | wc -l) = 3 ]; do sleep 0.05; done"
    lab.repository({"orca-fleet.toml": f"setup = '{meet}'\nsetup_timeout = 60\n"})

    jobs = desk.fleet.fan_out(["true"], count=3, branch="idea")

    assert [job.worktree.branch for job in jobs] == ["idea-1", "idea-2", "idea-3"]
    assert [job.name for job in jobs] == [f"{jobs[0].group}-{number}" for number in (1, 2, 3)]


def test_a_job_with_one_possible_host_is_placed_before_those_with_a_choice():
    a, b = (Host(name=name, contact=CONTACT_CONNECTED, settings=HostSettings(slots=1)) for name in "ab")

    assert placement.assign([[a, b], [a]]) == ["b", "a"]


def test_placement_passes_over_a_drained_host_and_says_so_when_none_is_left():
    a, b = Host(name="a", settings=HostSettings(drained=True)), Host(name="b")

    assert placement.candidates([a, b], {}) == [b]
    with pytest.raises(FleetError, match="drained: a"):
        placement.candidates([a], {})
