"""What a protocol has to say. Each function is pure: it returns events, with what to send among them."""

import json
from typing import Protocol

from orca_relay.agents import tool_calls
from orca_relay.agents.events import Event, Json, Kind, notice, spelled, table, tables, words
from orca_relay.agents.structured.state import State, send

ALLOW, DENY = "Allow", "Deny"
_METHOD_NOT_FOUND = -32601
_CUT_SHORT = {
    "refusal": "the model refused to go on",
    "max_tokens": "its turn was cut off at the most tokens that the model allows",
    "max_turn_requests": "its turn was cut off at the most requests that it allows itself",
    "max_turns": "its turn was cut off at the most requests that it allows itself",
    "hook_stopped": "one of its hooks stopped its turn",
}


class Dialect(Protocol):
    def begin(self, state: State) -> list[Event]: ...

    def read(self, state: State, message: Json) -> list[Event]: ...

    def prompt(self, state: State, text: str) -> list[Event]: ...

    def answer(self, state: State, ask: Event, choice: str | None) -> list[Event]:
        """`choice` is an option or a person's own words, and None refuses."""

    def once(self, ask: Event, *, allow: bool) -> str | None:
        """The option of a permission that allows or refuses it this time only, if it has one."""

    def interrupt(self, state: State) -> list[Event]: ...


def once(ask: Event, *, allow: bool) -> str | None:
    """Where the options are our own."""
    return ALLOW if allow else DENY


def unknown(what: object) -> Event:
    return notice(f"an unknown message of its protocol was skipped: {spelled(what)[:100]}")


def turn_end(state: State, *, error: str = "", interrupted: bool = False) -> Event:
    """Only a person interrupts, directly or by an answer. A turn that breaks off by itself has failed."""
    if interrupted and (state.interrupting or state.answers):
        return Event(Kind.TURN_END, error, partial=True)
    if interrupted and not error:
        error = "it broke off its turn, though nobody had interrupted it"
    return Event(Kind.TURN_END, error, failed=bool(error))


def cut_short(reason: object) -> str:
    """For any end of a turn but the one that the protocol has for a finished turn."""
    return (
        _CUT_SHORT.get(words(reason)) or f"its turn ended unfinished: {spelled(reason)[:100] or 'no reason'}"
    )


def questions(request: Json, request_id: object, asked: object) -> list[Event]:
    """One request may hold several, which are put one after the other."""
    return [
        Event(
            Kind.QUESTION,
            tool_calls.describe_question(each.get("question"), tables(each.get("options"))),
            key=f"{spelled(request_id)}#{index}",
            options=[words(option.get("label")) for option in tables(each.get("options"))],
            data=json.dumps(request),
        )
        for index, each in enumerate(tables(asked))
    ]


def siblings(state: State, ask: Event) -> list[Event]:
    return [each for each in state.asks.values() if each.data == ask.data and each.key != ask.key]


def answered(state: State, ask: Event, choice: str, asked: object) -> list[tuple[Json, str]]:
    """Each question of a request with its answer, given the last."""
    given, request = {**state.answers, ask.key: choice}, ask.key.rpartition("#")[0]
    return [(each, given.get(f"{request}#{index}", "")) for index, each in enumerate(tables(asked))]


def withdrawn(state: State, request_id: object) -> list[Event]:
    own = spelled(request_id)
    return [
        Event(Kind.ANSWER, "withdrawn", key=key) for key in state.asks if own in (key, key.rpartition("#")[0])
    ]


def call(method: str, params: Json, number: int = 0) -> Event:
    """In JSON-RPC. Its id names the method, so that an answer says what it is to."""
    return send({"jsonrpc": "2.0", "id": f"{method} {number}", "method": method, "params": params})


def called(response: Json) -> str:
    return words(response.get("id")).partition(" ")[0]


def result(request: Json, value: Json) -> Event:
    return send({"jsonrpc": "2.0", "id": request.get("id"), "result": value})


def not_supported(request: Json) -> Event:
    """An agent would wait for ever for an answer."""
    error = {"code": _METHOD_NOT_FOUND, "message": "This client does not have that method."}
    return send({"jsonrpc": "2.0", "id": request.get("id"), "error": error})


def complaint(response: Json) -> str:
    if "error" not in response:
        return ""
    error = table(response["error"])
    return (
        ": ".join(filter(None, [words(error.get("message")), spelled(error.get("data") or None)]))
        or "it failed"
    )
