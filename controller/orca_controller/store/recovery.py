"""How the controller repairs a damaged SQLite file. Its id, hosts and rules for alerts stay, and the jobs
come back with each host's snapshot. PostgreSQL looks after its own files."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable
from pathlib import Path

from sqlalchemy import event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.pool import ConnectionPoolEntry

from orca_controller.store import databases, tables
from orca_controller.store.store import Store, migrate
from orca_machine.sqlite import db_repair
from orca_machine.sqlite.row_backups import BackedUp, RowBackups
from orca_proto.v1 import plans_pb2 as plans
from orca_proto.v1.agent_calls_pb2 import DeferredPrompt
from orca_proto.v1.alerts_pb2 import AlertRule
from orca_proto.v1.hosts_pb2 import HostSettings
from orca_proto.v1.model_pb2 import JobRecord
from orca_proto.v1.pull_requests_pb2 import Publication

log = logging.getLogger(__name__)

# The revision that added each table, after the first.
_ADDED_IN = {"prompts": "0002", "publications": "0004"}


def _create(path: Path) -> None:
    engine = databases.engine(path)
    with engine.begin() as connection:
        migrate(connection, str(path))
    engine.dispose()


def _expected(database: sqlite3.Connection) -> dict[str, list[str]]:
    revisions = database.execute("SELECT version_num FROM alembic_version").fetchall()
    columns = {name: table.columns.keys() for name, table in tables.metadata.tables.items()}
    ((revision,),) = revisions if len(revisions) == 1 else [(tables.REVISION,)]
    if revision > tables.REVISION:
        return {}
    return {name: each for name, each in columns.items() if _ADDED_IN.get(name, revision) <= revision}


def _reconcile(database: sqlite3.Connection, broken: set[str]) -> list[str]:
    if "events" in broken:
        database.execute("DELETE FROM events")  # a reader is told of a gap only before the oldest
        db_repair.skip_ahead(database, "events")
    # A part of these tables could let in a device that was revoked.
    for table in broken & {"grants", "devices"}:
        database.execute(f"DELETE FROM {table}")
    database.execute("DELETE FROM jobs WHERE host NOT IN (SELECT name FROM hosts)")
    hosts = ", ".join(name for (name,) in database.execute("SELECT name FROM hosts ORDER BY name"))
    return [f"Jobs are adopted again from these hosts: {hosts}." if hosts else "Add your hosts again."]


LAYOUT = db_repair.Layout(
    owner="the controller",
    identity="controller",
    backed_up={"controller": BackedUp("id"), "hosts": BackedUp("name"), "alert_rules": BackedUp("id")},
    together=("plans", "tasks", "dispatches", "inbox", "mail_cursors"),
    messages={
        "hosts": ("settings", HostSettings),
        "jobs": ("record", JobRecord),
        "prompts": ("record", DeferredPrompt),
        "publications": ("record", Publication),
        "alert_rules": ("rule", AlertRule),
        "plans": ("spec", plans.PlanSpec),
        "tasks": ("record", plans.TaskRecord),
        "dispatches": ("record", plans.DispatchRecord),
        "inbox": ("record", plans.InboxMessage),
        "grants": ("record", plans.Grant),
    },
    losses={
        "plans": "plans (the tasks that hosts hold run on, and keep their worktrees)",
        "jobs": "stops that were pending",
        "prompts": "prompts that waited for a host",
        "publications": "what has been pushed, and the following of pull requests",
        "requests": "request ids",
        "events": "events",
        "grants": "what jobs were granted with --control",
        "devices": "paired devices",
    },
    expected=_expected,
    create=_create,
    reconcile=_reconcile,
)


def open_store(location: databases.Database, give_up: Callable[[], object]) -> Store:
    """`give_up` has to stop the controller: damage that shows later is repaired by the next one."""
    if not isinstance(location, Path):
        return Store(location)
    if location.exists() or location.with_suffix(".mended").exists():  # deleting it starts an empty fleet
        db_repair.repair(location, LAYOUT)
    store, backups, loop = Store(location), RowBackups(location, LAYOUT.backed_up), asyncio.get_running_loop()

    @event.listens_for(store.engine, "checkout")
    def taken(connection: sqlite3.Connection, entry: ConnectionPoolEntry, _: object) -> None:
        if "followed" not in entry.info:
            entry.info["followed"] = True
            backups.follow(connection)
            list(backups.review(connection, LAYOUT.backed_up))

    @event.listens_for(store.engine, "checkin")
    def returned(connection: sqlite3.Connection | None, _: object) -> None:
        if connection:
            backups.catch_up(connection)

    @event.listens_for(store.engine, "handle_error")
    def failed(context: ExceptionContext) -> None:
        if db_repair.is_damage(context.original_exception):
            log.error("the database is damaged, so the controller stops: %s", context.original_exception)
            loop.call_soon_threadsafe(give_up)

    return store
