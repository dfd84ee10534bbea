"""Our bare repositories, and fetching from them by git's own protocol over a gRPC stream."""

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import grpc

from orca_machine import programs
from orca_machine.files import atomic, globbing, no_links
from orca_machine.files.scratch import scratch_folder
from orca_machine.git import run
from orca_machine.git.run import NO_HOOKS, Git, as_lines
from orca_proto import rpc
from orca_proto.credit import MOST_FRAME, Credit
from orca_proto.errors import Code, FleetError
from orca_proto.names import check_name
from orca_proto.v1.workspace_pb2 import PackFrame, Project

BASES = "refs/orca/bases/"
# Marks the id of a project that is a clone on a host. No other id has a dot.
CLONE = "clone."
# For a thin pack from a partial clone, where git would die looking for a delta against a file that it lacks.
NO_DELTAS = "pack.window=0"
_FETCH_SETTINGS = (
    NO_HOOKS,
    "fetch.fsckObjects=true",
    # With a limit, a fetch-pack before 2.46 that checks objects crashes on any pack that reaches it.
    "fetch.unpackLimit=0",
    "core.alternateRefsCommand=true",
    # Completing a thin pack compresses a copy of every file that a change was made to.
    "core.compression=1",
)

Reply = Callable[[PackFrame], Awaitable[None]]
_Call: TypeAlias = "grpc.aio.StreamStreamCall[PackFrame, PackFrame]"


@dataclass
class Flow:
    """Flow control for one transfer. `moved` is called with the number of bytes sent or received."""

    credit: Credit | None = None
    moved: Callable[[int], None] = lambda _: None

    @property
    def frame(self) -> int:
        return self.credit.frame if self.credit else MOST_FRAME

    async def spend(self, count: int) -> None:
        if self.credit:
            await self.credit.spend(count)
        self.moved(count)

    async def read(self, pipe: asyncio.StreamReader) -> bytes:
        """The next frame's data, once the link has room for it."""
        if data := await pipe.read(self.frame):
            await self.spend(len(data))
        return data


def is_commit_id(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", text))


def commit_id(text: str) -> str:
    if not is_commit_id(text):
        raise FleetError(Code.BAD_INPUT, f"{text[:80]!r} is not a commit id")
    return text


def base_ref(commit: str) -> str:
    """The ref that says a commit has arrived whole."""
    return BASES + commit_id(commit)


def repository_folder(parent: Path, project: Project) -> Path:
    return parent / f"{check_name(project.id, 'project')}.git"


async def init(git: Git, project: Project, *options: str) -> None:
    """Runs `git init` with no template, the project's hash and plain ref files, whatever git's defaults."""
    formats = git.using(GIT_DEFAULT_HASH=project.object_format or "sha1", GIT_DEFAULT_REF_FORMAT="files")
    await formats("init", "--quiet", "--template=", *options)


async def ensure(bare: Git, project: Project) -> None:
    if bare.folder.exists():
        return
    bare.folder.parent.mkdir(exist_ok=True)
    with scratch_folder(".new-", bare.folder.parent) as draft:
        await init(Git(draft, bare.env, bare=True), project, "--bare")
        if not bare.folder.exists():
            draft.rename(bare.folder)


async def upload(bare: Git, refs: str, frames: AsyncIterator[PackFrame], reply: Reply, flow: Flow) -> None:
    """Serves a fetch, and advertises only `refs`. Commits are asked for by id, as a ref may have moved."""
    hidden = ("transfer.hideRefs=refs", f"transfer.hideRefs=!{refs}")
    serving = bare.using(NO_HOOKS, "uploadpack.allowAnySHA1InWant=true", *hidden)
    async with serving.streaming("upload-pack", str(bare.folder)) as program, asyncio.TaskGroup() as group:
        feeding = group.create_task(_feed(frames, program.stdin, flow))
        while data := await flow.read(program.stdout):
            await reply(PackFrame(data=data))
        feeding.cancel()


async def _feed(frames: AsyncIterator[PackFrame], pipe: asyncio.StreamWriter, flow: Flow) -> None:
    # If git has gone, its own exit status says why.
    with contextlib.closing(pipe), contextlib.suppress(ConnectionError):
        async for frame in frames:
            if pipe.is_closing():
                continue
            flow.moved(len(frame.data))
            pipe.write(frame.data)
            await pipe.drain()


@contextlib.asynccontextmanager
async def scratch_objects(repository: Git) -> AsyncIterator[tuple[Git, Path]]:
    """The repository with a temporary folder for new packs, so that a failure leaves nothing behind."""
    objects = await repository.common_folder() / "objects"
    with scratch_folder("tmp_objdir-orca-", objects) as folder:
        for name in ("info", "pack"):
            (folder / name).mkdir()
        (folder / "info" / "alternates").write_text("..\n")
        yield repository.using(GIT_OBJECT_DIRECTORY=str(folder)), folder / "pack"


def install(packs: Path) -> None:
    """Moves the packs of `scratch_objects` into the repository. An index goes last, as git finds it first."""
    target = packs.parent.parent / "pack"
    target.mkdir(exist_ok=True)
    for file in sorted(globbing.glob(packs, "pack-*"), key=lambda file: file.suffix == ".idx"):
        file.replace(target / file.name)


def is_partial(folder: Path) -> bool:
    """Whether the repository in that git folder is a partial clone, or has its objects from one."""
    return any(globbing.glob(folder / "objects" / "pack", "*.promisor"))


def shallow_commits(folder: Path) -> list[str]:
    """The commits at which the history in that git folder is cut off."""
    return os.fsdecode(no_links.read(folder, folder / "shallow")).split()


def add_shallow_commits(folder: Path, commits: Collection[str]) -> None:
    if commits:
        atomic.write(folder / "shallow", as_lines(sorted({*shallow_commits(folder), *commits})))


async def repack(bare: Git) -> None:
    """Joins small packs, and drops no object. Git before 2.32 cannot, which is no error."""
    if not is_partial(bare.folder):  # a repack would lose the .promisor marks
        await bare.attempt("repack", "-d", "-n", "--quiet", "--geometric=2")


async def fetch(
    into: Git,
    first: PackFrame,
    commits: Sequence[str],
    call: _Call,
    flow: Flow,
    *,
    shallow: bool,
    thin: bool,
) -> None:
    """Takes objects that pass git's strict checks, and moves no ref. `shallow` accepts a cut-off history."""
    options = ["--quiet", "--no-progress", "--keep", "--stdin"]
    if shallow:
        options.append("--update-shallow")
    if thin:
        options.append("--thin")
    async with scratch_objects(into) as (scratch, packs):
        finished = await _fetch_pack(scratch.using(*_FETCH_SETTINGS), options, commits, first, call, flow)
        if finished.status:
            error = run.failure("fetch-pack", finished)
            if error.code == Code.NO_SPACE:
                error.message = f"the work cannot be stored in {into.folder}, whose disk is full"
            error.hint = f"{error.hint} The work is still on its host, for `diff`, `shell` and `cp`.".strip()
            raise error
        install(packs)
    if not await has_whole(into, commits):
        raise FleetError(
            Code.FAILED,
            "the work came without all of its history",
            "If either repository is a shallow clone, run `git fetch --unshallow` in it.",
        )


async def has_whole(repository: Git, commits: Sequence[str]) -> bool:
    """Whether it has these commits, with all of their history and files."""
    wanted = as_lines(map(commit_id, commits))
    # `--all` would read the HEAD of each worktree, and die on one that is being added.
    listing = ["rev-list", "--single-worktree", "--objects", "--quiet", "--stdin", "--not", "--all"]
    return await repository.using(**run.OFFLINE).succeeds(*listing, stdin=wanted)


async def _fetch_pack(
    git: Git, options: Sequence[str], commits: Sequence[str], first: PackFrame, call: _Call, flow: Flow
) -> programs.Finished:
    async def pass_on(pipe: asyncio.StreamReader) -> None:
        await rpc.write(call, first)
        while data := await flow.read(pipe):
            if not await rpc.write(call, PackFrame(data=data)):
                return

    wanted = as_lines(map(commit_id, commits))
    # fetch-pack can only talk to a command, so it gets two `cat`s that connect it to our pipes.
    inbound, ours_in = os.pipe()
    ours_out, outbound = os.pipe()
    peer = f"cat /dev/fd/{inbound} 2>&- & exec cat >/dev/fd/{outbound} 2>&- #"
    argv = git.command("fetch-pack", *options, f"--upload-pack={peer}", "peer")
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(call.cancel)
        with open(inbound, "rb", 0), open(outbound, "wb", 0):
            to_git = await stack.enter_async_context(programs.writing(os.fdopen(ours_in, "wb", 0)))
            from_git = await stack.enter_async_context(programs.reading(os.fdopen(ours_out, "rb", 0)))
            program = await stack.enter_async_context(
                programs.started(argv, env=git.env, pass_fds=(inbound, outbound))
            )
        with contextlib.closing(program.stdin):
            program.stdin.write(wanted)
        passing = asyncio.create_task(pass_on(from_git))
        listing = asyncio.create_task(program.stdout.read())  # a line for each commit would fill the pipe
        errors = asyncio.create_task(program.stderr.read())
        feeding = asyncio.create_task(_feed(aiter(call), to_git, flow))
        try:
            await asyncio.wait([errors, feeding], return_when=asyncio.FIRST_COMPLETED)
            if feeding.done():
                feeding.result()  # the peer's failure is the cause of git's
            said = await errors
            return programs.Finished(await program.wait(), b"", said)
        finally:
            for task in (passing, listing, errors, feeding):
                task.cancel()
