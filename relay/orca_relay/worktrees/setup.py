"""The setup command, which makes a fresh checkout ready for work."""

import asyncio
import os
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path

from orca_machine import processes
from orca_proto.errors import Code, FleetError
from orca_proto.v1.model_pb2 import LogChunk
from orca_proto.v1.workspace_pb2 import NewWorktree
from orca_relay.holder.protocol import JOB_VARIABLE
from orca_relay.holder.stopping import TICK_SECONDS, Stop

SETUP_LOG = "orca-setup.log"
# As much as an error's message has room for.
_FAILURE_BYTES = 3000
# What one look at the output carries. A reader that is further behind skips ahead.
_READ_BYTES = 64 << 10
# As much as a job's own log may take.
_OUTPUT_BYTES = 256 << 20
_STOP_GRACE = 2.0
_KILL_SECONDS = 5.0


async def run_setup(
    wanted: NewWorktree, top: Path, env: Mapping[str, str], log: Path, stop: asyncio.Event
) -> None:
    """Its output goes to a file, so a server that it leaves running holds nothing up."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            ["/bin/sh", "-c", wanted.setup],
            cwd=top,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    deadline, fault = time.monotonic() + wanted.setup_seconds, ""
    try:
        while process.poll() is None and not fault:
            await asyncio.sleep(TICK_SECONDS)
            if stop.is_set():
                fault = "was stopped"
            elif time.monotonic() > deadline:
                fault = f"did not end within {wanted.setup_seconds:g} s, its `setup_timeout`"
            elif log.stat().st_size > _OUTPUT_BYTES:
                fault = f"printed more than {_OUTPUT_BYTES >> 20} MiB"
    finally:
        if fault or process.poll() != 0:
            await end_setup(env[JOB_VARIABLE], *([] if process.returncode else [process.pid]))
            process.poll()
    if fault or process.returncode:
        last = read_log(log, 0, _FAILURE_BYTES).data.decode(errors="replace").strip().splitlines()[-20:]
        raise FleetError(
            Code.SETUP_FAILED,
            "\n  ".join([f"the setup command {fault or f'exited with status {process.returncode}'}", *last]),
            "Nothing was started. Mend `setup` in orca-fleet.toml, or install what it needs on the host.",
        )


async def end_setup(worktree_id: str, *roots: int) -> None:
    """Ends the command, and whatever it left running."""
    stop = Stop(time.monotonic(), _STOP_GRACE)
    while time.monotonic() < stop.kill_at + _KILL_SECONDS and (
        members := await asyncio.to_thread(processes.family, roots, (JOB_VARIABLE, worktree_id))
    ):
        stop.advance(time.monotonic(), members.copy)
        await asyncio.sleep(TICK_SECONDS)


def read_log(log: Path, offset: int, most: int = _READ_BYTES) -> LogChunk:
    try:
        with log.open("rb") as file:
            start = file.seek(max(offset, file.seek(0, os.SEEK_END) - most))
            return LogChunk(offset=start, data=file.read(most))
    except FileNotFoundError:
        return LogChunk(offset=offset)
