"""Attached files on their way to a job, and for as long as it lasts."""

import asyncio
import hashlib
import os
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orca_controller.auth import scopes
from orca_machine.daemon.paths import controller_paths
from orca_machine.files import uploads
from orca_proto import attachments as rules
from orca_proto import verbs
from orca_proto.errors import FleetError
from orca_proto.v1.agent_calls_pb2 import PromptRequest
from orca_proto.v1.attachments_pb2 import Attachment
from orca_proto.v1.model_pb2 import JobRecord
from orca_proto.v1.watching_pb2 import SCOPE_OPERATOR, DeviceView
from orca_relay.jobs import attachments
from orca_relay.paths import RelayPaths
from tests.lab.agents import equip
from tests.lab.fakes import CURSOR
from tests.lab.images import SCREENSHOT, images_in, png
from tests.lab.waiting import eventually


def described(name, content=b""):
    return Attachment(name=name, size=len(content), sha256=hashlib.sha256(content).hexdigest())


def kept_by_controller(lab):
    return list((controller_paths(lab.home).state / "uploads").glob("*"))


@given(st.text(max_size=300))
def test_any_name_becomes_one_that_a_host_takes_and_a_prompt_can_list(name):
    file = rules.check(described(rules.plain_name(name)))
    assert rules.split(rules.listed("a\nb", [file, file])) == ("a\nb", [rules.reference(file)] * 2)


def test_a_name_keeps_its_letters_and_its_suffix():
    names = [SCREENSHOT, "gro\u0308\u00dfer.tar.gz", "$(x).PNG", ".env", "\u8a2d" * 99 + ".pdf"]
    assert list(map(rules.plain_name, names)) == [
        *("Screenshot-2027-01-01-at-9.41.00-PM.png", "gr\u00f6\u00dfer.tar.gz", "x.PNG", "env"),
        "\u8a2d" * 26 + ".pdf",
    ]


@pytest.mark.parametrize("name", ["../x", "a/b", ".", "", "a b", "a\n"])
def test_a_host_refuses_a_name_that_is_not_plain(tmp_path, name):
    with pytest.raises(FleetError, match="not the name"):
        asyncio.run(attachments.receive(tmp_path / "job", described(name), None))


def test_the_text_of_a_prompt_can_name_no_file_outside_its_jobs_folder(tmp_path):
    for job in ("own", "other"):
        (tmp_path / job / ("a" * 12)).mkdir(parents=True)
        (tmp_path / job / ("a" * 12) / job).touch()
    for reference in (f"../other/{'a' * 12}/other", f"{'a' * 12}/other", f"{'a' * 12}/..", "/etc/hosts"):
        text = f"Look\n[attached: {reference}]"
        assert attachments.of_prompt(tmp_path / "own", text) == (text, [])


def test_no_job_or_operator_may_upload_and_no_operator_may_name_an_upload():
    operator = DeviceView(scope=SCOPE_OPERATOR)
    assert not verbs.may_call(verbs.JOB | verbs.Caller.OPERATOR | verbs.Caller.VIEWER, "Attachments/Upload")
    assert scopes.allows(operator, "Agents/Prompt", PromptRequest(text="a"))
    assert not scopes.allows(operator, "Agents/Prompt", PromptRequest(text="a", files=[Attachment()]))


def test_a_file_that_changes_on_its_way_leaves_nothing(tmp_path):
    (source := tmp_path / "source").write_bytes(b"new")
    for file in (described("a", b"old"), described("a", b"longer")):
        with pytest.raises(FleetError, match="changed while"):
            asyncio.run(attachments.receive(tmp_path / "top/job", file, uploads.read(source, file)))
    assert list(tmp_path.glob("top/*/*/*")) == []


def test_only_old_files_that_no_job_has_are_tidied_away(tmp_path):
    paths = RelayPaths(tmp_path)
    for name in ("live", "inherited", "arriving", "failed"):
        (paths.attachments / name).mkdir(parents=True)
        os.utime(paths.attachments / name, (0, time.time() if name == "arriving" else 0))
    records = [JobRecord(id="live"), JobRecord(id="resumed", attachments="inherited")]
    asyncio.run(attachments.delete_unclaimed(paths, lambda: records))
    assert sorted(os.listdir(paths.attachments)) == ["arriving", "inherited", "live"]


def test_a_queued_prompt_has_its_files_a_bad_one_sends_nothing_and_all_go_with_the_job(lab, fakes):
    (one := lab.cwd / "one.txt").write_text("1")
    (lab.cwd / "empty").touch()
    with (lab.cwd / "huge").open("w") as huge:
        huge.truncate(rules.SIZE_LIMIT + 1)
    fakes.run("a", CURSOR, prompt="HOLD", files=[one])
    eventually(lambda: fakes.told("a")[1:])
    for name, cause in [("none", "No such file"), ("huge", "may have 100 MB"), (".", "is a folder")]:
        assert (
            cause in lab.error("prompt", "a", "Lost", "--file", one, "--file", name, status=None)["message"]
        )
    assert "for an agent" in lab.error("run", "--file", one, "--", "true", status=2)["message"]
    assert "with a prompt" in lab.error("run", "--agent", "a", "--file", one, status=2)["message"]

    again = ["prompt", "a", "Next", "--file", "empty", "--request-id", "once"]
    assert [lab.json(*again)["jobs"][0]["delivery"] for _ in range(2)] == ["queued"] * 2
    fakes.release("a")
    eventually(lambda: fakes.told("a")[2:])
    told = dict(each.split() for each in fakes.told("a")[1:])
    assert {word: Path(path).read_text() for word, path in told.items()} == {"HOLD": "1", "Next": ""}
    assert kept_by_controller(lab) == []

    lab.cli("rm", "--stop", "a")
    assert os.listdir(lab.relay_paths().attachments) == []


@pytest.mark.extended
@pytest.mark.timeout(600)
def test_files_wait_for_a_host_wake_an_agent_move_and_outlast_the_job_that_had_them_first(lab, model):
    hosts = [lab.host("big"), lab.host("other")]
    for host in hosts:
        equip(host, model, "codex")
    here, there = (lab.relay_paths(host).attachments for host in hosts)
    lab.repository()
    shots = [lab.laptop / f"\u8a2d {number}.png" for number in range(3)]
    for number, shot in enumerate(shots):
        shot.write_bytes(png(number))
    (empty := lab.laptop / "empty.zst").touch()
    run = ["run", "--agent", "codex", "--host", "big", "--name", "a", "--hibernate-after", "1s", "--wait"]
    first = lab.json(*run, "--file", shots[0], "--file", empty, "Look")["jobs"][0]
    eventually(lambda: lab.job("a")["hibernated"] and lab.job("a")["verdict"] == "exited")

    hosts[0].link.cut()
    assert "is pending" in lab.cli("prompt", "a", "And this", "--file", shots[1], status=None).err
    shots[1].unlink()
    lab.kill(lab.controller_pid())
    hosts[0].link.restore()
    lab.contact("big", "connected")
    eventually(lambda: png(1) in images_in(model.requests), "the deferred image", 120)
    eventually(lambda: not kept_by_controller(lab), "the removal of the controller's copy")
    lab.cli("rm", first["id"])
    names = sorted(path.name for path in here.glob(f"{first['id']}/*/*"))
    assert names == ["empty.zst", "\u8a2d-0.png", "\u8a2d-1.png"]

    lab.cli("prompt", "a", "HOLD")
    eventually(lambda: model.holding)
    assert lab.json("prompt", "a", "Last", "--file", shots[2])["jobs"][0]["delivery"] == "queued"
    assert f"are now in {there}" in lab.cli("move", "a", "other").err
    eventually(lambda: png(2) in images_in(model.requests), "the queued image", 120)
    assert any(f"are now in {there}" in prompt for prompt in model.prompts)
    assert {path.read_bytes() for path in there.glob("*/*/*")} == {b"", png(0), png(1), png(2)}

    for job in lab.json("ps", "--all")["jobs"]:
        lab.cli("rm", "--stop", job["id"])
    assert os.listdir(here) == os.listdir(there) == []


@pytest.mark.extended
def test_each_job_of_a_group_has_its_own_copy_and_a_restart_keeps_it(lab, planner):
    (data := lab.cwd / "data").write_text("content")
    jobs = planner.fleet.fan_out(
        agents=["night"],
        prefer="structured",
        env={"TOLD": str(lab.laptop / "told")},
        count=2,
        name="g",
        prompt="Look",
        files=[data],
    )
    planner.fleet.wait("g")
    folder = lab.relay_paths().attachments
    assert sorted(path.parents[1].name for path in folder.glob("*/*/data")) == sorted(job.id for job in jobs)
    lab.cli("rm", "--stop", "g-1")
    lab.cli("stop", "g-2")
    lab.cli("restart", "g-2")
    lab.cli("rm", jobs[1].id)
    assert [path.read_text() for path in folder.glob("*/*/data")] == ["content"]
