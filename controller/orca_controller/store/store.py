"""Reads and writes, in the order in which they were asked for. Writes that queue up share one commit."""

import asyncio
import logging
import sqlite3
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy import Connection, Engine, Executable, Table, event
from sqlalchemy.exc import DBAPIError

from orca_controller.store import tables
from orca_proto.errors import Code, FleetError

log = logging.getLogger(__name__)


def replacing(table: Table, **values: object) -> list[Executable]:
    """An upsert in SQL that every database has."""
    same = [column == values[column.name] for column in table.primary_key]
    return [table.delete().where(*same), table.insert().values(**values)]


def _engine(path: Path) -> Engine:
    engine = sqlalchemy.create_engine(sqlalchemy.URL.create("sqlite", database=str(path)))

    @event.listens_for(engine, "connect")
    def connected(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None  # sqlite3's own BEGIN would leave a migration's DDL outside
        connection.execute("PRAGMA journal_mode = PERSIST")  # not WAL: the home may be on NFS
        connection.execute("PRAGMA synchronous = FULL")

    @event.listens_for(engine, "begin")
    def began(connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    return engine


def _migrate(connection: Connection, path: Path) -> None:
    if sqlalchemy.inspect(connection).has_table("alembic_version"):
        revision = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar_one()
        if revision == tables.REVISION:
            return
        if revision > tables.REVISION:
            raise FleetError(Code.FAILED, f"{path} was written by a newer orca-fleet", "Upgrade orca-fleet.")
    from alembic import command, config  # a quarter of a second, which most starts can save

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "orca_controller.store:migrations")
    command.upgrade(settings, "head")


class Store:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._engine = _engine(path)
        self._thread = ThreadPoolExecutor(1, "store")
        self._queued: list[Executable] = []
        self._next: asyncio.Future[None] | None = None
        self._last: asyncio.Future[None] | None = None
        self._committing = False
        try:
            with self._engine.begin() as connection:
                _migrate(connection, path)
                self.controller_id: str = connection.execute(tables.controller.select()).scalar_one()
        except DBAPIError as error:
            raise self._failure(error) from None

    def write_soon(self, *statements: Executable) -> asyncio.Future[None]:
        """For what can be rebuilt: a failure is only logged."""
        self._queued += statements
        if self._next is None:
            self._next = self._last = asyncio.get_running_loop().create_future()
            self._next.add_done_callback(_report)
            asyncio.get_running_loop().call_soon(self._commit_next)
        return self._next

    async def write(self, *statements: Executable) -> None:
        """Returns once the statements are on disk."""
        await asyncio.shield(self.write_soon(*statements))

    async def read(self, query: Executable) -> Sequence[Any]:
        def fetch() -> Sequence[Any]:
            with self._engine.connect() as connection:
                return connection.execute(query).all()

        await self.settled()
        return await asyncio.wrap_future(self._thread.submit(fetch))

    async def settled(self) -> None:
        if self._last and not self._last.done():
            await asyncio.wait([self._last])

    async def close(self) -> None:
        await self.settled()
        await asyncio.wrap_future(self._thread.submit(self._engine.dispose))

    def _commit_next(self) -> None:
        if self._committing or self._next is None:
            return
        statements, result = self._queued, self._next
        self._queued, self._next, self._committing = [], None, True

        def committed(commit: asyncio.Future[None]) -> None:
            self._committing = False
            if error := commit.exception():
                result.set_exception(error)
            else:
                result.set_result(None)
            self._commit_next()

        asyncio.wrap_future(self._thread.submit(self._commit, statements)).add_done_callback(committed)

    def _commit(self, statements: list[Executable]) -> None:
        try:
            with self._engine.begin() as connection:
                for statement in statements:
                    connection.execute(statement)
        except DBAPIError as error:
            raise self._failure(error) from None

    def _failure(self, error: DBAPIError) -> FleetError:
        full = getattr(error.orig, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
        return FleetError(Code.NO_SPACE if full else Code.FAILED, f"the database {self._path}: {error.orig}")


def _report(result: asyncio.Future[None]) -> None:
    if error := result.exception():
        log.error("a write was lost: %s", error)
