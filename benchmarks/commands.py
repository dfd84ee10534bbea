"""Whole commands, as a person types them, beside ssh with tmux."""

import asyncio
import os
import select
import shlex
import time
from collections import defaultdict

from benchmarks.rows import against, each_way, row
from benchmarks.sessions import COLUMNS, ROWS, Session, masters, ssh, timed, tmux_server, warm
from benchmarks.terminals import COLOURED, write_output
from orca_fleet.client.fleet import AsyncFleet
from orca_proto.v1.job_calls_pb2_grpc import ControllerStub
from orca_proto.v1.model_pb2 import AttachInput, AttachOpen, Size
from tests.lab.lab import PROGRAM
from tests.lab.waiting import eventually

SSH, SHARED, COLD = "ssh with tmux", "ssh with tmux and ControlMaster", "orca-fleet with no standby"
NO_STANDBY = ["env", "ORCA_FLEET_STANDBY=off"]


def compared(work, samples):
    return [
        *each_way(work, "ms", samples),
        against(work, samples, SSH, at_most=1),
        against(work, samples, SHARED),
    ]


async def _first_repaint(lab, done):
    """Milliseconds from the end of an unwatched job's output until a client has its screen and scrollback."""
    fleet = AsyncFleet(lab.home)
    async with fleet.connection.using() as channel:
        eventually(done.exists, seconds=600)
        began, painted = time.perf_counter(), b""
        call, size = ControllerStub(channel).Attach(), Size(columns=COLUMNS, rows=ROWS)
        await call.write(
            AttachInput(open=AttachOpen(job="printer", viewer="bench", size=size, scrollback=True))
        )
        async for frame in call:
            painted += frame.paint.data + frame.output
            if b"FINISHED" in painted and not (frame.HasField("paint") and not frame.paint.last):
                break
        took = time.perf_counter() - began
    await fleet.close()
    return 1000 * took


def attach_rows(lab, quick):
    megabytes, rounds = (10, 1) if quick else (1000, 15)
    host, done, samples = lab.host("direct", proxied=False), lab.folder / "printed", defaultdict(list)
    write_output(lab.folder / "bulk", COLOURED, megabytes / 10)
    script = f"for i in 0 1 2 3 4 5 6 7 8 9; do cat {lab.folder}/bulk; done; "
    script += f"echo FINI''SHED; touch {done}; exec cat"
    work = f"attach after {megabytes / 1000:g} GB"
    lab.run("printer", script)
    yield row(
        f"{work}, the first request to its repaint",
        "ms",
        [asyncio.run(_first_repaint(lab, done))],
        at_most=100,
    )
    done.unlink()
    with tmux_server(lab) as tmux, masters(lab, host.name):
        timed(lab, *tmux, "new", "-d", "-x", str(COLUMNS), "-y", str(ROWS - 1), script)
        eventually(done.exists, seconds=600)
        warm(lab)
        ours = [PROGRAM, "attach", "printer", "--takeover"]
        ways = {
            "orca-fleet": ours,
            COLD: [*NO_STANDBY, *ours],
            SSH: [*ssh(lab, host.name), "-t", *tmux, "attach"],
            SHARED: [*ssh(lab, host.name, shared=True), "-t", *tmux, "attach"],
        }
        for _ in range(rounds):
            for name, argv in ways.items():
                time.sleep(0.2)
                began = time.perf_counter()
                with Session(lab, argv) as session:
                    session.read_until(b"FINISHED")
                    samples[name].append(1000 * (time.perf_counter() - began))
    yield from compared(work, samples)


def run_rows(lab, quick):
    """Until the command itself has written to a pipe that is read here."""
    host, pipe, samples = lab.host("direct", proxied=False), lab.folder / "started", defaultdict(list)
    os.mkfifo(pipe)
    command = ["sh", "-c", f"echo >{pipe}; exec cat"]
    warm(lab)
    with tmux_server(lab) as tmux, masters(lab, host.name), open(pipe, "r+b", buffering=0) as started:
        timed(lab, *tmux, "new", "-d", "cat")
        ours, theirs = [PROGRAM, "run", "--host", host.name, "--", *command], [*tmux, "new", "-d", *command]
        ways = {
            "orca-fleet": ours,
            COLD: [*NO_STANDBY, *ours],
            SSH: [*ssh(lab, host.name), shlex.join(theirs)],
            SHARED: [*ssh(lab, host.name, shared=True), shlex.join(theirs)],
        }
        for _ in range(1 if quick else 21):
            for name, argv in ways.items():
                time.sleep(0.2)
                began = time.perf_counter()
                with lab.background(argv=argv) as process:
                    assert select.select([started], [], [], 60)[0], process.communicate()
                    samples[name].append(1000 * (time.perf_counter() - began))
                    started.read(1)
                    process.communicate()
    yield from compared("run", samples)
