"""The relay's database. A write is whole or absent, and on disk before it returns.

Writes reach the disk in the order of their calls, and those that are waiting share one commit.
The schema only grows, so an older relay can open a newer one's file after a rollback.
"""

import asyncio
import contextlib
import errno
import itertools
import logging
import os
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf.message import DecodeError

from orca_machine.sqlite import db_repair, erasing
from orca_machine.sqlite.row_backups import BackedUp, RowBackups
from orca_proto import records
from orca_proto.request_ids import REMEMBERED_SECONDS
from orca_proto.v1.relay_pb2 import Receipt

log = logging.getLogger(__name__)

Statement = tuple[str, Sequence[object]]
_Result = TypeVar("_Result")

# Entry N takes the schema from version N to N + 1.
_SCHEMA = [
    """
    CREATE TABLE relay (id TEXT NOT NULL);
    INSERT INTO relay VALUES (lower(hex(randomblob(16))));
    CREATE TABLE jobs (id TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE requests (
        id TEXT PRIMARY KEY, digest TEXT NOT NULL, at REAL NOT NULL, receipt BLOB, error BLOB
    );
    CREATE TABLE worktrees (
        name TEXT PRIMARY KEY, project BLOB NOT NULL, state TEXT NOT NULL, id TEXT NOT NULL,
        branch TEXT NOT NULL, base TEXT NOT NULL, base_branch TEXT NOT NULL, dirty INTEGER NOT NULL,
        created_at REAL NOT NULL, synced TEXT NOT NULL, next_base TEXT NOT NULL
    );
    CREATE TABLE statuses (job TEXT PRIMARY KEY, row BLOB NOT NULL);
    CREATE TABLE alert_rules (id TEXT PRIMARY KEY, row BLOB NOT NULL);
    CREATE TABLE alert_marks (job TEXT PRIMARY KEY, mark BLOB NOT NULL);
    CREATE TABLE alerts (
        sequence INTEGER PRIMARY KEY, rule TEXT NOT NULL, id TEXT NOT NULL, alert BLOB NOT NULL,
        UNIQUE (rule, id)
    );
    CREATE TABLE leases (id TEXT PRIMARY KEY, row BLOB NOT NULL);
    CREATE TABLE queues (controller TEXT PRIMARY KEY, slots INTEGER NOT NULL);
    CREATE TABLE plans (key TEXT PRIMARY KEY, spec BLOB NOT NULL);
    CREATE TABLE orders (
        id TEXT PRIMARY KEY, controller TEXT NOT NULL, plan TEXT, at REAL NOT NULL, record BLOB NOT NULL
    );
    CREATE TABLE mail (
        sequence INTEGER PRIMARY KEY AUTOINCREMENT, controller TEXT NOT NULL, mail BLOB NOT NULL
    );
    """,
    # A status holds prompts, and a plan variables and copied files. Each goes once nothing needs it.
    """
    ALTER TABLE jobs ADD COLUMN archived INTEGER NOT NULL DEFAULT 0;
    CREATE TRIGGER status_goes AFTER DELETE ON jobs BEGIN DELETE FROM statuses WHERE job = OLD.id; END;
    CREATE INDEX open_orders ON orders (plan) WHERE plan IS NOT NULL;
    CREATE TRIGGER plan_goes AFTER UPDATE OF plan ON orders WHEN NEW.plan IS NULL BEGIN
        DELETE FROM plans WHERE key = OLD.plan AND NOT EXISTS (SELECT 1 FROM orders WHERE plan = OLD.plan);
    END;
    UPDATE requests SET receipt = stored_receipt(receipt) WHERE receipt IS NOT NULL;
    """,
    "CREATE TABLE plan_tallies (key TEXT PRIMARY KEY, tally BLOB NOT NULL);",
]
BACKED_UP = {
    "relay": BackedUp("id"),
    "jobs": BackedUp("id", synced=False),  # its holder's files are enough to adopt it by
    "worktrees": BackedUp("name"),
    "leases": BackedUp("id", synced=False),  # a crash that loses the copy also ends the lease's owner
    "alert_rules": BackedUp("id"),
}
# Their rows hold prompts, variables, copied files or a webhook's address, and are erased once deleted.
_PRIVATE = ("jobs", "statuses", "plans", "alert_rules")
# Space that we give back when the disk is full, so that `stop` and `rm` can still be recorded.
_RESERVE_BYTES = 1 << 20
# How long a write that nobody waits for may wait for another's commit.
_LATER_SECONDS = 0.1


def upsert(table: str, **values: object) -> Statement:
    """The first column is the key. Columns that a later version has added keep their values."""
    names = list(values)
    changes = ", ".join(f"{name} = excluded.{name}" for name in names[1:])
    insert = f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
    return f"{insert} ON CONFLICT ({names[0]}) DO UPDATE SET {changes}", list(values.values())


def stored_receipt(receipt: Receipt) -> bytes:
    """A receipt is kept longer than its job, so it is stored without the agent's text."""
    kept = Receipt()
    kept.CopyFrom(receipt)
    records.drop_agent_text(kept.job)
    return kept.SerializeToString()


def _migrate_receipt(stored: bytes) -> bytes:
    with contextlib.suppress(DecodeError):
        return stored_receipt(Receipt.FromString(stored))
    return stored


def connect(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, check_same_thread=False)
    # WAL needs shared memory, which a network home cannot give. PERSIST keeps the journal's space.
    database.execute("PRAGMA journal_mode = PERSIST")
    database.execute("PRAGMA synchronous = FULL")
    database.execute("PRAGMA fullfsync = ON")  # for macOS: see orca_machine.files.disk
    erasing.prepare(database)
    database.create_function("stored_receipt", 1, _migrate_receipt)
    (version,) = database.execute("PRAGMA user_version").fetchone()
    for number, script in enumerate(_SCHEMA[version:], version + 1):
        database.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT;")
    return database


def checked_marker(path: Path) -> Path:
    """A file that exists from a full check of the database until there is reason to suspect damage."""
    return path.with_suffix(".trusted")


def require_check(path: Path) -> None:
    """Makes the next relay check and repair the whole database before it opens it."""
    with contextlib.suppress(OSError):
        checked_marker(path).unlink()


@dataclass
class _Write:
    statements: Sequence[Statement]
    awaited: bool
    error: Exception | None = None


class Store:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._reserve = path.with_name("reserve")
        self._thread = ThreadPoolExecutor(1, "store")
        self._waiting: deque[_Write] = deque()
        self._later: asyncio.TimerHandle | None = None
        with self._as_os_error():
            self._database = connect(path)
            self._backups = RowBackups(path, BACKED_UP)
            self._backups.follow(self._database)
            self._eraser = erasing.Eraser(path)
            self._eraser.zero_journal(whole=True)
            self._database.create_function("erase", 0, self._eraser.ask_for_rewrite)
            for table in _PRIVATE:
                trigger = f"erase_{table} AFTER DELETE ON main.{table} BEGIN SELECT erase(); END"
                self._database.execute(f"CREATE TEMP TRIGGER {trigger}")
            list(self._backups.review(self._database, ["relay"]))
            # The other tables grow with the host's history, so the first tidying reviews those.
            self._review = self._backups.review(self._database, BACKED_UP)
            self.relay_id: str = self._database.execute("SELECT id FROM relay").fetchone()[0]

    async def read(self, query: str, *values: object) -> list[Any]:
        return await self._in_thread(self._read, query, values)

    def read_now(self, query: str, *values: object) -> list[Any]:
        """Blocks the loop until any commit under way is done, so use it only for what is read once."""
        return self._thread.submit(self._read, query, values).result()

    async def check(self, find_damage: Callable[[], str | None]) -> None:
        """Runs `find_damage` while nothing else uses the database. The relay exits if it finds any."""

        def run() -> None:
            with self._as_os_error():
                if cause := find_damage():
                    self._exit_damaged(cause)

        await self._in_thread(run)

    async def write(self, *statements: Statement) -> None:
        self._waiting.append(write := _Write(statements, awaited=True))
        await asyncio.shield(self._commit())
        if write.error:
            raise write.error

    def write_later(self, *statements: Statement) -> None:
        """For what a restart can do without. A failure is only logged."""
        self._waiting.append(_Write(statements, awaited=False))
        self._later = self._later or asyncio.get_running_loop().call_later(_LATER_SECONDS, self._commit)

    async def tidy(self) -> None:
        await asyncio.to_thread(self._fill_reserve)
        while await self._in_thread(self._review_some):
            pass
        # The controller refuses an id once it is old. Twice its time allows for any difference in clocks.
        await self.write(("DELETE FROM requests WHERE at < ?", [time.time() - 2 * REMEMBERED_SECONDS]))

    async def erase_removed(self) -> None:
        await self._in_thread(self._eraser.rewrite_if_asked, self._database)

    async def close(self) -> None:
        await self._commit()
        await self._in_thread(self._database.close)

    def _in_thread(self, work: Callable[..., _Result], *arguments: object) -> asyncio.Future[_Result]:
        return asyncio.wrap_future(self._thread.submit(work, *arguments))

    def _commit(self) -> asyncio.Future[None]:
        if self._later:
            self._later.cancel()
        self._later = None
        return self._in_thread(self._write_waiting)

    def _write_waiting(self) -> None:
        writes = [self._waiting.popleft() for _ in range(len(self._waiting))]
        if len(writes) > 1:
            try:
                self._write([each for write in writes for each in write.statements])
                return
            except Exception as error:
                log.warning("a shared commit failed, so each of its writes is tried alone: %s", error)
        for write in writes:
            try:
                self._write(write.statements)
            except Exception as error:
                write.error = error
                if not write.awaited:
                    log.warning("a write was lost: %s", error)

    def _review_some(self) -> bool:
        """Returns whether there was anything left to review."""
        with self._as_os_error(), self._exit_on_damage():
            return bool(list(itertools.islice(self._review, 1)))

    def _read(self, query: str, values: Sequence[object]) -> list[Any]:
        with self._as_os_error(), self._exit_on_damage():
            return self._database.execute(query, values).fetchall()

    def _write(self, statements: Sequence[Statement]) -> None:
        try:
            with self._as_os_error(), self._exit_on_damage(), self._database:
                for statement in statements:
                    self._database.execute(*statement)
            self._eraser.zero_journal()
            self._backups.catch_up(self._database)
        except OSError as error:
            if error.errno != errno.ENOSPC or not self._reserve.exists():
                raise
            self._reserve.unlink()
            self._write(statements)

    def _exit_damaged(self, damage: object) -> None:
        """The supervisor starts another relay, which repairs the file before it opens it."""
        log.error("the database is damaged, so the relay ends: %s", damage)
        require_check(self._path)
        os._exit(1)

    @contextlib.contextmanager
    def _exit_on_damage(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if db_repair.is_damage(error):
                self._exit_damaged(error)
            raise

    @contextlib.contextmanager
    def _as_os_error(self) -> Iterator[None]:
        """Lets callers handle every disk error in one way, whether it came from SQLite or from a file."""
        try:
            yield
        except sqlite3.OperationalError as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_ERROR:  # in our own SQL
                raise
            number = errno.ENOSPC if db_repair.may_be_full(error) else errno.EIO
            raise OSError(number, f"SQLite says: {error}", str(self._reserve.parent)) from None

    def _fill_reserve(self) -> None:
        if not self._reserve.exists():
            with contextlib.suppress(OSError):
                self._reserve.write_bytes(os.urandom(_RESERVE_BYTES))  # zeroes might be compressed away
