"""The client's flat face over its parts, and how messages become models."""

import dataclasses
import inspect
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from orca_fleet import Fleet, Job
from orca_fleet.client import convert, devices, fleet
from orca_fleet.client.connection import Connection
from orca_fleet.client.converter import Converter
from orca_proto.v1 import agents_pb2, controller_pb2, model_pb2

CLI = Path(fleet.__file__).parents[2]
CONVERTERS = {
    name: each
    for module in (convert, devices)
    for name, each in vars(module).items()
    if isinstance(each, Converter)
}


def test_the_stub_of_the_methods_is_current(tmp_path):
    subprocess.run([sys.executable, CLI / "generate", tmp_path], check=True)

    for name in ("client/methods.pyi", "web/page/api.d.ts"):
        assert (CLI / "orca_fleet" / name).read_text() == (tmp_path / name).read_text(), "run cli/generate"


def test_no_two_parts_have_a_method_of_one_name(tmp_path):
    parts = fleet._parts(Connection(tmp_path, print))

    names = [method.__name__ for part in parts for method in part.methods()]
    assert sorted(names) == sorted(set(names))


def test_a_blocking_method_has_the_signature_and_the_docstring_of_its_part():
    assert list(inspect.signature(Fleet.signal).parameters) == ["self", "job", "name", "request_id"]
    assert Fleet.signal.__doc__.startswith("Sends a signal")
    assert not hasattr(Fleet, "remove_if_alone")


@pytest.mark.parametrize("name", CONVERTERS)
def test_each_field_of_a_model_has_a_source(name):
    converter = CONVERTERS[name]

    assert dataclasses.is_dataclass(converter(converter.message()))


def test_a_field_with_no_source_is_named():
    model = dataclasses.make_dataclass("Model", [("colour", str)])

    with pytest.raises(TypeError, match=r"Job has no field for Model\.colour"):
        Converter(controller_pb2.Job, model, "record")(controller_pb2.Job())


def test_a_job_takes_its_fields_from_the_outermost_message_that_has_them():
    status = agents_pb2.Status(
        state=agents_pb2.STATE_WAITING,
        since=60,
        model="large",
        question=agents_pb2.Question(id="q", options=["yes"]),
        subagents=[agents_pb2.Subagent(id="s")],
        history=[agents_pb2.StateChange(source=agents_pb2.SOURCE_OSC_7501)],
    )
    record = model_pb2.JobRecord(
        evidence="the host's", exit_code=0, ended_by=model_pb2.ENDED_BY_STOP, status=status
    )

    job: Job = convert.job(controller_pb2.Job(record=record, evidence="the controller's"))

    assert (job.evidence, job.exit_code, job.ended_by) == ("the controller's", 0, "stop")
    assert (job.state, job.state_since, job.model) == ("waiting", datetime.fromtimestamp(60, UTC), "large")
    assert (job.question.options, job.subagents[0].kind) == (["yes"], None)
    assert job.state_history[0].source == "osc_7501"
    assert (job.pid, job.tool, job.worktree, job.started_at, job.delivery) == (None,) * 5


def test_what_a_host_may_say_wrongly_reads_as_not_known():
    record = model_pb2.JobRecord(started_at=1e300, status=agents_pb2.Status(state=99))

    job = convert.job(controller_pb2.Job(record=record, verdict=99))

    assert (job.started_at, job.state, job.verdict) == (None, None, "unverifiable")
