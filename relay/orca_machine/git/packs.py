"""Our bare repositories, and fetching from them by git's own protocol over a gRPC stream."""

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

from orca_machine import programs
from orca_machine.files import globbing
from orca_machine.files.scratch import scratch_folder
from orca_machine.git import run
from orca_machine.git.run import NO_HOOKS, Git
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
    """The ref that says a commit has arrived whole."""
    return BASES + commit_id(commit)


def repository(folder: Path, project: Project, env: Mapping[str, str] = os.environ) -> Git:
    return Git(folder / f"{check_name(project.id, 'project')}.git", env, bare=True)


async def init(git: Git, project: Project, *options: str) -> None:
    """In the formats that we name, and with no template, whatever this machine's git would choose."""
    formats = git.using(GIT_DEFAULT_HASH=project.object_format or "sha1", GIT_DEFAULT_REF_FORMAT="files")
    await formats("init", "--quiet", "--template=", *options)


async def ensure(bare: Git, project: Project) -> None:
    if bare.folder.exists():
        return
    bare.folder.parent.mkdir(exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".new-", dir=bare.folder.parent))
    try:
        await init(Git(draft, bare.env, bare=True), project, "--bare")
        if not bare.folder.exists():
            draft.rename(bare.folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


Reply = Callable[[PackFrame], Awaitable[None]]


async def upload(bare: Git, refs: str, frames: AsyncIterator[PackFrame], reply: Reply, flow: Flow) -> None:
    """Lists only `refs`. Commits are asked for by id, as a ref may move between two calls."""
    hidden = ("transfer.hideRefs=refs", f"transfer.hideRefs=!{refs}")
    serving = bare.using(NO_HOOKS, "uploadpack.allowAnySHA1InWant=true", *hidden)
    argv = serving.command("upload-pack", str(bare.folder))
    async with programs.started(argv, env=bare.env) as program, asyncio.TaskGroup() as group:
        errors = group.create_task(program.stderr.read())
        feeding = group.create_task(_feed(frames, program.stdin, flow))
        while data := await program.stdout.read(flow.frame):
            await flow.spend(len(data))
            await reply(PackFrame(data=data))
        feeding.cancel()
        finished = programs.Finished(await program.wait(), b"", await errors)
    if finished.status:
        raise run.failure("upload-pack", finished)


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
    """The repository with a folder for new packs that goes afterwards, so that a failure leaves nothing."""
    objects = await repository.common_folder() / "objects"
    with scratch_folder("tmp_objdir-orca-", objects) as folder:
        for name in ("info", "pack"):
            Path(folder, name).mkdir()
        Path(folder, "info", "alternates").write_text("..\n")
        yield repository.using(GIT_OBJECT_DIRECTORY=folder), Path(folder, "pack")


def admit(packs: Path) -> None:
    """Moves the packs of `scratch_objects` into the repository. An index goes last, as git finds it first."""
    target = packs.parent.parent / "pack"
    target.mkdir(exist_ok=True)
    for file in sorted(globbing.glob(packs, "pack-*"), key=lambda file: file.suffix == ".idx"):
        file.replace(target / file.name)


def is_partial(folder: Path) -> bool:
    """Whether the repository in that git folder is a partial clone, or has its objects from one."""
    return any(globbing.glob(folder / "objects" / "pack", "*.promisor"))


async def join(bare: Git) -> None:
    """Joins small packs, and drops no object. Git has this from 2.32. It would unmark a partial clone's."""
    if not is_partial(bare.folder):
        await bare.attempt("repack", "-d", "-n", "--quiet", "--geometric=2")


async def fetch(
    into: Git,
    first: PackFrame,
    commits: Sequence[str],
    call: "grpc.aio.StreamStreamCall[PackFrame, PackFrame]",
    flow: Flow,
    *,
    shallow: bool,
    thin: bool,
) -> None:
    """Takes objects that pass git's strict checks, and moves no ref. `shallow` lets history break off."""
    options = ["--quiet", "--no-progress", "--keep"]
    options += ["--update-shallow"] if shallow else []
    options += ["--thin"] if thin else []
    # With a limit, a fetch-pack before 2.46 that checks objects crashes on any pack that reaches it.
    settings: tuple[str, ...] = (
        NO_HOOKS,
        "fetch.fsckObjects=true",
        "fetch.unpackLimit=0",
        "core.alternateRefsCommand=true",
    )
    # Completing a thin pack compresses a copy of every file that a change was made to.
    settings += ("core.compression=1",)
    async with scratch_objects(into) as (scratch, packs):
        finished = await _converse(
            scratch.using(*settings),
            lambda peer: ["fetch-pack", *options, "--stdin", f"--upload-pack={peer}", "peer"],
            "".join(f"{commit_id(commit)}\n" for commit in commits).encode(),
            first,
            call,
            flow,
        )
        if finished.status:
            error = run.failure("fetch-pack", finished)
            if error.code == Code.NO_SPACE:
                error.message = f"the work cannot be stored in {into.folder}, whose disk is full"
            error.hint = f"{error.hint} The work is still on its host, for `diff`, `shell` and `cp`.".strip()
            raise error
        admit(packs)
    if not await has_whole(into, commits):
        raise FleetError(
            Code.FAILED,
            "the work came without all of its history",
            "If either repository is a shallow clone, run `git fetch --unshallow` in it.",
        )


async def has_whole(repository: Git, commits: Sequence[str]) -> bool:
    wanted = "".join(f"{commit_id(commit)}\n" for commit in commits).encode()
    # `--all` would read the HEAD of each worktree, and die on one that is being added.
    listing = ["rev-list", "--single-worktree", "--objects", "--quiet", "--stdin", "--not", "--all"]
    return not (await repository.using(**run.OFFLINE).attempt(*listing, stdin=wanted)).status


async def _converse(
    ours: Git,
    arguments: Callable[[str], list[str]],
    stdin: bytes,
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
        with contextlib.closing(program.stdin):
            program.stdin.write(stdin)
        passing = asyncio.create_task(pass_on(from_git))
        listing = asyncio.create_task(
            program.stdout.read()
        )  # a line for each commit, which would fill a pipe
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
