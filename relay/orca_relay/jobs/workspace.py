"""The folder that a job starts in."""

import asyncio
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from orca_proto import names
from orca_proto.errors import Code, FleetError, unknown
from orca_proto.v1.code_pb2 import DISPOSAL_REFUSE
from orca_proto.v1.model_pb2 import Intent
from orca_proto.v1.relay_pb2 import StartJobRequest
from orca_relay.jobs.job import Job
from orca_relay.jobs.table import Jobs
from orca_relay.worktrees.worktrees import Worktrees


async def check_code(intent: Intent, worktrees: Worktrees) -> None:
    """Call it before the request is recorded, so that the request can be repeated once the code is there."""
    if intent.HasField("new_worktree"):
        wanted = intent.new_worktree
        await worktrees.check_code(wanted.project, wanted.commit, wanted.submodules, wanted.settings)


async def prepare(
    job: Job,
    request: StartJobRequest,
    variables: Mapping[str, str],
    jobs: Jobs,
    worktrees: Worktrees,
    notice: Callable[[str], None],
) -> Path:
    intent = request.intent
    hint = "Make it first, or name another with --cwd."
    if intent.HasField("new_worktree"):
        if request.replace and (left := worktrees.named(request.name)):
            await jobs.worktrees.remove(left.id, DISPOSAL_REFUSE)
        worktree = await worktrees.create(
            request.name,
            request.job,
            intent.new_worktree,
            variables,
            job.stop_asked,
            notice,
        )
        job.record.worktree.CopyFrom(worktree.on_wire())
        cwd = worktree.path / os.fsdecode(intent.new_worktree.subfolder)
        hint = "Your current folder is not in the commit: commit a file in it, or run from its parent."
    elif intent.worktree:
        if not (found := worktrees.named(intent.worktree)):
            known = (each.name for each in worktrees.all())
            raise unknown("worktree", intent.worktree, known, "`orca-fleet worktrees list` lists them.")
        async with worktrees.locked(found.id) as worktree:
            job.record.worktree.CopyFrom(worktree.on_wire())
        cwd = worktree.path
    elif intent.beside_job:
        cwd = Path(os.fsdecode(await jobs.get(intent.beside_job).read_start_file("cwd")))
        hint = "Open a shell on the host instead."
    else:
        cwd = Path.home() / os.path.expanduser(os.fsdecode(intent.folder))
    job.record.cwd = names.shown(bytes(cwd))
    if not await asyncio.to_thread(os.path.isdir, cwd):
        raise FleetError(Code.NOT_FOUND, f"there is no folder {job.record.cwd}", hint)
    return cwd
