"""A relay's start with many exited jobs, beside an empty relay's."""

import asyncio
import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.rows import row
from orca_fleet import Fleet
from orca_machine.daemon import lifecycle
from orca_machine.sqlite.row_backups import RowBackups
from orca_proto import PROTOCOL, rpc
from orca_proto.v1.job_calls_pb2_grpc import RelayStub
from orca_proto.v1.relay_pb2 import Hello, ToRelay
from orca_relay.paths import RelayPaths
from orca_relay.store import store
from tests.lab import fakes

KINDS = ("structured jobs", "terminal agents", "commands")
TURNS = 5
# A job's name is replaced in its copies' rows, so all have one length, and are unlike any other bytes.
NAME = "original-{:07}"
TABLES = ("jobs", "statuses", "leases", "requests", "worktrees")
POLL_SECONDS = 0.002


def _define_agents(lab):
    acp = json.dumps([sys.executable, "-IS", str(fakes.PROGRAM.with_name("fake_acp.py"))])
    terminal = json.dumps([sys.executable, "-IS", str(fakes.PROGRAM)])
    (lab.home / "agents.toml").write_text(
        f'[acp]\ncommand = {acp}\nprotocol = "acp"\nstructured = ["--acp"]\n'
        f"[terminal]\ncommand = {terminal}\n{fakes.SCREEN_RULES}"
    )


def _run_one(lab, fleet, kind):
    """A real job in a worktree of its own, from its start to its exit."""
    given = {"name": NAME.format(KINDS.index(kind)), "repo": lab.cwd}
    if kind == "commands":
        job = fleet.run(["seq", "1000"], **given)
    else:
        wanted = {"agent": "acp", "prefer": "structured"} if kind == KINDS[0] else {"agent": "terminal"}
        job = fleet.run(**wanted, **given, env={"FAKE": "{}"})
        for number in range(TURNS):
            fleet.prompt(job.id, f"Turn {number}: {'and so on ' * 20}")
            fleet.wait(job.id, timeout=60)
        fleet.stop(job.id)
    return fleet.wait(job.id, timeout=60)[0]


def _replaced(value, changes):
    for old, new in changes.items():
        if isinstance(value, str):
            value = value.replace(old, new)
        elif isinstance(value, bytes):
            value = value.replace(old.encode(), new.encode())
    return value


def _copy(source, job, target, count):
    """Gives `target` that many copies of the job: its folders, its rows and their spares."""
    with contextlib.closing(sqlite3.connect(source.database)) as database:
        found = {
            table: [each for each in database.execute(f"SELECT * FROM {table}") if job.id in repr(each)]
            for table in TABLES
        }
    with contextlib.closing(store.connect(target.database)) as database:
        backups = RowBackups(target.database, store.BACKED_UP)
        backups.follow(database)
        with database:
            ids = {job.id, *(values[0] for values in found["leases"] + found["requests"])}
            for number in range(count):
                changes = {each: os.urandom(len(each) // 2).hex() for each in ids}
                changes[job.name] = NAME.format(len(KINDS) + number)
                folder = target.jobs / changes[job.id]
                shutil.copytree(source.jobs / job.id, folder, symlinks=True, copy_function=os.link)
                (target.worktrees / changes[job.name]).mkdir(parents=True)
                for table, rows in found.items():
                    for values in rows:
                        database.execute(
                            f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})",
                            [_replaced(value, changes) for value in values],
                        )
        backups.catch_up(database)


async def _count_jobs(paths):
    """As a controller does: it opens a link and reads the whole snapshot."""
    while not lifecycle.answers(paths.socket):
        await asyncio.sleep(POLL_SECONDS)
    async with rpc.channel(paths.socket) as channel:
        call, count = RelayStub(channel).Watch(wait_for_ready=True), 0
        await call.write(ToRelay(hello=Hello(protocol=PROTOCOL, key="benchmark", link="benchmark")))
        async for message in call:
            count += len(message.snapshot.jobs)
            if message.snapshot.last:
                break
        return count


def _start(lab, paths, count):
    """Seconds from the relay's exec until it has listed all of its jobs."""
    began = time.perf_counter()
    command = lifecycle.python_command("orca_relay", "serve", str(paths.root))
    with subprocess.Popen(command, env=lab.env, cwd="/") as relay:
        try:
            assert asyncio.run(asyncio.wait_for(_count_jobs(paths), lifecycle.START_SECONDS)) == count
            return time.perf_counter() - began
        finally:
            relay.terminate()


def relays(lab, count):
    """By kind of history: a relay's paths. None of them runs."""
    lab.repository()
    lab.cli("controller", "start")
    _define_agents(lab)
    with Fleet(lab.home) as fleet:
        jobs = {kind: _run_one(lab, fleet, kind) for kind in KINDS}
    lab.cli("controller", "stop")
    lifecycle.stop(lab.relay_paths().lock)
    made = {kind: RelayPaths(Path(lab.folder, kind.replace(" ", "-"))) for kind in ("none", *KINDS)}
    for kind, paths in made.items():
        paths.make()
        if kind in jobs:
            _copy(lab.relay_paths(), jobs[kind], paths, count)
    return made


def rows(lab, quick):
    count, rounds = (10, 1) if quick else (5000, 9)
    made, samples = relays(lab, count), defaultdict(list)
    for number in range(rounds + 1):
        for kind, paths in made.items():
            seconds = _start(lab, paths, 0 if kind == "none" else count)
            if number:  # a database that no relay has seen is checked whole
                samples[kind].append(seconds)
    for paths in made.values():
        shutil.rmtree(paths.runtime)
    yield row("a relay's start, with no jobs", "s", samples["none"])
    for kind in KINDS:
        ratios = [full / empty for full, empty in zip(samples[kind], samples["none"], strict=True)]
        yield row(f"a relay's start with {count} exited {kind}, over that", "times", ratios, at_most=1.5)
