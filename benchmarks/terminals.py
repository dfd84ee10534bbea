"""Each measure returns its samples by name. Compared ways take turns, so that drift hits all alike."""

import asyncio
import contextlib
import random
import time
from collections import defaultdict

import psutil

from benchmarks.sessions import COLUMNS, ROWS, WAYS, Session, bare_pty, orca_fleet
from orca_fleet import Fleet
from orca_fleet.client.client import AsyncFleet
from orca_proto.v1.model_pb2 import AttachInput, AttachOpen, Size
from tests.lab.lab import PROGRAM
from tests.lab.waiting import eventually

PLAIN = b"%08d the quick brown fox jumps over the lazy dog, and then once more for luck\n"
COLOURED = (
    b"\x1b[33m%08d\x1b[0m the quick \x1b[1;32mbrown fox\x1b[0m jumps over the \x1b[38;5;208mlazy dog\x1b[0m\n"
)
# In no escape sequence, not on tmux's status line, and not ssh's escape character.
KEY = b"&"


def echo(lab, alias, keys):
    """Milliseconds from a key to its echo by a program in raw mode."""
    samples = defaultdict(list)
    with contextlib.ExitStack() as stack:
        script = "stty raw -echo; echo READY; exec cat"
        sessions = {name: stack.enter_context(way(lab, alias, script)) for name, way in WAYS.items()}
        for session in sessions.values():
            session.read_until(b"READY")
            session.settle()
        for _ in range(keys):
            for name, session in sessions.items():
                session.settle(0.01)
                began = time.perf_counter()
                session.type(KEY)
                session.read_until(KEY)
                samples[name].append(1000 * (time.perf_counter() - began))
    return samples


def write_output(path, line, megabytes):
    path.write_bytes(b"".join(line % number for number in range(int(megabytes * 1e6) // len(line % 0))))
    return path.stat().st_size


def bulk(lab, alias, line, megabytes, rounds):
    """MB/s from the key that starts `cat` until its end is shown; and the share of it that was sent."""
    size = write_output(lab.folder / "bulk", line, megabytes)
    speeds, shares = defaultdict(list), defaultdict(list)
    for _ in range(rounds):
        for name, way in {**WAYS, "a local PTY alone": bare_pty}.items():
            with way(
                lab, alias, f"echo READY; read go; cat {lab.folder}/bulk; echo FINI''SHED; exec cat"
            ) as session:
                session.read_until(b"READY")
                session.settle()
                began = time.perf_counter()
                session.type(b"\r")
                count = session.read_until(b"FINISHED")
                speeds[name].append(size / 1e6 / (time.perf_counter() - began))
                shares[name].append(100 * count / (size + size // len(line % 0)))  # the PTY adds a CR a line
    return speeds, shares


def attach_after(lab, host, megabytes, rounds):
    """Milliseconds to a whole repaint with scrollback, from the moment that a job has printed a lot."""
    write_output(lab.folder / "bulk", COLOURED, megabytes / 10)
    done = host.home / "printed"
    script = f"for i in 0 1 2 3 4 5 6 7 8 9; do cat {lab.folder}/bulk; done; "
    script += f"echo FINI''SHED; touch {done}; exec cat"
    samples = defaultdict(list)

    async def repaint():
        fleet = AsyncFleet(lab.home)
        async with fleet.connection.using() as stub:
            eventually(done.exists, seconds=600)
            began, painted = time.perf_counter(), b""
            call = stub.Attach()
            size = Size(columns=COLUMNS, rows=ROWS)
            await call.write(
                AttachInput(open=AttachOpen(job="printer", viewer="bench", size=size, scrollback=True))
            )
            async for frame in call:
                painted += frame.paint.data + frame.output
                if b"FINISHED" in painted and not (frame.HasField("paint") and not frame.paint.last):
                    break
            samples["request"].append(1000 * (time.perf_counter() - began))
        await fleet.close()

    with asyncio.Runner() as runner:
        for _ in range(rounds):
            done.unlink(missing_ok=True)
            lab.run("printer", script, "--host", host.name)
            runner.run(repaint())
            began = time.perf_counter()
            with Session(lab, [PROGRAM, "attach", "printer"]) as session:
                session.read_until(b"FINISHED")
                samples["command"].append(1000 * (time.perf_counter() - began))
            lab.cli("rm", "--stop", "printer")
    return samples


def outage(lab, host, rounds):
    """Seconds to each verdict around a black hole. Only events are read, as a command would dial."""
    samples = defaultdict(list)
    chance = random.Random(0)
    with Fleet(lab.home) as fleet, orca_fleet(lab, host.name, "exec cat") as session:
        session.process.kill()
        events = fleet.events(since=list(fleet.events())[-1].cursor, follow=True)
        for _ in range(rounds):
            for change, verdict in ((host.link.black_hole, "unverifiable"), (host.link.restore, "live")):
                time.sleep(chance.uniform(0, 8))  # so that it falls anywhere between probes and dials
                began = time.perf_counter()
                change()
                next(event for event in events if event.type == f"job.{verdict}")
                samples[verdict].append(time.perf_counter() - began)
    return samples


def holder_memory(lab, host, jobs):
    """MB for each holder: its proportional share of what it maps, after its job has printed a megabyte."""
    with Fleet(lab.home) as fleet:
        started = [
            fleet.run(["sh", "-c", "seq 150000; echo READY; exec cat"], host=host.name, cwd="~")
            for _ in range(jobs)
        ]
        ids = [job.id for job in started]
        fleet.wait(*ids, match="READY")
        sizes = [psutil.Process(job.pid).parent().memory_full_info().pss / 1e6 for job in started]
        fleet.remove(*ids, stop=True)
    return sizes
