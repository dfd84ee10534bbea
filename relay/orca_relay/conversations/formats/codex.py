"""Codex: sessions/YYYY/MM/DD/rollout-TIME-ID.jsonl. A fork's file begins where it left its parent's."""

import re

from orca_relay.agents.events import (
    Event,
    Json,
    Kind,
    Tokens,
    count,
    moment,
    notice,
    number,
    spelled,
    stamped,
    table,
    tables,
    words,
)

# What it tells the model in the user's name.
_CONTEXT = re.compile(
    r"<(environment_context|user_instructions|turn_aborted|skill)\b|# AGENTS\.md instructions"
)


def parent(first_line: Json) -> str:
    """The conversation whose file holds this one's earlier turns."""
    return words(table(table(first_line.get("payload")).get("history_base")).get("thread_id"))


def tokens(given: object, cached: object, written: object, output: object) -> Tokens:
    """Its count of the input includes the cache's."""
    fresh = max(0, count(given) - count(cached) - count(written))
    return Tokens(fresh, count(output), count(cached), count(written))


def quota(name: str, percent: object, minutes: object, resets_at: object) -> list[Event]:
    if (used := number(percent)) is None:
        return []
    key = f"{count(minutes) / 60:g}h" if count(minutes) else name
    return [Event(Kind.QUOTA, key=key, used=used / 100, resets_at=number(resets_at) or 0)]


def _content(parts: object, role: str) -> list[Event]:
    found = []
    for part in tables(parts):
        text = words(part.get("text"))
        if part.get("type") == "input_image":
            media = re.match(r"data:([\w/+.-]+)", words(part.get("image_url")))
            found.append(Event(Kind.IMAGE, media[1] if media else "", role))
        elif text and not (role == "user" and _CONTEXT.match(text)):
            found.append(Event(Kind.TEXT, text, role))
    return found


def _item(item: Json) -> list[Event]:
    key = words(item.get("call_id"))
    match item.get("type"):
        case "message" if item.get("role") in ("user", "assistant"):
            return _content(item.get("content"), item["role"])
        case "reasoning":
            return [
                Event(Kind.THINKING, each.text, "assistant") for each in _content(item.get("summary"), "")
            ]
        case "function_call" | "custom_tool_call" | "local_shell_call" | "web_search_call":
            given = spelled(item.get("arguments") or item.get("input") or item.get("action"))
            name = words(item.get("name")) or item["type"].removesuffix("_call")
            return [Event(Kind.TOOL_CALL, given, "assistant", tool=name, key=key)]
        case "function_call_output" | "custom_tool_call_output":
            inner = _content(item.get("output"), "tool")
            text = "\n".join(each.text for each in inner if each.kind is Kind.TEXT)
            result = Event(Kind.TOOL_RESULT, text if inner else spelled(item.get("output")), "tool", key=key)
            return [result, *(each for each in inner if each.kind is Kind.IMAGE)]
    return []


def _counted(payload: Json) -> list[Event]:
    found = []
    for name in ("primary", "secondary"):
        window = table(table(payload.get("rate_limits")).get(name))
        found += quota(name, *map(window.get, ("used_percent", "window_minutes", "resets_at")))
    info = table(payload.get("info"))
    if last := table(info.get("last_token_usage")):
        # A count is said again when a turn fails, and only the running total tells.
        total = count(table(info.get("total_token_usage")).get("total_tokens"))
        names = ("input_tokens", "cached_input_tokens", "cache_write_input_tokens", "output_tokens")
        found.append(Event(Kind.USAGE, key=f"#{total}", tokens=tokens(*map(last.get, names))))
    return found


def read(line: Json) -> list[Event]:
    payload = table(line.get("payload"))
    found: list[Event] = []
    match line.get("type"), payload.get("type"):
        case "session_meta" | "turn_context", _:
            found = [Event(Kind.SESSION, words(payload.get("cwd")), model=words(payload.get("model")))]
            if earlier := parent(line):
                found.append(notice(f"the earlier turns are in the conversation {earlier}"))
        case "response_item", _:
            found = _item(payload)
        case "event_msg", "token_count":
            found = _counted(payload)
        case "event_msg", "task_complete" if error := table(payload.get("error")):
            found = [Event(Kind.TEXT, words(error.get("message")), "assistant", failed=True)]
    return stamped(found, moment(line.get("timestamp")), spelled(line.get("ordinal")))
