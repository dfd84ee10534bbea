"""Which jobs go on after a reboot, with no daemon."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from orca_proto.v1 import agents_pb2 as wire
from orca_proto.v1.model_pb2 import JobRecord
from orca_relay.agents.delivery.prompt_store import PromptStore
from orca_relay.agents.events import Event, Kind
from orca_relay.agents.status import rules as status_rules
from orca_relay.agents.status.agent_state import AgentState, Change, Prompt, UsageLimit
from orca_relay.reboots import last_prompt, rules
from orca_relay.reboots.downtime import Boot

HOUR = 3600


def exited(state, turns=1, **fields):
    turn = Change(state, 100, wire.SOURCE_HOOK)
    status = AgentState(turn=turn, history=[turn], turns=turns, **fields)
    status_rules.agent_gone(status, 200)
    return status


@pytest.mark.parametrize(
    ("status", "by_itself", "if_it_outlasts_limits"),
    [
        (exited(wire.STATE_WORKING), True, True),
        (exited(wire.STATE_WAITING), True, True),
        (exited(wire.STATE_WAITING, turns=0), False, False),
        (exited(wire.STATE_DONE), False, False),
        (exited(wire.STATE_DONE, interrupted=True), False, False),
        (exited(wire.STATE_DONE, cut=True), False, False),
        (exited(wire.STATE_BLOCKED), False, False),
        (exited(wire.STATE_BLOCKED, limit=UsageLimit(reached=True)), False, True),
    ],
)
def test_only_an_agent_that_would_have_gone_on_is_told_to(status, by_itself, if_it_outlasts_limits):
    assert rules.was_in_turn(status, outlasts_limits=False) == by_itself
    assert rules.was_in_turn(status, outlasts_limits=True) == if_it_outlasts_limits


def test_a_turn_that_the_shutdown_itself_may_have_ended_goes_on():
    status = exited(wire.STATE_DONE, interrupted=True)
    assert rules.was_in_turn(status, shut_down_at=101) and not rules.was_in_turn(status, shut_down_at=200)
    assert rules.was_in_turn(exited(wire.STATE_DONE), shut_down_at=100.1)
    assert not rules.was_in_turn(exited(wire.STATE_DONE), shut_down_at=102)


def test_the_downtime_counts_from_the_last_sign_of_life():
    now = time.time()
    assert not rules.hold_for_downtime(Boot(True, now - 11.9 * HOUR).downtime())
    assert "13 hours" in rules.hold_for_downtime(Boot(True, now - 13 * HOUR).downtime())
    assert rules.hold_for_downtime(Boot().downtime(now - 13 * HOUR))
    assert not rules.hold_for_downtime(Boot(True, now + 100 * HOUR).downtime())  # a clock that is not set yet


def test_reboots_count_as_a_loop_only_while_the_job_never_runs_for_long():
    assert rules.reboots_in_a_row(JobRecord(reboots=5, started_at=1, exited_before=600)) == 6
    assert rules.reboots_in_a_row(JobRecord(reboots=5, started_at=1, exited_at=2 * HOUR)) == 1
    assert not rules.hold_for_loop(5) and rules.hold_for_loop(6)


@pytest.mark.parametrize(
    ("said", "has_arrived"),
    [
        (Event(Kind.TEXT, "Go\n  on", role="user", at=150), True),
        (Event(Kind.TEXT, "Go on", role="user", at=50), False),
        (Event(Kind.TEXT, "Go on", role="assistant", at=150), False),
    ],
)
def test_a_prompt_that_was_just_entered_is_owed_again_unless_the_transcript_has_it(
    tmp_path, said, has_arrived
):
    store, turn = PromptStore(tmp_path), Change(wire.STATE_DONE, 100, wire.SOURCE_HOOK)
    status = AgentState(turn=turn, history=[turn], turns=1)
    status.delivery.add(Prompt(generation=1, id="aa", stage=wire.STAGE_SUBMITTED, entered=True))
    status.delivery.add(Prompt(generation=2, id="bb"))
    store.put("aa", "Go on")
    store.put("bb", "And then")
    status_rules.agent_gone(status, 200)
    transcripts = SimpleNamespace(find=lambda _: "source", records=lambda *_: [([said], 1)])

    arrived = asyncio.run(last_prompt.settle(SimpleNamespace(folder=tmp_path), status, transcripts, "one"))

    assert arrived == ("aa" if has_arrived else "")
    assert [each.id for each in store.kept(status) if each.outcome.owed] == (
        ["bb"] if has_arrived else ["aa", "bb"]
    )
