"""Moving commits by git's own protocol over a gRPC stream. We carry its bytes and negotiate nothing."""

import asyncio
import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import grpc

from orca_machine import git, programs
from orca_machine.git import NO_HOOKS, Git
from orca_proto import rpc
from orca_proto.credit import MOST_FRAME, Credit
from orca_proto.errors import Code, FleetError
from orca_proto.names import check_name
from orca_proto.v1.workspace_pb2 import PackFrame, Project

_BASES = "refs/orca/bases/"
# Every transfer lists these refs, so only the newest stay. A worktree keeps its own base.
_BASES_KEPT = 50
# Marks the id of a project that is a clone on a host. No other id has a dot.
CLONE = "clone."


@dataclass
class Flow:
    """Paces what is sent over a link, and tells `moved` of the bytes that pass either way."""

    credit: Credit | None = None
    moved: Callable[[int], None] = lambda _: None

    @property
    def frame(self) -> int:
        return self.credit.frame if self.credit else MOST_FRAME

    async def spend(self, count: int) -> None:
        if self.credit:
            await self.credit.spend(count)
        self.moved(count)


def commit_id(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", text):
        raise FleetError(Code.BAD_INPUT, f"{text[:80]!r} is not a commit id")
    return text


def base_ref(commit: str) -> str:
    """The ref that says a commit has arrived whole: git moves it only after checking that."""
    return _BASES + commit_id(commit)


def repository(folder: Path, project: Project, env: Mapping[str, str] = os.environ) -> Git:
    return Git(folder / f"{check_name(project.id, 'project')}.git", env, bare=True)


async def ensure(bare: Git, project: Project) -> None:
    if bare.folder.exists():
        return
    bare.folder.parent.mkdir(exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".new-", dir=bare.folder.parent))
    try:
        hashing = [] if project.object_format == "sha1" else [f"--object-format={project.object_format}"]
        await Git(draft, bare.env, bare=True)("init", "--quiet", "--bare", *hashing)
        if not bare.folder.exists():
            draft.rename(bare.folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


Reply = Callable[[PackFrame], Awaitable[None]]


async def receive(bare: Git, frames: AsyncIterator[PackFrame], reply: Reply) -> None:
    # Pruned first, so that the commit on its way cannot be among them.
    listed = await bare("for-each-ref", "--sort=-committerdate", "--format=%(refname)", _BASES)
    for old in listed.split()[_BASES_KEPT:]:
        await bare.attempt("update-ref", "-d", old)
    hidden = ("transfer.hideRefs=refs/orca", f"transfer.hideRefs=!{_BASES}")
    await _serve(bare.given("receive.shallowUpdate=true", *hidden), "receive-pack", frames, reply, Flow())


async def upload(bare: Git, refs: str, frames: AsyncIterator[PackFrame], reply: Reply, flow: Flow) -> None:
    """Lists only `refs`. Commits are asked for by id, as a ref may move between two calls."""
    hidden = ("transfer.hideRefs=refs", f"transfer.hideRefs=!{refs}")
    await _serve(
        bare.given("uploadpack.allowAnySHA1InWant=true", *hidden), "upload-pack", frames, reply, flow
    )


async def _serve(bare: Git, verb: str, frames: AsyncIterator[PackFrame], reply: Reply, flow: Flow) -> None:
    argv = bare.given(NO_HOOKS).command(verb, str(bare.folder))
    async with programs.started(argv, env=bare.env) as program, asyncio.TaskGroup() as group:
        errors = group.create_task(program.stderr.read())
        feeding = group.create_task(_feed(frames, program.stdin, flow))
        while data := await program.stdout.read(flow.frame):
            await flow.spend(len(data))
            await reply(PackFrame(data=data))
        feeding.cancel()
        finished = programs.Finished(await program.wait(), b"", await errors)
    if finished.status:
        raise git.failure(verb, finished)


async def _feed(frames: AsyncIterator[PackFrame], pipe: asyncio.StreamWriter, flow: Flow) -> None:
    # If git has gone, its own exit status says why.
    with contextlib.closing(pipe), contextlib.suppress(ConnectionError):
        async for frame in frames:
            if pipe.is_closing():
                continue
            flow.moved(len(frame.data))
            pipe.write(frame.data)
            await pipe.drain()


async def send(
    source: Git,
    project: Project,
    commit: str,
    call: "grpc.aio.StreamStreamCall[PackFrame, PackFrame]",
    flow: Flow,
) -> None:
    """Sends `commit`, and what it needs that the receiver lacks."""
    finished = await _converse(
        source,
        lambda peer: [
            "send-pack",
            "--thin",
            f"--receive-pack={peer}",
            "peer",
            f"+{commit}:{base_ref(commit)}",
        ],
        PackFrame(project=project),
        call,
        flow,
    )
    # Another sender of the same commit got there first.
    if finished.status and f"cannot lock ref '{base_ref(commit)}'".encode() not in finished.errors:
        raise git.failure("send-pack", finished)


async def fetch(
    into: Git,
    first: PackFrame,
    commits: Sequence[str],
    call: "grpc.aio.StreamStreamCall[PackFrame, PackFrame]",
    flow: Flow,
    *,
    shallow: bool = False,
) -> None:
    """Takes objects that pass git's strict checks, and moves no ref. `shallow` lets history break off."""
    options = ["--quiet", "--no-progress", "--thin", *["--update-shallow"] * shallow]
    finished = await _converse(
        into.given(NO_HOOKS, "fetch.fsckObjects=true"),
        lambda peer: ["fetch-pack", *options, f"--upload-pack={peer}", "peer", *map(commit_id, commits)],
        first,
        call,
        flow,
    )
    if finished.status:
        raise git.failure("fetch-pack", finished)
    if not await has_whole(into, commits):
        raise FleetError(
            Code.FAILED,
            "the work came without all of its history",
            "If either repository is a shallow clone, run `git fetch --unshallow` in it.",
        )


async def has_whole(repository: Git, commits: Sequence[str]) -> bool:
    wanted = (f"{commit_id(commit)}^{{commit}}" for commit in commits)
    # `--all` would read the HEAD of each worktree, and die on one that is being added.
    listing = ["rev-list", "--single-worktree", "--objects", "--quiet", *wanted, "--not", "--all"]
    return not (await repository.attempt(*listing)).status


async def _converse(
    ours: Git,
    arguments: Callable[[str], list[str]],
    first: PackFrame,
    call: "grpc.aio.StreamStreamCall[PackFrame, PackFrame]",
    flow: Flow,
) -> programs.Finished:
    async def pass_on(pipe: asyncio.StreamReader) -> None:
        await rpc.write(call, first)
        while data := await pipe.read(flow.frame):
            await flow.spend(len(data))
            if not await rpc.write(call, PackFrame(data=data)):
                return

    # Git talks only to a command, so its command is two cats that lead to our pipes.
    inbound, ours_in = os.pipe()
    ours_out, outbound = os.pipe()
    argv = ours.command(*arguments(f"cat /dev/fd/{inbound} 2>&- & exec cat >/dev/fd/{outbound} 2>&- #"))
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(call.cancel)
        with open(inbound, "rb", 0), open(outbound, "wb", 0):
            to_git = await stack.enter_async_context(programs.writing(os.fdopen(ours_in, "wb", 0)))
            from_git = await stack.enter_async_context(programs.reading(os.fdopen(ours_out, "rb", 0)))
            program = await stack.enter_async_context(
                programs.started(argv, env=ours.env, pass_fds=(inbound, outbound))
            )
        passing = asyncio.create_task(pass_on(from_git))
        errors = asyncio.create_task(program.stderr.read())
        feeding = asyncio.create_task(_feed(aiter(call), to_git, flow))
        try:
            await asyncio.wait([errors, feeding], return_when=asyncio.FIRST_COMPLETED)
            if feeding.done():
                feeding.result()  # the peer's failure is the cause of git's
            said = await errors
            return programs.Finished(await program.wait(), b"", said)
        finally:
            for task in (passing, errors, feeding):
                task.cancel()
