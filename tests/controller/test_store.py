import asyncio
import sqlite3
import time

import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from orca_controller import events as events_module
from orca_controller.events import Events
from orca_controller.store import tables
from orca_controller.store.store import Store
from orca_proto.errors import FleetError


def test_the_migrations_give_exactly_the_tables_that_the_code_uses(tmp_path):
    asyncio.run(Store(tmp_path / "db").close())

    with sqlalchemy.create_engine(f"sqlite:///{tmp_path}/db").connect() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == tables.REVISION
        assert compare_metadata(context, tables.metadata) == []


def test_a_database_from_a_later_version_is_refused_untouched(tmp_path):
    asyncio.run(Store(tmp_path / "db").close())
    with sqlite3.connect(tmp_path / "db") as database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    before = (tmp_path / "db").read_bytes()

    with pytest.raises(FleetError, match="newer orca-fleet"):
        Store(tmp_path / "db")
    assert (tmp_path / "db").read_bytes() == before


def test_old_events_go_and_a_reader_who_missed_them_is_told(tmp_path, monkeypatch):
    monkeypatch.setattr(events_module, "EVENTS_KEPT", 2)

    async def scenario():
        events = Events(Store(tmp_path / "db"))
        for number in range(5):
            events.add(f"kind{number}", "host")
        events.tidy()
        return [(event.cursor, event.type) async for event in events.read(1, follow=False)]

    assert asyncio.run(scenario()) == [(3, "events.lost"), (4, "kind3"), (5, "kind4")]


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
