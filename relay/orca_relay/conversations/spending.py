"""What conversations have used, in the index's database: each message once, and each account's quota."""

import sqlite3
from typing import NamedTuple

import msgspec

from orca_proto.v1.conversations_pb2 import Quota, Spent
from orca_relay.conversations.events import Event, Kind, Tokens

KINDS = frozenset({Kind.USAGE, Kind.TOTAL, Kind.QUOTA})
SCHEMA = """
    CREATE TABLE IF NOT EXISTS spent (
        key TEXT PRIMARY KEY, agent TEXT, account TEXT, conversation TEXT, at REAL, counted INTEGER,
        messages INTEGER, input INTEGER, output INTEGER, cache_read INTEGER, cache_write INTEGER, cost REAL
    );
    CREATE TABLE IF NOT EXISTS totals (conversation TEXT PRIMARY KEY, cost REAL);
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
_COLUMNS = ("messages", *Tokens.__struct_fields__, "cost")


class Spender(NamedTuple):
    agent: str
    account: str
    conversation: str


def add(database: sqlite3.Connection, who: Spender, event: Event, counted: bool = True) -> None:
    if event.kind is Kind.QUOTA:
        if counted:
            database.execute(_ADD_QUOTA, [*who[:2], event.key, event.used, event.resets_at, event.at])
        return
    who = who._replace(conversation=event.text or who.conversation)
    # A key that starts with # is unique only within its conversation.
    key, cost = who.conversation * event.key.startswith("#") + event.key, event.cost
    if event.kind is Kind.TOTAL:
        query = "SELECT coalesce(max(cost), 0) FROM totals WHERE conversation = ?"
        (before,) = database.execute(query, [who.conversation]).fetchone()
        if cost is None or cost <= before:
            return
        database.execute("INSERT OR REPLACE INTO totals VALUES (?, ?)", [who.conversation, cost])
        key, cost = f"{who.conversation}${cost}", cost - before
    tokens = msgspec.structs.astuple(event.tokens or Tokens())
    database.execute(_ADD, [f"{who.agent}:{key}", *who, event.at, counted, bool(event.tokens), *tokens, cost])


def inherit(database: sqlite3.Connection, costs: dict[str, float]) -> None:
    """These conversations' totals began at a cost that another has run up."""
    with database:
        database.executemany("INSERT OR IGNORE INTO totals VALUES (?, ?)", costs.items())


def spent(database: sqlite3.Connection, since: float, *, utc_offset: int, by_day: bool) -> list[Spent]:
    """For each day, in the caller's time zone, or else for each conversation."""
    day, conversation = (
        (f"date(at + {utc_offset:d}, 'unixepoch')", "''") if by_day else ("''", "conversation")
    )
    sums = ", ".join(f"sum({name})" for name in _COLUMNS)
    rows = database.execute(
        f"SELECT agent, account, {day}, {conversation}, {sums} FROM spent WHERE counted AND at >= ?"
        " GROUP BY 1, 2, 3, 4",
        [since],
    )
    names = ("agent", "account", "day", "conversation", *_COLUMNS)
    return [Spent(**dict(zip(names, row, strict=True))) for row in rows]


def quotas(database: sqlite3.Connection, now: float) -> list[Quota]:
    """A window that has reset since it was reported says nothing any more."""
    names = ("agent", "account", "name", "used", "resets_at", "at")
    rows = database.execute(
        f"SELECT {', '.join(names)} FROM quotas WHERE resets_at = 0 OR resets_at > ?", [now]
    )
    return [Quota(**dict(zip(names, row, strict=True))) for row in rows]
