"""The protocols as pure functions."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orca_proto.agent import Agent
from orca_proto.v1 import agents_pb2 as wire
from orca_relay.agents.events import Event, Kind, Tokens, on_wire
from orca_relay.agents.structured import acp, app_server, state, stream_json
from orca_relay.agents.structured.state import SessionOptions, SessionState

_KEYS = ["id", "type", "text", "status", "content", "input", "questions", "question", "options", "label"]
_KEYS += ["name", "kind", "message", "error", "usage", "summary", "changes", "rawInput", "toolCall", "turn"]
_WORDS = ["text", "tool_use", "tool_result", "failed", "completed", "allow_once", "fileChange", "\ud800"]
_ANY = st.recursive(
    st.sampled_from(_WORDS) | st.none() | st.floats() | st.integers(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(_KEYS), inner, max_size=4),
    max_leaves=8,
)


def _with(**fixed):
    given = {key: st.just(value) if isinstance(value, str) else value for key, value in fixed.items()}
    return st.builds(
        dict.__or__, st.dictionaries(st.sampled_from(_KEYS), _ANY, max_size=3), st.fixed_dictionaries(given)
    )


_UPDATES = st.sampled_from(["agent_message_chunk", "tool_call", "tool_call_update"])
_REQUESTS = st.sampled_from(
    ["item/fileChange/requestApproval", "item/permissions/requestApproval", "item/tool/requestUserInput"]
)
MESSAGES = {
    stream_json: _with(
        type=st.sampled_from(["assistant", "result", "rate_limit_event", "control_cancel_request"])
    )
    | _with(type="system", subtype=st.sampled_from(["init", "api_retry", "task_notification"]))
    | _with(type="control_request", request=_with(subtype="can_use_tool", tool_name="AskUserQuestion")),
    app_server: _with(method=st.sampled_from(["turn/completed", "item/completed"]), params=_with(item=_ANY))
    | _with(method=_REQUESTS, id=_ANY, params=_with())
    | _with(id=st.sampled_from(["thread/start 0", "turn/start 1"]), result=_ANY),
    acp: _with(method="session/update", params=_with(sessionId="", update=_with(sessionUpdate=_UPDATES)))
    | _with(method="session/request_permission", id=_ANY, params=_with())
    | _with(id=st.sampled_from(["session/new 0", "session/prompt 1"]), result=_ANY),
}


@pytest.mark.parametrize("dialect", MESSAGES, ids=lambda each: each.__name__.rpartition(".")[2])
@given(data=st.data())
def test_messages_of_any_shape_give_a_status_that_their_journal_gives_again(dialect, data):
    live, again = (SessionState.opened(SessionOptions(Agent(id="a", command=("a",)))) for _ in range(2))
    live.ready = again.ready = True

    def record(events):
        for event in events:
            state.apply(live, event)
            state.apply(again, msgspec.json.decode(msgspec.json.encode(event), type=Event))
            assert on_wire(event).kind

    for message in data.draw(st.lists(MESSAGES[dialect] | _with(method=_ANY), max_size=2)):
        record(dialect.read(live, message))
        for ask in list(live.asks.values())[:1]:
            record(dialect.answer(live, ask, next(iter(ask.options), None)))
    assert (again.status.state, again.status.last_message, again.outbox) == (
        live.status.state,
        live.status.last_message,
        live.outbox,
    )


def _opened(**options):
    return SessionState.opened(SessionOptions(Agent(id="a", command=("a",)), **options))


def _stopped(reason):
    return acp, {"id": "session/prompt 1", "result": {"stopReason": reason}}


def _result(**fields):
    return stream_json, {"type": "result", "subtype": "success", "num_turns": 1, "result": "Said", **fields}


def _completed(status):
    return app_server, {"method": "turn/completed", "params": {"turn": {"status": status}}}


def _after(dialect, message, *events):
    now = _opened()
    for event in (Event(Kind.READY), Event(Kind.TURN, key="1"), *events):
        state.apply(now, event)
    for event in dialect.read(now, message):
        state.apply(now, event)
    assert not now.busy and not now.status.limit.reached
    return wire.State.Name(now.status.state), now.status.interrupted


def test_only_a_finished_turn_or_a_persons_interrupt_reads_as_done():
    finished = [_stopped("end_turn"), _result(), _completed("completed")]
    finished += [_result(terminal_reason=each) for each in ("completed", "stop_hook_prevented")]
    broken_off = [_stopped("cancelled"), _result(terminal_reason="aborted_tools"), _completed("interrupted")]
    unfinished = [
        *map(_stopped, ["refusal", "max_tokens", "max_turn_requests", "invented_later", None]),
        *(_result(terminal_reason=each) for each in ("max_turns", "hook_stopped", "tool_deferred", "later")),
        *(_result(stop_reason=each) for each in ("refusal", "max_tokens")),
        *(_result(subtype="error_max_turns"), _result(is_error=True), _result(num_turns=0)),
        *map(_completed, ["failed", "inProgress", None]),
    ]
    for each in finished:
        assert _after(*each) == ("STATE_DONE", False), each
    for each in broken_off:
        assert _after(*each, Event(Kind.INTERRUPTED)) == ("STATE_DONE", True), each
    for each in unfinished + broken_off:
        assert _after(*each) == ("STATE_BLOCKED", False), each


@pytest.mark.parametrize(
    ("capabilities", "fork", "method"),
    [
        ({}, False, None),
        ({"loadSession": False, "sessionCapabilities": {"resume": None}}, False, None),
        ({"loadSession": True}, False, "session/load"),
        ({"sessionCapabilities": {"resume": {}}}, False, "session/resume"),
        ({"loadSession": True}, True, None),
        ({"sessionCapabilities": {"fork": {}}}, True, "session/fork"),
    ],
)
def test_acp_calls_only_a_method_that_the_agent_has_offered(capabilities, fork, method):
    answer = {"id": "initialize 0", "result": {"protocolVersion": 1, "agentCapabilities": capabilities}}
    (event,) = acp.read(_opened(resume="one", fork=fork), answer)
    assert json.loads(event.data)["method"] == method if method else event.kind is Kind.REFUSED


def test_acp_counts_thinking_as_output_and_the_cache_once():
    def counted(**usage):
        usage |= {"outputTokens": 5, "thoughtTokens": 7, "cachedReadTokens": 60}
        return acp.read(_opened(), {"id": "session/prompt 1", "result": {"usage": usage}})[0].tokens

    as_opencode, as_gemini = (
        counted(inputTokens=40, totalTokens=112),
        counted(inputTokens=100, totalTokens=105),
    )
    assert as_opencode == as_gemini == Tokens(input=40, output=12, cache_read=60)


def test_acps_429_is_a_usage_limit_by_its_code_and_in_a_journal_that_has_only_the_words():
    response = {"id": "session/prompt 1", "error": {"code": 429, "message": "Try again in 5 seconds."}}
    (end,) = acp.read(_opened(), response)
    reworded = msgspec.json.encode(msgspec.structs.replace(end, text="Try again in 5 seconds."))
    only_words = b'{"kind": "turn_end", "text": "usage limit: Try again in 5 seconds.", "failed": true}'
    for stored in (reworded, only_words):
        now = _opened()
        state.apply(now, msgspec.json.decode(stored, type=Event))
        assert now.status.state == wire.STATE_BLOCKED
        assert (now.status.limit.reached, now.status.limit.resets_at) == (True, 5)
