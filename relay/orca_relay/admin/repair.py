"""Repairing a damaged database. The relay's id, jobs, worktrees, leases and alert rules all survive."""

import contextlib
import functools
import sqlite3
import time
from pathlib import Path

import psutil

from orca_machine import processes
from orca_machine.files import globbing
from orca_machine.git.run import some
from orca_machine.processes import Finding
from orca_machine.sqlite import db_repair
from orca_proto import names
from orca_proto.v1.alerts_pb2 import StoredAlertRule
from orca_proto.v1.model_pb2 import PHASE_UNKNOWN, JobRecord
from orca_proto.v1.plans_pb2 import Assignment, PlanSpec, TaskEvent
from orca_proto.v1.workspace_pb2 import Project
from orca_relay.holder.files import JobFiles, Started
from orca_relay.paths import RelayPaths
from orca_relay.store import store
from orca_relay.worktrees.records import State

# These grow with the host's history, and a start needs little or nothing of them.
_CHECKED_LATER = ("requests", "statuses", "leases")


def before_start(paths: RelayPaths) -> bool:
    """Repairs it if need be. Returns whether all of it was checked; if not, call `damage` later."""
    marker = store.checked_marker(paths.database)
    if marker.exists() and db_repair.seems_sound(paths.database, _layout(paths), _CHECKED_LATER):
        return False
    repair(paths)
    with contextlib.suppress(OSError):
        marker.touch()
    return True


def damage(paths: RelayPaths) -> str | None:
    return db_repair.find_damage(paths.database, _layout(paths))


def repair(paths: RelayPaths) -> str | None:
    return db_repair.repair(paths.database, _layout(paths))


def _layout(paths: RelayPaths) -> db_repair.Layout:
    return db_repair.Layout(
        owner="the relay",
        identity="relay",
        backed_up=store.BACKED_UP,
        together=("queues", "plans", "orders", "mail"),
        messages={
            "jobs": ("record", JobRecord),
            "worktrees": ("project", Project),
            "alert_rules": ("row", StoredAlertRule),
            "plans": ("spec", PlanSpec),
            "orders": ("record", Assignment),
            "mail": ("mail", TaskEvent),
        },
        losses={
            "orders": "its queue of tasks (`tasks cancel` and then `tasks retry` hand them over again)",
            "statuses": "agents' statuses and queued prompts",
            "alerts": "alerts that had not been sent",
        },
        expected=_expected,
        create=lambda path: store.connect(path).close(),
        reconcile=functools.partial(_reconcile, paths),
    )


def _expected(database: sqlite3.Connection) -> dict[str, list[str]]:
    """The tables that it must have. The schema only grows, so a later version has all of ours."""
    with contextlib.closing(store.connect(Path(":memory:"))) as today:
        (found,) = database.execute("PRAGMA user_version").fetchone()
        (ours,) = today.execute("PRAGMA user_version").fetchone()
        return {} if 0 < found < ours else db_repair.tables_of(today)


def _reconcile(paths: RelayPaths, database: sqlite3.Connection, broken: set[str]) -> list[str]:
    db_repair.skip_ahead(database, "mail")
    if "jobs" in broken:
        _match_jobs(paths, database)
    # A repeat of a start has to find its job. Without the digest, any payload counts as the same.
    database.execute(
        "INSERT OR IGNORE INTO requests (id, digest, at) SELECT id, '', ? FROM jobs", [time.time()]
    )
    strays = _match_worktrees(paths, database) if "worktrees" in broken else []
    ((jobs,),) = database.execute("SELECT count(*) FROM jobs")
    notes = [f"Jobs adopted again: {jobs}."]
    if strays:
        shown = some(strays)
        notes.append(f"These folders in {paths.worktrees} are untouched, but no longer listed: {shown}.")
    return notes


def _match_jobs(paths: RelayPaths, database: sqlite3.Connection) -> None:
    """The holders' folders say which jobs there are. A row only adds the name and the like."""
    listed = {job_id for (job_id,) in database.execute("SELECT id FROM jobs")}
    folders = {
        folder.name: folder for folder in globbing.glob(paths.jobs, "*") if names.is_job_id(folder.name)
    }
    database.executemany("DELETE FROM jobs WHERE id = ?", [(each,) for each in listed - folders.keys()])
    for job_id in sorted(folders.keys() - listed):
        if record := _from_folder(folders[job_id]):
            database.execute(
                "INSERT INTO jobs (id, record) VALUES (?, ?)", [job_id, record.SerializeToString()]
            )


def _from_folder(folder: Path) -> JobRecord | None:
    files, cwd = JobFiles(str(folder)), folder / "cwd"
    if not isinstance(start := files.read_start(), Started):
        return None
    tty = False
    if processes.examine(start.child) is Finding.RUNNING:
        with contextlib.suppress(psutil.Error):
            tty = bool(psutil.Process(start.child.pid).terminal())
    return JobRecord(
        id=folder.name,
        name=f"recovered-{folder.name[:8]}",
        cwd=names.shown(cwd.read_bytes()) if cwd.exists() else "",
        tty=tty,
        phase=PHASE_UNKNOWN,
    )


def _match_worktrees(paths: RelayPaths, database: sqlite3.Connection) -> list[str]:
    """Marks every worktree on disk as ready: a backed-up row may be stale, and unready ones get deleted."""
    there = paths.worktree_names()
    ready = [(State.READY, name) for name in there]
    database.executemany("UPDATE worktrees SET state = ? WHERE name = ?", ready)
    return sorted(there - {name for (name,) in database.execute("SELECT name FROM worktrees")})
