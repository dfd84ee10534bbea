"""The setup command, which makes a fresh checkout ready for work."""

import asyncio
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from orca_machine import processes
from orca_machine.files import no_links
from orca_machine.git.run import some
from orca_proto.errors import Code, FleetError
from orca_proto.v1.model_pb2 import LogChunk
from orca_proto.v1.workspace_pb2 import NewWorktree
from orca_relay.holder.protocol import JOB_VARIABLE
from orca_relay.holder.stopping import TICK_SECONDS, Stop
from orca_relay.sandbox.commands import Commands
from orca_relay.worktrees import project_env
from orca_relay.worktrees.records import Worktree

SETUP_LOG = "orca-setup.log"
# As much as an error's message has room for.
_FAILURE_BYTES = 3000
# How much of the output one call returns. A reader that is further behind skips ahead.
_READ_BYTES = 64 << 10
# As much as a job's own log may take.
_OUTPUT_BYTES = 256 << 20
_STOP_GRACE = 2.0
_KILL_SECONDS = 5.0


async def run(
    worktree: Worktree,
    wanted: NewWorktree,
    login: Mapping[str, str],
    variables: Mapping[str, str],
    stop: asyncio.Event,
    inside: Commands | None,
) -> None:
    """Its output goes to a file, so a server that it leaves running holds nothing up."""
    top, log = worktree.path, worktree.git_folder / SETUP_LOG
    ours = {JOB_VARIABLE: worktree.id, f"{JOB_VARIABLE}_NAME": worktree.name, "PWD": str(top)}
    # What fails to load may need the setup first. The job's own start reports it.
    loader = project_env.Loader(
        top, project_env.trusted_by_us(top, worktree.git_folder), stop, lambda _: None, inside=inside
    )
    env = {**await loader.applied({**(inside.base_env() if inside else login), **ours}), **variables, **ours}
    no_links.remove(worktree.git_folder, log)  # an .envrc has run, and may have put a link there
    with log.open("xb") as output:
        process = project_env.start(["/bin/sh", "-c", wanted.setup], top, env, output, output, inside)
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
            await end_setup(worktree.id, [] if process.returncode else [process.pid])
            process.poll()
    if fault or process.returncode:
        last = read_log(log, 0, _FAILURE_BYTES).data.decode(errors="replace").strip().splitlines()[-20:]
        fault = fault or f"exited with status {process.returncode}"
        hint = "Mend `setup` in orca-fleet.toml, or install what it needs on the host."
        if refused := inside and inside.sandbox.refused():
            hint = f"The sandbox refused {some(refused)}: add what it needs to `hosts` under [sandbox]."
        message = "\n  ".join([f"the setup command {fault}", *last])
        raise FleetError(Code.SETUP_FAILED, message, f"Nothing was started. {hint}")


async def end_setup(worktree_id: str, roots: Sequence[int] = ()) -> None:
    """Ends the command, and whatever it left running."""
    stop = Stop(time.monotonic(), _STOP_GRACE)
    while time.monotonic() < stop.kill_at + _KILL_SECONDS:
        members = await asyncio.to_thread(processes.family, roots, (JOB_VARIABLE, worktree_id))
        if not members:
            return
        stop.advance(time.monotonic(), members.copy)
        await asyncio.sleep(TICK_SECONDS)


def read_log(log: Path, offset: int, most: int = _READ_BYTES) -> LogChunk:
    try:
        with no_links.opened(log.parent, log) as file:
            start = file.seek(max(offset, file.seek(0, os.SEEK_END) - most))
            return LogChunk(offset=start, data=file.read(most))
    except FileNotFoundError:
        return LogChunk(offset=offset)
