"""The two kinds of database. No message or log line made here holds a password."""

import sqlite3
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy import URL, Connection, Engine, event
from sqlalchemy.exc import ArgumentError, DBAPIError

from orca_machine.daemon.controller_location import SQLITE, ControllerLocation
from orca_machine.sqlite import db_repair, erasing
from orca_proto.errors import Code, FleetError

# A file of SQLite's, or a PostgreSQL database.
Database = Path | URL

_EXAMPLE = "Write postgresql://USER:PASSWORD@HOST:PORT/NAME, percent-encoded, or sqlite."
# A server that has gone is noticed within about 15 s. The URL's own parameters come first.
_CONNECTION = {
    "application_name": "orca-fleet",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "3",
    "keepalives_count": "3",
    "tcp_user_timeout": "15000",
}


def parse(text: str, location: ControllerLocation) -> Database:
    if text == SQLITE:
        return location.paths.state / "controller.db"
    if not text.startswith(("postgresql://", "postgres://", "postgresql+psycopg://")):
        raise FleetError(Code.BAD_INPUT, "the database is neither a PostgreSQL URL nor sqlite", _EXAMPLE)
    # Part of a password would be taken for the host, and shown as that.
    if text.count("@") > 1 or not text.isprintable():
        raise FleetError(
            Code.BAD_INPUT, "the database's URL holds a second @, or a control character", _EXAMPLE
        )
    try:
        return sqlalchemy.make_url(text).set(drivername="postgresql+psycopg")
    except (ArgumentError, ValueError):
        raise FleetError(Code.BAD_INPUT, "the database's URL has a bad host or port", _EXAMPLE) from None


def chosen(location: ControllerLocation) -> Database:
    return parse(location.chosen_database()[0], location)


def shown(database: Database) -> str:
    if isinstance(database, Path):
        return str(database)
    where = {name: value for name, value in database.query.items() if name in ("host", "port", "dbname")}
    return str(
        URL.create(
            "postgresql", database.username, None, database.host, database.port, database.database, where
        )
    )


def failure(database: Database, error: DBAPIError) -> FleetError:
    cause = str(error.orig).strip().partition("\n")[0]
    if isinstance(database, URL):
        secrets = [
            database.password,
            *(v for name, each in database.normalized_query.items() if "pass" in name for v in each),
        ]
        for secret in filter(None, secrets):
            cause = cause.replace(secret, "***")
    full = db_repair.may_be_full(error.orig)
    return FleetError(Code.NO_SPACE if full else Code.FAILED, f"the database {shown(database)}: {cause}")


def engine(database: Database) -> Engine:
    return _sqlite(database) if isinstance(database, Path) else _postgresql(database)


def _sqlite(path: Path) -> Engine:
    made = sqlalchemy.create_engine(URL.create("sqlite", database=str(path)))

    @event.listens_for(made, "connect")
    def connected(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None  # sqlite3's own BEGIN would leave a migration's DDL outside
        connection.execute("PRAGMA journal_mode = PERSIST")  # not WAL: the home may be on NFS
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")  # for macOS: see orca_machine.files.disk
        erasing.prepare(connection)

    @event.listens_for(made, "begin")
    def began(connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    return made


def _postgresql(url: URL) -> Engine:
    """With one connection, as the lock is that connection's."""
    url = url.set(query={**_CONNECTION, **url.query, "client_encoding": "utf8"})
    try:
        made = sqlalchemy.create_engine(
            url, pool_size=1, max_overflow=0, pool_pre_ping=True, hide_parameters=True
        )
    except ImportError:
        raise FleetError(
            Code.FAILED, "PostgreSQL needs psycopg, which is not installed", "Install orca-fleet[postgresql]."
        ) from None
    except ArgumentError:
        raise FleetError(Code.BAD_INPUT, "the database's URL has a bad host or port", _EXAMPLE) from None

    @event.listens_for(made, "before_cursor_execute", retval=True, named=True)
    def without_nul(statement: str, parameters: Any, **_: object) -> tuple[str, Any]:
        """Its text cannot hold one, and one such value would fail all the writes that share its commit."""
        if isinstance(parameters, Mapping):
            return statement, _without_nul(parameters)
        return statement, [_without_nul(each) for each in parameters]

    return made


def _without_nul(values: Mapping[str, object]) -> dict[str, object]:
    return {
        name: each.replace("\0", "\ufffd") if isinstance(each, str) else each for name, each in values.items()
    }
