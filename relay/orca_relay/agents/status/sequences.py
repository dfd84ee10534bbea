"""The reports in OSC 9999 and OSC 7501 sequences."""

import base64
from dataclasses import replace

from orca_proto import tool_calls
from orca_proto.v1 import agents_pb2 as wire
from orca_relay.agents.json_values import decode_object
from orca_relay.agents.reports import AskKind, Details, Kind, Report, Subagent
from orca_relay.agents.shown_text import first_items, line, paragraphs, question
from orca_relay.terminal.osc import Sequence

QUERY = Sequence(7501, b"?")
# Tells a program that its reports are read. It has to come before the answer to the DA1 that follows.
QUERY_ANSWER = b"\x1b]7501;?\x1b\\"

_KINDS_9999 = {"working": Kind.TURN, "waiting": Kind.ASK, "blocked": Kind.FAILURE, "done": Kind.END}
_SUBAGENT_STATES = {
    "working": wire.STATE_WORKING,
    "waiting": wire.STATE_WAITING,
    "blocked": wire.STATE_BLOCKED,
    "idle": wire.STATE_DONE,
}
# Its `blocked` means blocked on a person.
_KINDS_7501 = {
    "idle": Kind.READY,
    "working": Kind.TURN,
    "blocked": Kind.ASK,
    "done": Kind.END,
    "error": Kind.FAILURE,
}


def report(sequence: Sequence, at: float) -> Report | None:
    return (_from_9999 if sequence.number == 9999 else _from_7501)(sequence.body, at)


def _from_9999(body: bytes, at: float) -> Report | None:
    said = decode_object(body) or {}
    state = said.get("state")
    if not isinstance(state, str) or state not in _KINDS_9999:
        return None
    tool = tool_calls.heading(line(said.get("toolName"), 60), line(said.get("toolInput"), 160))
    message = paragraphs(said.get("lastAssistantMessage"))
    found = Report(
        kind=_KINDS_9999[state],
        source=wire.SOURCE_OSC_9999,
        at=at,
        event=state,
        text=line(said.get("prompt")) if state == "working" else message,
        tool=tool,
        details=Details(model=line(said.get("model"), 120)),
        subagents=tuple(
            Subagent(name, line(each.get("agentType"), 40), line(each.get("description"), 160), known)
            for each in first_items(said.get("subagents"))
            if (name := line(each.get("id"), 64)) and (known := _SUBAGENT_STATES.get(line(each.get("state"))))
        ),
    )
    if state == "waiting":
        asked = question(said.get("interactivePrompt"))
        return replace(found, asks=AskKind.QUESTION if asked else AskKind.PERMISSION, text=asked or tool)
    if state == "done" and said.get("sessionBoundary") is True:
        return replace(found, kind=Kind.READY)
    if state == "done" and said.get("interrupted") is True:
        return replace(found, kind=Kind.INTERRUPT)
    return found


def _from_7501(body: bytes, at: float) -> Report | None:
    pairs = (each.partition("=") for each in body.decode(errors="replace").split(":"))
    said = {name: value for name, _, value in pairs}
    state = said.get("state", "")
    # One with an id is about a part of the program, which matters only while it holds everything up.
    if state not in _KINDS_7501 or ("id" in said and state != "blocked"):
        return None
    try:
        text = base64.b64decode(said.get("msg", "") + "==").decode(errors="replace")
    except ValueError:
        text = ""
    asks = said.get("kind", "")
    return Report(
        kind=_KINDS_7501[state],
        source=wire.SOURCE_OSC_7501,
        at=at,
        event=state,
        text=line(text) if state in ("blocked", "error") else "",
        asks=AskKind(asks) if asks in ("permission", "question") else AskKind.DIALOG,
    )
