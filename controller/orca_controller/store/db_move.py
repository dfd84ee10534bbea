"""Changing the database. A fleet moves into one that holds none; one that holds a fleet is used as it is.

A database that a fleet has left keeps its rows, except for the controller's id. So nothing runs from that
stale copy, and the fleet can move back.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy
from sqlalchemy import Connection, func, select
from sqlalchemy.exc import DBAPIError

from orca_controller.store import databases, tables
from orca_controller.store.advisory_lock import AdvisoryLock
from orca_controller.store.databases import Database
from orca_controller.store.store import migrate
from orca_machine.daemon import lifecycle
from orca_machine.daemon.controller_location import SQLITE, ControllerLocation
from orca_proto.errors import Code, FleetError

_ROWS_AT_ONCE = 1000


@contextlib.contextmanager
def _opened(database: Database) -> Iterator[Connection]:
    engine = databases.engine(database)
    try:
        with _translating_errors(database), engine.connect() as connection:
            yield connection
    finally:
        engine.dispose()


@contextlib.contextmanager
def _translating_errors(database: Database) -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        raise databases.failure(database, error) from None


def _holds_fleet(connection: Connection, database: Database) -> bool:
    """Also locks the database, and brings its tables up to date."""
    name, present = databases.shown(database), set(sqlalchemy.inspect(connection).get_table_names())
    if present and not {"alembic_version", "controller"} <= present:
        raise FleetError(
            Code.BAD_INPUT,
            f"the database {name} has tables that are not ours",
            "Give orca-fleet an empty one.",
        )
    AdvisoryLock(name).ensure(connection)
    migrate(connection, name)
    return bool(present and connection.scalar(select(tables.controller.c.id)))


def _copy(source: Connection, target: Connection, database: Database) -> None:
    for table in tables.metadata.sorted_tables:
        with _translating_errors(database):
            target.execute(table.delete())
        for rows in source.execute(table.select()).mappings().partitions(_ROWS_AT_ONCE):
            with _translating_errors(database):
                target.execute(table.insert(), [dict(row) for row in rows])
    with _translating_errors(database):
        target.execute(tables.controller.update().values(tenant=None))
        if target.dialect.name == "postgresql":
            counter = func.pg_get_serial_sequence("events", "cursor")
            target.execute(
                select(func.setval(counter, func.coalesce(func.max(tables.events.c.cursor), 0) + 1, False))
            )


def change(location: ControllerLocation, text: str) -> list[str]:
    """Leaves the controller stopped, unless this is the database that it has. Returns notices."""
    new, old = databases.parse(text, location), databases.chosen(location)
    if new == old:
        return []
    name = SQLITE if isinstance(new, Path) else databases.shown(new)
    location.paths.make()
    with _opened(new) as target:  # one that does not answer disturbs nothing
        while not lifecycle.take_lock(location.paths.lock):
            location.stop()
        if _holds_fleet(target, new):
            target.commit()
            location.choose_database(text, name)
            return [f"{name} holds a fleet already, and that is the one in use now"]
        with contextlib.ExitStack() as stack:
            try:
                source = stack.enter_context(_opened(old))
            except FleetError as error:
                raise FleetError(
                    error.code,
                    f"the fleet cannot be moved out of {error.message}",
                    f"To start an empty fleet instead, delete {location.database} "
                    f"and {databases.parse(SQLITE, location)}.",
                ) from None
            if moves := _holds_fleet(source, old):
                _copy(source, target, new)
            elif not target.scalar(select(tables.controller.c.id)):
                raise FleetError(
                    Code.FAILED, f"the fleet has been moved out of {name}", "Name the database that has it."
                )
            with _translating_errors(new):
                target.commit()
            location.choose_database(text, name)
            if moves:
                source.execute(tables.controller.delete())
                source.commit()
    return [f"the fleet has moved to {name}"] if moves else []
