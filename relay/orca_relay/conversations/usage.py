"""Tokens, costs and quotas, in the index's database. Each message is counted once."""

import sqlite3
from typing import NamedTuple

import msgspec

from orca_proto.v1.conversations_pb2 import Quota, Spent
from orca_relay.agents.events import Event, Kind, Tokens

KINDS = frozenset({Kind.USAGE, Kind.TOTAL, Kind.QUOTA})
SCHEMA = """
    CREATE TABLE IF NOT EXISTS spent (
        key TEXT PRIMARY KEY, agent TEXT, account TEXT, conversation TEXT, at REAL, counted INTEGER,
        messages INTEGER, input INTEGER, output INTEGER, cache_read INTEGER, cache_write INTEGER, cost REAL
    );
    CREATE INDEX IF NOT EXISTS spent_by_conversation ON spent (conversation);
    -- NULL for a fork that counts on from its parent's cost, where we do not know what that was.
    CREATE TABLE IF NOT EXISTS totals (conversation TEXT PRIMARY KEY, cost REAL);
    -- For a total's row in `spent`: how many tokens of the messages before it are not in its cost.
    CREATE TABLE IF NOT EXISTS missed (key TEXT PRIMARY KEY, tokens INTEGER);
    CREATE TABLE IF NOT EXISTS removed_jobs (conversation TEXT PRIMARY KEY, name TEXT);
    CREATE TABLE IF NOT EXISTS quotas (
        agent TEXT, account TEXT, name TEXT, used REAL, resets_at REAL, at REAL,
        PRIMARY KEY (agent, account, name)
    );
"""
# A message may be written again with its final count.
_ADD = """
    INSERT INTO spent VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (key) DO UPDATE SET output = max(output, excluded.output)
"""
_ADD_QUOTA = """
    INSERT INTO quotas VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (agent, account, name)
    DO UPDATE SET used = excluded.used, resets_at = excluded.resets_at, at = excluded.at
    WHERE excluded.at >= at
"""
_INHERIT = """
    INSERT INTO totals VALUES (?, ?)
    ON CONFLICT (conversation) DO UPDATE SET cost = excluded.cost WHERE cost IS NULL
"""
_TOKENS = " + ".join(Tokens.__struct_fields__)
_COUNTS = ("messages", *Tokens.__struct_fields__)


class Spender(NamedTuple):
    agent: str
    account: str
    conversation: str


def add(database: sqlite3.Connection, who: Spender, event: Event, counted: bool = True) -> None:
    if event.kind is Kind.QUOTA:
        if counted:
            quota = [event.key, event.used, event.resets_at, event.at]
            database.execute(_ADD_QUOTA, [who.agent, who.account, *quota])
        return
    if event.kind is Kind.TOTAL:
        _add_total(database, who, event, counted)
        return
    if event.text not in ("", who.conversation):
        database.execute("INSERT OR IGNORE INTO totals VALUES (?, NULL)", [who.conversation])
        who = who._replace(conversation=event.text)
    # A key that starts with # is unique only within its conversation.
    key = who.conversation + event.key if event.key.startswith("#") else event.key
    tokens = msgspec.structs.astuple(event.tokens or Tokens())
    database.execute(
        _ADD, [f"{who.agent}:{key}", *who, event.at, counted, bool(event.tokens), *tokens, event.cost]
    )


def _add_total(database: sqlite3.Connection, who: Spender, event: Event, counted: bool) -> None:
    """Records the increase over the last total, as a row with no messages."""
    query = "SELECT cost FROM totals WHERE conversation = ?"
    (before,) = database.execute(query, [who.conversation]).fetchone() or [0]
    if event.cost is None or event.cost <= (before or 0):
        return
    database.execute("INSERT OR REPLACE INTO totals VALUES (?, ?)", [who.conversation, event.cost])
    key = f"{who.agent}:{who.conversation}${event.cost}"
    added = 0 if before is None else event.cost - before
    database.execute(_ADD, [key, *who, event.at, counted, 0, *msgspec.structs.astuple(Tokens()), added])
    if before is None:
        _note_missed(database, key, who, event.at, covered=0)
    elif event.tokens:
        _note_missed(database, key, who, event.at, covered=sum(msgspec.structs.astuple(event.tokens)))


def _note_missed(database: sqlite3.Connection, key: str, who: Spender, at: float, *, covered: int) -> None:
    """An agent that is killed writes no total, and its next ones lack what it had used since the last."""
    query = f"""
        SELECT total({_TOKENS}), total(tokens) FROM spent LEFT JOIN missed USING (key)
        WHERE conversation = ? AND at <= ?
    """
    used, noted = database.execute(query, [who.conversation, at]).fetchone()
    if used - noted > covered:
        database.execute("INSERT OR IGNORE INTO missed VALUES (?, ?)", [key, int(used - noted - covered)])


def inherit(database: sqlite3.Connection, costs: dict[str, float]) -> None:
    """Records the costs at which forks' totals began, which their parents had run up."""
    with database:
        database.executemany(_INHERIT, costs.items())


def name_jobs(database: sqlite3.Connection, names: dict[str, str]) -> None:
    """By conversation, the names of jobs that have been removed."""
    with database:
        database.executemany("INSERT OR REPLACE INTO removed_jobs VALUES (?, ?)", names.items())


def job_names(database: sqlite3.Connection) -> dict[str, str]:
    return dict(database.execute("SELECT conversation, name FROM removed_jobs"))


def spent(database: sqlite3.Connection, since: float, *, utc_offset: int, by_day: bool) -> list[Spent]:
    """One row for each day in the caller's time zone, or else for each conversation.

    A message has a price if it has its own, or if a later total of its conversation is in the same row.
    A cost of 0 counts as no price: an agent writes that for a model whose price it does not know.
    """
    day = f"date(at + {utc_offset:d}, 'unixepoch')" if by_day else "''"
    conversation = "''" if by_day else "conversation"
    sums = ", ".join(f"sum({name})" for name in _COUNTS)
    rows = database.execute(
        f"""
        WITH timed AS (
            SELECT *, max(CASE WHEN messages = 0 THEN at END)
                OVER (PARTITION BY agent, conversation, {day}) AS totalled_at
            FROM spent LEFT JOIN missed USING (key) WHERE at >= ?
        )
        SELECT agent, account, {day}, {conversation}, {sums}, sum(nullif(cost, 0)),
            sum(CASE WHEN cost > 0 OR at <= totalled_at THEN coalesce(tokens, 0) ELSE {_TOKENS} END)
        FROM timed WHERE counted GROUP BY 1, 2, 3, 4
        """,
        [since],
    )
    names = ("agent", "account", "day", "conversation", *_COUNTS, "cost", "unpriced")
    return [Spent(**dict(zip(names, row, strict=True))) for row in rows]


def quotas(database: sqlite3.Connection, now: float) -> list[Quota]:
    """Leaves out a window that has reset since it was reported."""
    names = ("agent", "account", "name", "used", "resets_at", "at")
    rows = database.execute(
        f"SELECT {', '.join(names)} FROM quotas WHERE resets_at = 0 OR resets_at > ?", [now]
    )
    return [Quota(**dict(zip(names, row, strict=True))) for row in rows]
