"""What each protocol implements, and helpers for that. Every function is pure, and returns events.

A message for the agent is one of those events.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from orca_proto import tool_calls
from orca_relay.agents.events import Event, Kind, notice
from orca_relay.agents.json_values import Json, as_dict, as_dicts, as_text, to_text
from orca_relay.agents.structured.state import SessionState, send

ALLOW, DENY = "Allow", "Deny"
_METHOD_NOT_FOUND = -32601
_CUT_SHORT = {
    "refusal": "the model refused to go on",
    "max_tokens": "its turn was cut off at the most tokens that the model allows",
    "max_turn_requests": "its turn was cut off at the most requests that it allows itself",
    "max_turns": "its turn was cut off at the most requests that it allows itself",
    "hook_stopped": "one of its hooks stopped its turn",
}


class Traits(NamedTuple):
    # The agent runs a prompt that starts with a slash as a command, as it does in a terminal.
    runs_slash_commands: bool = True
    # A call resumes or forks a conversation. Otherwise the arguments in the agent's row do.
    resumes_by_call: bool = True
    # A call sets what the agent may do, including --yolo and the folder for a task's reports.
    sets_permissions: bool = False
    # A call chooses the model. Otherwise the arguments in the agent's row do.
    sets_model: bool = False


class Dialect(Protocol):
    """Each protocol is a module with these names."""

    TRAITS: Traits

    def begin(self, state: SessionState) -> list[Event]: ...

    def read(self, state: SessionState, message: Json) -> list[Event]: ...

    def prompt(self, state: SessionState, text: str, files: Sequence[Path] = ()) -> list[Event]: ...

    def answer(self, state: SessionState, ask: Event, choice: str | None) -> list[Event]:
        """`choice` is an option or a person's own words, and None refuses."""

    def once(self, ask: Event, *, allow: bool) -> str | None:
        """The option of a permission that allows or refuses it this time only, if it has one."""

    def interrupt(self, state: SessionState) -> list[Event]: ...


def once(ask: Event, *, allow: bool) -> str | None:
    """For a protocol that leaves the labels of the options to us."""
    return ALLOW if allow else DENY


def opened(conversation: str, model: str) -> list[Event]:
    return [Event(Kind.SESSION, key=conversation, model=model), Event(Kind.READY)]


def unknown(what: object) -> Event:
    return notice(f"an unknown message of its protocol was skipped: {to_text(what)[:100]}")


def turn_end(state: SessionState, *, error: str = "", interrupted: bool = False) -> Event:
    """Only a person interrupts, directly or by an answer. A turn that breaks off by itself has failed."""
    if interrupted and (state.interrupting or state.answers):
        return Event(Kind.TURN_END, error, partial=True)
    if interrupted and not error:
        error = "it broke off its turn, though nobody had interrupted it"
    return Event(Kind.TURN_END, error, failed=bool(error))


def cut_short(reason: object) -> str:
    """The error for a turn that ended without finishing."""
    other = f"its turn ended unfinished: {to_text(reason)[:100] or 'no reason'}"
    return _CUT_SHORT.get(as_text(reason), other)


def questions(request: Json, request_id: object, asked: object) -> list[Event]:
    """One request may hold several, which a person is asked one at a time."""
    return [
        Event(
            Kind.QUESTION,
            tool_calls.describe_question(each.get("question"), as_dicts(each.get("options"))),
            key=f"{to_text(request_id)}#{index}",
            options=[as_text(option.get("label")) for option in as_dicts(each.get("options"))],
            several=each.get("multiSelect") is True,
            data=json.dumps(request),
        )
        for index, each in enumerate(as_dicts(asked))
    ]


def siblings(state: SessionState, ask: Event) -> list[Event]:
    return [each for each in state.asks.values() if each.data == ask.data and each.key != ask.key]


def answered(state: SessionState, ask: Event, choice: str, asked: object) -> list[tuple[Json, str]]:
    """Each question of a request with its answer. `choice` answers the last one."""
    given, request = {**state.answers, ask.key: choice}, ask.key.rpartition("#")[0]
    return [(each, given.get(f"{request}#{index}", "")) for index, each in enumerate(as_dicts(asked))]


def withdrawn(state: SessionState, request_id: object) -> list[Event]:
    own = to_text(request_id)
    return [
        Event(Kind.ANSWER, "withdrawn", key=key) for key in state.asks if own in (key, key.rpartition("#")[0])
    ]


def call(method: str, params: Json, number: int = 0) -> Event:
    """A JSON-RPC request. Its id includes the method, so that `called` can tell that from the response."""
    return send({"jsonrpc": "2.0", "id": f"{method} {number}", "method": method, "params": params})


def called(response: Json) -> str:
    return as_text(response.get("id")).partition(" ")[0]


def result(request: Json, value: Json) -> Event:
    return send({"jsonrpc": "2.0", "id": request.get("id"), "result": value})


def not_supported(request: Json) -> Event:
    """Without a response, the agent would wait for ever."""
    error = {"code": _METHOD_NOT_FOUND, "message": "This client does not have that method."}
    return send({"jsonrpc": "2.0", "id": request.get("id"), "error": error})


def error_text(response: Json) -> str:
    if "error" not in response:
        return ""
    error = as_dict(response["error"])
    parts = [as_text(error.get("message")), to_text(error.get("data") or None)]
    return ": ".join(filter(None, parts)) or "it failed"
