"""Claude Code: projects/FOLDER/ID.jsonl, a line for each block. Its protocol has the same blocks."""

import re

from orca_relay.agents.events import (
    Event,
    Json,
    Kind,
    Tokens,
    count,
    moment,
    number,
    spelled,
    stamped,
    table,
    tables,
    words,
)

_NO_MODEL = "<synthetic>"
_NAME_LIMIT = 200


def folder_name(cwd: str) -> str:
    """It adds a hash to one that it has cut, and finds a conversation by its id without that."""
    return re.sub(r"[^A-Za-z0-9]", "-", cwd)[:_NAME_LIMIT]


def blocks(content: object, role: str) -> list[Event]:
    if isinstance(content, str):
        return [Event(Kind.TEXT, words(content), role)]
    found = []
    for block in tables(content):
        match block.get("type"):
            case "text":
                found.append(Event(Kind.TEXT, words(block.get("text")), role))
            case "thinking" if block.get("thinking"):
                found.append(Event(Kind.THINKING, words(block["thinking"]), role))
            case "image":
                found.append(Event(Kind.IMAGE, words(table(block.get("source")).get("media_type")), role))
            case "tool_use" | "server_tool_use":
                name, key = words(block.get("name")), words(block.get("id"))
                found.append(Event(Kind.TOOL_CALL, spelled(block.get("input")), role, tool=name, key=key))
            case "tool_result":
                inner = blocks(block.get("content"), "tool")
                text = "\n".join(each.text for each in inner if each.kind is Kind.TEXT)
                key, failed = words(block.get("tool_use_id")), block.get("is_error") is True
                found.append(Event(Kind.TOOL_RESULT, text, "tool", key=key, failed=failed))
                found += [each for each in inner if each.kind is Kind.IMAGE]
    return found


def tokens(usage: Json) -> Tokens:
    names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    return Tokens(*(count(usage.get(name)) for name in names))


def _total(line: Json) -> Event:
    models = tables(list(table(line.get("modelUsage")).values()))
    names = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
    covered = Tokens(*(sum(count(model.get(name)) for model in models) for name in names))
    return Event(Kind.TOTAL, cost=number(line.get("totalCostUSD")), tokens=covered if models else None)


def read(line: Json) -> list[Event]:
    role, message = line.get("type"), table(line.get("message"))
    if role == "cost-state":
        return [_total(line)]
    if role not in ("user", "assistant") or line.get("isMeta"):
        return []
    found = blocks(message.get("content"), role)
    for each in found if line.get("isApiErrorMessage") else ():
        each.failed = True
    model = words(message.get("model"))
    if (usage := table(message.get("usage"))) and model != _NO_MODEL:
        key = words(message.get("id")) or words(line.get("uuid"))
        origin = words(line.get("requestSessionId"))
        found.append(Event(Kind.USAGE, origin, key=key, model=model, tokens=tokens(usage)))
    found.append(Event(Kind.SESSION, words(line.get("cwd"))))
    return stamped(found, moment(line.get("timestamp")), words(line.get("uuid")))
