import pytest

from orca_fleet.client import convert
from orca_fleet.views import rows
from orca_proto.v1 import controller_pb2
from orca_proto.v1.model_pb2 import JobRecord


def asked(agent="claude", **question):
    record = JobRecord(agent=agent, status={"state": "STATE_WAITING", "question": question})
    return rows.job_row(convert.job(controller_pb2.Job(record=record, verdict="VERDICT_LIVE"))).question


def test_options_get_their_descriptions_and_a_field_is_no_button():
    form = asked(
        kind="question", text="Which?\n\nA: b: warm\nC: cold", options=["A: b", "Type something.", "C"]
    )
    assert (form.heading, form.takes_words) == ("Which?", True)
    assert [(each.answer, each.label, each.description) for each in form.choices] == [
        ("1", "A: b", "warm"),
        ("3", "C", "cold"),
    ]


@pytest.mark.parametrize("text", ["Which?\n\nA: warm\nand more", "Which?\n\nA: warm\nA: hot", "A: warm"])
def test_no_part_of_a_question_is_dropped_for_looking_like_a_description(text):
    form = asked(kind="question", text=text, options=["A", "B"])
    assert (form.heading, form.text, form.choices[0].description) == (None, text, "")


def test_a_command_that_reports_a_question_is_offered_no_answer():
    assert asked(agent="", kind="permission", text="May I?") is None
