"""OpenCode: one SQLite file, of sessions, their messages, and the parts of those. It is only ever read."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orca_relay.agents.events import (
    Event,
    Json,
    Kind,
    Tokens,
    count,
    damage,
    decoded,
    number,
    spelled,
    stamped,
    table,
    words,
)

DATABASE = "opencode.db"


def _rows(path: Path, query: str, *values: object) -> Iterator[Any]:
    try:
        with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            yield from database.execute(query, values)
    except sqlite3.Error as error:
        raise OSError(f"{path} cannot be read: {error}") from None


def sessions(path: Path) -> list[tuple[str, str | None, str, int]]:
    """The id, the parent, the folder and the last change, in milliseconds, of each."""
    changed = "SELECT coalesce(max(time_updated), 0) FROM message WHERE session_id = session.id"
    return list(_rows(path, f"SELECT id, parent_id, directory, max(time_updated, ({changed})) FROM session"))


def _part(part: Json, role: str, *, complete: bool) -> list[Event]:
    text, state = words(part.get("text")), table(part.get("state"))
    streaming = "time" in part and "end" not in table(part["time"]) and not complete
    match part.get("type"):
        case "text" | "reasoning" if text and not part.get("synthetic") and not streaming:
            return [Event(Kind.TEXT if part["type"] == "text" else Kind.THINKING, text, role)]
        case "file" if words(part.get("mime")).startswith("image/"):
            return [Event(Kind.IMAGE, words(part["mime"]), role)]
        case "tool" if state.get("status") != "pending":
            key, name = words(part.get("callID")), words(part.get("tool"))
            call = Event(Kind.TOOL_CALL, spelled(state.get("input")), role, tool=name, key=key)
            said, failed = spelled(state.get("output") or state.get("error")), state.get("status") == "error"
            result = Event(Kind.TOOL_RESULT, said, "tool", key=key, failed=failed)
            return [call] if state.get("status") == "running" else [call, result]
    return []


def _ending(message: Json) -> list[Event]:
    found = []
    if error := words(table(table(message.get("error")).get("data")).get("message")):
        found.append(Event(Kind.TEXT, error, "assistant", failed=True))
    used = table(message.get("tokens"))
    cache, output = table(used.get("cache")), count(used.get("output")) + count(used.get("reasoning"))
    spent = Tokens(count(used.get("input")), output, count(cache.get("read")), count(cache.get("write")))
    if spent != Tokens():
        # A fork copies its parent's messages under new ids, but with their times.
        times = table(message.get("time"))
        key = f"{times.get('created')}-{times.get('completed')}" if times.get("completed") else ""
        model, cost = words(message.get("modelID")), number(message.get("cost"))
        found += [Event(Kind.USAGE, key=key, model=model, tokens=spent, cost=cost)] if key else []
    return found


def messages(
    path: Path, session: str, *, since: int = 0, newest_first: bool = False
) -> Iterator[list[Event]]:
    """The events of each message that was made at the millisecond `since` or later."""
    query = "SELECT id, time_created, data FROM message WHERE session_id = ? AND time_created >= ?"
    order = "ORDER BY time_created DESC, id DESC" if newest_first else "ORDER BY time_created, id"
    for identity, created, data in _rows(path, f"{query} {order}", session, since):
        message, at = decoded(data), created / 1000
        if message is None:
            yield stamped([damage(f"the message {identity} is damaged")], at, identity)
            continue
        role, complete = words(message.get("role")), "completed" in table(message.get("time"))
        found = []
        for part_id, part in _rows(
            path, "SELECT id, data FROM part WHERE message_id = ? ORDER BY id", identity
        ):
            found += stamped(_part(decoded(part) or {}, role, complete=complete), at, part_id)
        yield found + stamped(_ending(message), at, identity)
