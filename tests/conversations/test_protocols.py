"""The protocols as pure functions."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orca_proto.agent import Agent
from orca_relay.conversations.events import Event, on_wire
from orca_relay.structured import acp, app_server, state, stream_json
from orca_relay.structured.state import Opening, State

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
    live, again = (State.opened(Opening(Agent(id="a", command=("a",)))) for _ in range(2))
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
    assert (again.row.state, again.row.last_message, again.outbox) == (
        live.row.state,
        live.row.last_message,
        live.outbox,
    )
