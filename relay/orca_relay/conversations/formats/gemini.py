"""Gemini CLI: tmp/PROJECT/chats/session-*.jsonl. A message is written again, whole, whenever it grows."""

from orca_relay.agents.events import (
    Event,
    Json,
    Kind,
    Tokens,
    count,
    moment,
    notice,
    spelled,
    stamped,
    table,
    tables,
    words,
)

_ROLES = {"user": "user", "gemini": "assistant"}
_CONTEXT = ("<session_context>", "<hook_context>")


def _content(content: object, role: str, identity: str) -> list[Event]:
    found = []
    for index, part in enumerate([{"text": content}] if isinstance(content, str) else tables(content)):
        text, own = words(part.get("text")), f"{identity}:{index}"
        if text and not text.startswith(_CONTEXT):
            found.append(Event(Kind.THINKING if part.get("thought") else Kind.TEXT, text, role, identity=own))
        elif media := words(table(part.get("inlineData")).get("mimeType")):
            found.append(Event(Kind.IMAGE, media, role, identity=own))
    return found


def _call(call: Json) -> list[Event]:
    key, name = words(call.get("id")), words(call.get("name"))
    found = [Event(Kind.TOOL_CALL, spelled(call.get("args")), "assistant", tool=name, key=key, identity=key)]
    for part in tables(call.get("result"))[:1]:
        response = table(table(part.get("functionResponse")).get("response"))
        text = spelled(response.get("output") or response.get("error"))
        failed = call.get("status") != "success"
        found.append(Event(Kind.TOOL_RESULT, text, "tool", key=key, failed=failed, identity=f"{key}:result"))
    return found


def read(line: Json) -> list[Event]:
    if "$rewindTo" in line:
        return [notice("the conversation was rewound to an earlier message")]
    identity, at = words(line.get("id")), moment(line.get("timestamp"))
    if line.get("type") == "error":
        return stamped(
            [Event(Kind.TEXT, spelled(line.get("content")), "assistant", failed=True)], at, identity
        )
    if not (role := _ROLES.get(words(line.get("type")))):
        return []
    found = [
        Event(Kind.THINKING, words(thought.get("description")), role, identity=f"{identity}:thought:{index}")
        for index, thought in enumerate(tables(line.get("thoughts")))
    ]
    found += _content(line.get("content"), role, identity)
    found += [event for call in tables(line.get("toolCalls")) for event in _call(call)]
    if used := table(line.get("tokens")):
        cached, output = count(used.get("cached")), count(used.get("output")) + count(used.get("thoughts"))
        spent = Tokens(max(0, count(used.get("input")) - cached), output, cached)
        found.append(Event(Kind.USAGE, key=identity, model=words(line.get("model")), tokens=spent))
    return stamped(found, at, identity)
