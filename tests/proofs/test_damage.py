"""Damaged databases: every page of one in turn, and then a whole fleet's."""

import asyncio
import contextlib
import shutil
import sqlite3
from pathlib import Path

import pytest

from orca_controller.store import recovery as controller_recovery
from orca_controller.store import tables
from orca_machine.daemon import lifecycle
from orca_machine.sqlite import db_repair
from orca_proto.errors import FleetError
from orca_proto.v1.model_pb2 import JobRecord
from orca_relay.admin import repair
from orca_relay.paths import RelayPaths
from orca_relay.store.store import Store, upsert
from tests.lab.waiting import eventually

PAGE = 4096
JOB = "0123456789abcdef"
UNTIL_TOLD = "until [ -e {} ]; do sleep 0.05; done"


@pytest.fixture
def paths(tmp_path):
    """A relay's folder with a job, a worktree that is being made, and a queue."""
    paths = RelayPaths(tmp_path)
    for folder in (paths.jobs / JOB, paths.worktrees / "tree", paths.worktrees / "stray"):
        folder.mkdir(parents=True)
    tree = dict.fromkeys(
        ["id", "branch", "base", "base_branch", "dirty", "created_at", "synced", "next_base"], ""
    )

    async def fill():
        store = Store(paths.database)
        await store.write(
            upsert("jobs", id="f" * 16, record=b""),
            upsert("jobs", id=JOB, record=JobRecord(id=JOB, name="kept").SerializeToString()),
            upsert("worktrees", name="tree", project=b"", state="creating", **tree),
            upsert("plans", key="plan", spec=b""),
            upsert("orders", id="order", controller="c", plan="plan", at=0, record=b""),
        )
        await store.write(("DELETE FROM jobs WHERE id = ?", ["f" * 16]))
        await store.close()

    asyncio.run(fill())
    return paths


def rows(database, query):
    with contextlib.closing(sqlite3.connect(database)) as connection:
        return connection.execute(query).fetchall()


def set_aside(database):
    (file,) = database.parent.glob(f"damaged-*/{database.name}")
    content = file.read_bytes()
    shutil.rmtree(file.parent)
    return content


def test_whichever_page_is_lost_the_file_is_set_aside_and_the_id_jobs_and_worktrees_stay(paths):
    sound, identity = paths.database.read_bytes(), rows(paths.database, "SELECT id FROM relay")
    assert repair.repair(paths) is None and paths.database.read_bytes() == sound
    damaged = [sound[:at] + b"\xa5" * PAGE + sound[at + PAGE :] for at in range(0, len(sound), PAGE)]
    damaged += [b"", sound[:50], sound[: 5 * PAGE + 7], sound[:18] + b"\x09" + sound[19:]]
    damaged += [sound.replace(b"next_base", b"next_case"), sound.replace(b"\x04kept", b"\x7fkept")]
    queues = set()

    for content in damaged:
        paths.database.write_bytes(content)
        note = repair.repair(paths)

        assert db_repair.notes(paths.state) == [note] and set_aside(paths.database) == content
        assert repair.repair(paths) is None and rows(paths.database, "SELECT id FROM relay") == identity
        assert [
            JobRecord.FromString(each).name for (each,) in rows(paths.database, "SELECT record FROM jobs")
        ] == ["kept"]
        assert rows(paths.database, "SELECT name FROM worktrees") == [("tree",)]
        queue = len(rows(paths.database, "SELECT id FROM orders UNION SELECT key FROM plans"))
        assert ("queue of tasks" in note) == (queue == 0)
        queues.add(queue)
    assert queues == {0, 2}


def test_a_worktree_known_only_from_a_spare_is_never_taken_for_half_made(paths):
    paths.database.unlink()

    assert "no longer listed: stray" in repair.repair(paths)
    assert rows(paths.database, "SELECT state FROM worktrees") == [("ready",)]


@pytest.mark.parametrize("renames", range(4))
def test_a_mending_that_is_cut_short_is_finished_by_the_next(paths, monkeypatch, renames):
    identity, rename, left = rows(paths.database, "SELECT id FROM relay"), Path.rename, [None] * renames
    paths.database.write_bytes(b"damaged")

    def failing(self, target):
        if not left:
            raise OSError("cut short")
        left.pop()
        return rename(self, target)

    with monkeypatch.context() as patch, pytest.raises(FleetError, match="cut short"):
        patch.setattr(Path, "rename", failing)
        repair.repair(paths)
    repair.repair(paths)

    assert rows(paths.database, "SELECT id FROM relay") == identity
    assert db_repair.notes(paths.state) and set_aside(paths.database) == b"damaged"


def test_a_later_versions_controller_database_is_not_taken_for_damaged(tmp_path):
    database = tmp_path / "controller.db"
    controller_recovery.LAYOUT.create(database)
    with contextlib.closing(sqlite3.connect(database)) as connection:
        connection.executescript("DROP TABLE hosts; UPDATE alembic_version SET version_num = '9999'")
        assert db_repair.repair(database, controller_recovery.LAYOUT) is None
        connection.executescript(f"UPDATE alembic_version SET version_num = '{tables.REVISION}'")
    assert "Add your hosts again" in db_repair.repair(database, controller_recovery.LAYOUT)


def test_a_fleet_that_loses_its_databases_goes_on(lab, big, planner):
    fleet, go = planner.fleet, lab.laptop / "go"
    start = ("--request-id", "once")
    script = f"echo ran >> work; echo before; {UNTIL_TOLD.format(go)}; echo after; exit 7"
    job, bare = lab.run("work", script, *start), lab.run("bare", "sleep 1000")
    planner.dispatch("plan", task={"host": "big", "command": f"{planner.until('end')}; touch result"})
    planner.becomes("plan.task", "dispatched")
    eventually(lambda: any(each.name == "plan.task" and each.verdict == "live" for each in fleet.jobs()))
    cursor = list(fleet.events())[-1].cursor
    databases = [lab.home / "controller/controller.db", lab.relay_paths(big).database]

    # While it runs: the controller stops at its next write. The result of a plan that it has lost stays.
    databases[0].write_bytes(b"\xa5" * 3 * PAGE)
    lab.cli("hosts", "drain", "big", status=1)
    eventually(lambda: lab.controller_pid() is None, "the controller's stop")
    planner.release("end")
    assert "These may be lost: plans" in lab.cli("ps").err
    eventually(lambda: "plan.task" in lab.cli("ps").out and fleet.job("plan.task").verdict == "exited")
    planner.dispatch("second", task={"host": "big", "command": "true"})
    planner.end("second")
    eventually(lambda: not rows(databases[1], "SELECT * FROM mail"), "the last acknowledgement")
    assert (big.state / "worktrees/plan.task/result").exists()
    assert next(fleet.events(since=cursor)).type == "events.lost"
    assert set_aside(databases[0]) == b"\xa5" * 3 * PAGE

    lab.cli("controller", "stop")
    lifecycle.stop(lab.relay_paths(big).lock)
    for database in databases:
        database.write_bytes(b"\0" * PAGE)
    for spare in (big.state / "spares/jobs").iterdir():
        if b"sleep 1000" in spare.read_bytes():
            spare.write_bytes(spare.read_bytes()[:-1])
    lab.contact("big", "connected")

    said = lab.cli("ps").err
    assert "the controller's database was damaged" in said and "big: the relay's database was damaged" in said
    assert (lab.job(bare["id"])["name"], lab.job(bare["id"])["verdict"]) == (
        f"recovered-{bare['id'][:8]}",
        "live",
    )
    assert lab.becomes("work", "live")["pid"] == job["pid"]
    lab.cli("run", "--name", "work", "--host", "big", *start, "--", "sh", "-c", script, status=None)
    go.touch()
    assert (
        lab.becomes("work", "exited")["exit_code"] == 7 and lab.cli("logs", "work").out == "before\nafter\n"
    )
    assert lab.error("rm", "work", "--worktree", status=1)["code"] == "unsaved_work"
    assert (big.state / "worktrees/work/work").read_text() == "ran\n"
    planner.dispatch("next", task={"host": "big", "command": "true"})
    assert planner.end("next")["task"].state == "completed"
    assert [set_aside(each) for each in databases] == [b"\0" * PAGE] * 2
    eventually(lambda: "damaged" not in lab.cli("ps").err)


def test_damage_that_a_start_does_not_look_for_is_found_soon_after_it(lab):
    lab.run("kept", "true", "--wait")
    lab.cli("controller", "stop")
    paths = lab.relay_paths()
    lifecycle.stop(paths.lock)
    ((page,),) = rows(paths.database, "SELECT rootpage FROM sqlite_master WHERE name = 'requests'")
    with paths.database.open("r+b") as file:
        file.seek((page - 1) * PAGE)
        file.write(b"\xa5" * PAGE)
    assert not repair.before_start(paths)

    eventually(lambda: "the relay's database was damaged" in lab.cli("ps").err, "the notice")
    assert lab.becomes("kept", "exited")["exit_code"] == 0
