"""Moving commits by git's own protocol over a gRPC stream. We carry its bytes and negotiate nothing."""

import asyncio
import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path

import grpc

from orca_machine import git, programs
from orca_machine.git import Git
from orca_proto import rpc
from orca_proto.credit import MOST_FRAME, Credit
from orca_proto.errors import Code, FleetError
from orca_proto.names import check_name
from orca_proto.v1.workspace_pb2 import PackFrame, Project

_BASES = "refs/orca/bases/"
# Every transfer lists these refs, so only the newest stay. A job's branch keeps its own base.
_BASES_KEPT = 50


def base_ref(commit: str) -> str:
    """The ref that says a commit has arrived whole: git moves it only after checking that."""
    if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", commit):
        raise FleetError(Code.BAD_INPUT, f"{commit!r} is not a commit id")
    return _BASES + commit


def repository(folder: Path, project: Project, env: Mapping[str, str] = os.environ) -> Git:
    return Git(folder / f"{check_name(project.id, 'project')}.git", env, bare=True)


async def _create(bare: Git, project: Project) -> None:
    bare.folder.parent.mkdir(exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".new-", dir=bare.folder.parent))
    try:
        new = Git(draft, bare.env, bare=True)
        hashing = [] if project.object_format == "sha1" else [f"--object-format={project.object_format}"]
        await new("init", "--quiet", "--bare", *hashing)
        await new("config", "receive.shallowUpdate", "true")
        if not bare.folder.exists():
            draft.rename(bare.folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


async def receive(
    bare: Git,
    project: Project,
    frames: AsyncIterator[PackFrame],
    reply: Callable[[PackFrame], Awaitable[None]],
) -> None:
    if not bare.folder.exists():
        await _create(bare, project)
    # Pruned first, so that the commit on its way cannot be among them. The user's hooks are for
    # their own repositories, not this one.
    listed = await bare("for-each-ref", "--sort=-committerdate", "--format=%(refname)", _BASES)
    for old in listed.split()[_BASES_KEPT:]:
        await bare.attempt("update-ref", "-d", old)
    argv = ["git", "-c", "core.hooksPath=/dev/null", "receive-pack", str(bare.folder)]
    async with programs.started(argv, env=bare.env) as program, asyncio.TaskGroup() as group:
        errors = group.create_task(program.stderr.read())
        feeding = group.create_task(_feed(frames, program.stdin))
        while data := await program.stdout.read(MOST_FRAME):
            await reply(PackFrame(data=data))
        feeding.cancel()
        finished = programs.Finished(await program.wait(), b"", await errors)
    if finished.status:
        raise git.failure("receive-pack", finished)


async def _feed(frames: AsyncIterator[PackFrame], pipe: asyncio.StreamWriter) -> None:
    # If git has gone, its own exit status says why.
    with contextlib.closing(pipe), contextlib.suppress(ConnectionError):
        async for frame in frames:
            if pipe.is_closing():
                continue
            pipe.write(frame.data)
            await pipe.drain()


async def send(
    source: Git,
    project: Project,
    commit: str,
    call: "grpc.aio.StreamStreamCall[PackFrame, PackFrame]",
    credit: Credit | None = None,
) -> None:
    """Sends `commit`, and what it needs that the receiver lacks. `credit` paces it over a link."""

    async def upload(pipe: asyncio.StreamReader) -> None:
        await rpc.write(call, PackFrame(project=project))
        while data := await pipe.read(credit.frame if credit else MOST_FRAME):
            if credit:
                await credit.spend(len(data))
            if not await rpc.write(call, PackFrame(data=data)):
                return

    # send-pack talks only to a command, so its command is two cats that lead to our pipes.
    inbound, ours_in = os.pipe()
    ours_out, outbound = os.pipe()
    cats = f"cat /dev/fd/{inbound} 2>&- & exec cat >/dev/fd/{outbound} 2>&- #"
    argv = source.command(
        "send-pack", "--thin", f"--receive-pack={cats}", "peer", f"+{commit}:{base_ref(commit)}"
    )
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(call.cancel)
        with open(inbound, "rb", 0), open(outbound, "wb", 0):
            to_git = await stack.enter_async_context(programs.writing(os.fdopen(ours_in, "wb", 0)))
            from_git = await stack.enter_async_context(programs.reading(os.fdopen(ours_out, "rb", 0)))
            program = await stack.enter_async_context(
                programs.started(argv, env=source.env, pass_fds=(inbound, outbound))
            )
        uploading = asyncio.create_task(upload(from_git))
        errors = asyncio.create_task(program.stderr.read())
        feeding = asyncio.create_task(_feed(aiter(call), to_git))
        try:
            await asyncio.wait([errors, feeding], return_when=asyncio.FIRST_COMPLETED)
            if feeding.done():
                feeding.result()  # the receiver's failure is the cause of git's
            said = await errors
            finished = programs.Finished(await program.wait(), b"", said)
        finally:
            for task in (uploading, errors, feeding):
                task.cancel()
    # Another sender of the same commit got there first.
    if finished.status and f"cannot lock ref '{base_ref(commit)}'".encode() not in finished.errors:
        raise git.failure("send-pack", finished)
