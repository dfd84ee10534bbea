"""Reads and writes, in the order in which they were asked for. Writes that queue up share one commit."""

import asyncio
import contextlib
import functools
import logging
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

import sqlalchemy
from sqlalchemy import Connection, Executable, Insert, Table, bindparam, select
from sqlalchemy.exc import DBAPIError

from orca_controller.store import databases, tables
from orca_controller.store.advisory_lock import AdvisoryLock, Superseded
from orca_machine.sqlite.erasing import Eraser
from orca_proto.errors import Code, FleetError

log = logging.getLogger(__name__)

# Enough for a restart of PostgreSQL. Past it, calls fail at once until the server is back.
OUTAGE_SECONDS = 10.0
_RETRY_SECONDS = 0.2
_LOCK_CHECK_SECONDS = 2.0
# How long a write that nobody waits for may wait for others to share its commit.
_SOON_SECONDS = 0.1

# A statement with a list of rows is compiled once and run for each, which is far faster.
Statement = Executable | tuple[Executable, list[dict[str, object]]]


@functools.cache
def _delete_and_insert(table: Table) -> tuple[Executable, Executable]:
    """An upsert in SQL that every database has. Cached, as building it costs more than running it."""
    same = (column == bindparam(column.name) for column in table.primary_key)
    return table.delete().where(*same), table.insert()


def upsert_many(table: Table, rows: list[dict[str, object]]) -> list[Statement]:
    return [(each, list(rows)) for each in _delete_and_insert(table)] if rows else []


def upsert(table: Table, **values: object) -> list[Statement]:
    return upsert_many(table, [values])


def migrate(connection: Connection, name: str) -> None:
    if sqlalchemy.inspect(connection).has_table("alembic_version"):
        revision = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar_one()
        if revision == tables.REVISION:
            return
        if revision > tables.REVISION:
            raise FleetError(Code.FAILED, f"{name} was written by a newer orca-fleet", "Upgrade orca-fleet.")
    from alembic import command, config  # a quarter of a second, which most starts can save

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "orca_controller.store:migrations")
    command.upgrade(settings, "head")


class Store:
    def __init__(self, database: databases.Database) -> None:
        self._database = database
        self._name = databases.shown(database)
        self.engine = databases.engine(database)
        self._lock = AdvisoryLock(self._name)
        # Until when a failed connection is retried. None while the database answers.
        self._retry_until: float | None = 0.0
        self._thread = ThreadPoolExecutor(1, "store")
        self._queued: list[Statement] = []
        self._next: asyncio.Future[None] | None = None
        self._last: asyncio.Future[None] | None = None
        self._committing = self._is_due = self._has_removal = False
        # PostgreSQL looks after its own files.
        self._eraser = Eraser(database) if isinstance(database, Path) else None
        try:
            with self._transaction() as connection:
                migrate(connection, self._name)
                self.controller_id: str = connection.scalar(select(tables.controller.c.id)) or ""
                if not self.controller_id:
                    raise FleetError(
                        Code.FAILED,
                        f"the fleet has been moved out of the database {self._name}",
                        "`orca-fleet controller start --database URL` says where it is now.",
                    )
                self._lock.begin(connection)
        except FleetError:
            self.engine.dispose()
            raise
        if self._eraser:
            self._eraser.zero_journal(whole=True)

    async def keep_lock(self, give_up: Callable[[], object]) -> None:
        """Takes the lock again soon after the server's restart, even while there is nothing to write."""
        while self.engine.dialect.name == "postgresql":
            await asyncio.sleep(_LOCK_CHECK_SECONDS)
            try:
                await self.read(select(1))
            except Superseded as error:
                log.error("%s", error)
                give_up()
                return
            except FleetError:
                pass  # logged as the outage began

    def write_soon(self, *statements: Statement) -> asyncio.Future[None]:
        """For what can be rebuilt: a failure is only logged."""
        self._queued += statements
        if self._next is None:
            self._next = self._last = asyncio.get_running_loop().create_future()
            self._next.add_done_callback(_report)
            asyncio.get_running_loop().call_later(_SOON_SECONDS, self.commit_now)
        return self._next

    def insert_soon(self, table: Table, row: dict[str, object]) -> None:
        last = self._queued[-1] if self._queued else None
        if isinstance(last, tuple) and isinstance(last[0], Insert) and last[0].table is table:
            last[1].append(row)
        else:
            self.write_soon((table.insert(), [row]))

    async def write(self, *statements: Statement) -> None:
        """Returns once the statements are on disk."""
        written = self.write_soon(*statements)
        self.commit_now()
        await asyncio.shield(written)

    def erase_removed(self) -> None:
        """Says that what is being deleted held prompts or secrets, so that `rewrite` has work to do."""
        self._has_removal = True

    async def rewrite(self) -> None:
        def vacuum(eraser: Eraser) -> None:
            with contextlib.closing(self.engine.raw_connection()) as connection:
                eraser.rewrite_if_asked(cast(sqlite3.Connection, connection.driver_connection))

        if self._eraser:
            await self.flushed()
            await asyncio.wrap_future(self._thread.submit(vacuum, self._eraser))

    async def read(self, query: Executable) -> Sequence[Any]:
        def fetch() -> Sequence[Any]:
            with self._transaction() as connection:
                return connection.execute(query).all()

        await self.flushed()
        return await asyncio.wrap_future(self._thread.submit(fetch))

    async def flushed(self) -> None:
        if self._last and not self._last.done():
            self.commit_now()
            await asyncio.wait([self._last])

    async def close(self) -> None:
        self._retry_until = 0.0
        await self.flushed()
        await asyncio.wrap_future(self._thread.submit(self.engine.dispose))

    def commit_now(self) -> None:
        """Starts the commit of what is queued."""
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self._commit_next)

    def _commit_next(self) -> None:
        if self._committing or not self._is_due:
            return
        self._is_due = False
        if self._next is None:
            return
        statements, result = self._queued, self._next
        self._queued, self._next, self._committing = [], None, True
        if self._has_removal and self._eraser:
            self._thread.submit(self._eraser.ask_for_rewrite)
        self._has_removal = False

        def committed(commit: asyncio.Future[None]) -> None:
            self._committing = False
            if error := commit.exception():
                result.set_exception(error)
            else:
                result.set_result(None)
            self._commit_next()

        asyncio.wrap_future(self._thread.submit(self._commit, statements)).add_done_callback(committed)

    def _commit(self, statements: list[Statement]) -> None:
        with self._transaction() as connection:
            for statement in statements:
                if isinstance(statement, tuple):
                    connection.execute(*statement)
                else:
                    connection.execute(statement)
        if self._eraser:
            self._eraser.zero_journal()

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[Connection]:
        try:
            with self._connect() as connection, connection.begin():
                yield connection
        except DBAPIError as error:
            raise databases.failure(self._database, error) from None

    def _connect(self) -> Connection:
        """Waits out the start of an outage. Only connecting is retried, as a commit may have got through."""
        while True:
            try:
                with contextlib.ExitStack() as undo:
                    connection = undo.enter_context(self.engine.connect())
                    self._lock.ensure(connection)
                    undo.pop_all()
                self._retry_until = None
                return connection
            except Superseded:
                raise
            except (DBAPIError, FleetError) as error:
                if self._retry_until is None:
                    cause = (
                        databases.failure(self._database, error) if isinstance(error, DBAPIError) else error
                    )
                    log.warning("%s", cause)
                    self._retry_until = time.monotonic() + OUTAGE_SECONDS
                if time.monotonic() > self._retry_until:
                    raise
            time.sleep(_RETRY_SECONDS)


def _report(result: asyncio.Future[None]) -> None:
    if error := result.exception():
        log.error("a write was lost: %s", error)
