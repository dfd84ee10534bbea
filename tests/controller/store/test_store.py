"""The store, on SQLite and on PostgreSQL."""

import asyncio
import sqlite3
import time

import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from orca_controller.replicas import events as events_module
from orca_controller.replicas.events import Events
from orca_controller.store import databases, tables
from orca_controller.store.store import Store, upsert
from orca_machine.daemon.controller_location import ControllerLocation
from orca_proto.errors import FleetError


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def location(request, tmp_path):
    if request.param == "sqlite":
        return tmp_path / "db"
    return databases.parse(request.getfixturevalue("postgres").database(), ControllerLocation(tmp_path))


@pytest.fixture
def outside(location):
    """Another way into the database, once it has its tables."""
    asyncio.run(Store(location).close())
    engine = databases.engine(location)
    yield engine
    engine.dispose()


def with_store(location, scenario):
    async def run():
        store = Store(location)
        try:
            return await scenario(store)
        finally:
            await store.close()

    return asyncio.run(run())


def test_the_migrations_give_exactly_the_tables_that_the_code_uses(outside):
    with outside.connect() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == tables.REVISION
        assert compare_metadata(context, tables.metadata) == []


def test_a_database_from_a_later_version_is_refused_untouched(location, outside):
    def rows():
        with outside.connect() as connection:
            return connection.execute(sqlalchemy.text("SELECT * FROM alembic_version, controller")).all()

    with outside.begin() as connection:
        connection.execute(sqlalchemy.text("UPDATE alembic_version SET version_num = '9999'"))
    before = rows()

    with pytest.raises(FleetError, match="newer orca-fleet"):
        Store(location)
    assert rows() == before


def test_every_table_gives_back_what_it_was_given_after_a_restart(location):
    values = {
        str: "it's 100% \U0001f40b :x",
        bytes: bytes(range(256)),
        float: time.time(),
        bool: True,
        int: 7,
    }
    kept = [table for table in tables.metadata.sorted_tables if table is not tables.controller]
    rows = {table: {each.name: values[each.type.python_type] for each in table.columns} for table in kept}

    async def write(store):
        for table, row in [*rows.items()] * 2:
            await store.write(*upsert(table, **row))
        return store.controller_id

    async def read(store):
        return store.controller_id, [
            [row._asdict() for row in await store.read(each.select())] for each in rows
        ]

    assert (with_store(location, write), [[row] for row in rows.values()]) == with_store(location, read)


def test_a_write_that_fails_leaves_nothing_and_a_nul_fails_none(location):
    async def scenario(store):
        once = tables.requests.insert().values(id="a", at=1)
        with pytest.raises(FleetError, match=r"(?i)unique"):
            await store.write(once, once)
        await store.write(tables.requests.insert().values(id="b\0c", at=2))
        same = tables.requests.c.id.in_(["a", "b\0c"])
        return [row.at for row in await store.read(tables.requests.select().where(same))]

    assert with_store(location, scenario) == [2]


def test_old_events_go_and_a_reader_who_missed_them_is_told(location, monkeypatch):
    monkeypatch.setattr(events_module, "EVENTS_KEPT", 2)

    async def scenario(store):
        events = Events(store)
        for number in range(5):
            events.add(f"kind{number}", "host")
        events.tidy()
        return [(event.cursor, event.type) async for event in events.read(1, follow=False)]

    assert with_store(location, scenario) == [(3, "events.lost"), (4, "kind3"), (5, "kind4")]


def test_a_request_too_old_to_remember_is_never_run_again(lab):
    count = ("--wait", "--", "sh", "-c", "echo run >> runs")
    lab.cli("run", "--request-id", "chosen", *count)
    lab.cli("controller", "stop")
    with sqlite3.connect(lab.home / "controller/controller.db") as database:
        database.execute("UPDATE requests SET at = at - 40 * 86400")
    generated = f"r{int(time.time()) - 40 * 86400:08x}-{'0' * 16}"
    lab.contact("local", "connected")

    for request_id in ("chosen", generated):
        assert lab.error("run", "--request-id", request_id, *count, status=125)["code"] == "outcome_unknown"
    assert (lab.cwd / "runs").read_text() == "run\n"
