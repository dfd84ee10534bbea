"""Where a worktree's code comes from, here or in a clone on a host, and sending it to the controller."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from orca_fleet.client import checkouts, repositories, sandboxes
from orca_fleet.client.checkouts import Repository
from orca_fleet.client.connection import Connection, Streaming
from orca_fleet.client.merge import pulled_work
from orca_machine.git.checkout import PROJECT_FILE, Checkout
from orca_machine.git.run import Git
from orca_proto import capabilities, rpc
from orca_proto.errors import Code, FleetError
from orca_proto.v1.code_pb2 import CloneRequest, MergeOrder, Report
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.model_pb2 import Intent, Sandbox
from orca_proto.v1.run_pb2 import RunRequest
from orca_proto.v1.workspace_pb2 import NewWorktree, Project

if TYPE_CHECKING:
    from orca_fleet.client.project_file import ProjectSettings

_Answer = TypeVar("_Answer")

_HOST_VARIABLE = "ORCA_FLEET_HOST"


@dataclass
class Source:
    """The repository that a job is about, and what its orca-fleet.toml asks for."""

    checkout: Checkout | None = None
    worktree: NewWorktree | None = None
    # The user did not say what is to become of uncommitted changes, and they stay behind.
    head_only: bool = False
    # Set for a clone that lives on a host.
    clone_host: str = ""
    default_host: str = ""
    env: dict[str, str] = field(default_factory=dict)
    # What a sandbox may use, and whether every agent gets one.
    sandbox: Sandbox = field(default_factory=Sandbox)
    sandbox_by_default: bool = False

    def host(self, named: str | None) -> str:
        if self.clone_host and named not in (None, self.clone_host):
            raise FleetError(
                Code.BAD_INPUT, f"the clone is on {self.clone_host}, and not on {named}", "Leave --host out."
            )
        return self.clone_host or named or os.environ.get(_HOST_VARIABLE) or self.default_host

    async def leaves_changes_behind(self) -> bool:
        return self.checkout is not None and self.head_only and await self.checkout.is_dirty()

    def apply(self, settings: "ProjectSettings") -> None:
        self.default_host, self.env = settings.host or "", settings.env
        allowed = settings.sandbox
        self.sandbox = sandboxes.policy(allowed.hosts, allowed.read, allowed.write)
        self.sandbox_by_default = allowed.default
        if self.worktree and settings.setup:
            self.worktree.setup, self.worktree.setup_seconds = settings.setup, settings.setup_timeout


async def read(
    connection: Connection,
    repo: Repository,
    base: str | None,
    branch: str | None,
    *,
    dirty: bool,
    new_worktree: bool,
) -> Source:
    if place := repositories.on_a_host(repo):
        host, path = place.groups()
        request = CloneRequest(
            host=host, path=os.fsencode(path), base=base or "", branch=branch or "", dirty=dirty
        )
        return await _read_clone(connection, request)
    try:
        checkout = await checkouts.find(repo)
    except FleetError:
        if new_worktree or repo is not None:
            raise
        checkout = None  # the job has its own place, and needs no repository
    source = Source(checkout)
    if checkout and new_worktree:
        source.worktree = await checkout.new_worktree(base, branch, dirty=dirty, notice=connection.notice)
        source.head_only = not base and not dirty
        pulled_work.remember(connection.paths.state, checkout.project.id, checkout)
    elif base or branch or dirty:
        raise FleetError(
            Code.BAD_INPUT,
            "--base, --branch and --dirty are for a worktree, and this job gets no new one",
            "Run it from a repository, without --cwd and without --worktree.",
        )
    if checkout and os.path.lexists(checkout.top / PROJECT_FILE):
        from orca_fleet.client import project_file
        from orca_machine.git import seed_files

        settings = project_file.project_settings(checkout.top / PROJECT_FILE)
        source.apply(settings)
        if source.worktree:
            files = await seed_files.gather(checkout.git, settings.copy, connection.notice)
            source.worktree.files.extend(files)
    return source


async def _read_clone(connection: Connection, request: CloneRequest) -> Source:
    from orca_fleet.client import project_file

    clone = await connection.results.ReadClone(request)
    connection.notices(f"{request.host}: {notice}" for notice in clone.notices)
    settings = project_file.parse(clone.project_file, f"the {PROJECT_FILE} of the clone on {request.host}")
    wanted, here = clone.worktree, Git(checkouts.caller_folder())
    source = Source(worktree=wanted, clone_host=request.host)
    source.apply(settings)
    wanted.copy.extend(settings.copy)
    wanted.user_name = wanted.user_name or await here.optional("config", "user.name") or ""
    wanted.user_email = wanted.user_email or await here.optional("config", "user.email") or ""
    return source


async def check_controller(connection: Connection, needed: Collection[str]) -> None:
    if needed and (feature := capabilities.lacking(needed, (await connection.greet()).capabilities)):
        fault = f"the controller is too old for {feature}"
        raise FleetError(Code.FAILED, fault, "Run `orca-fleet hosts upgrade`. Jobs keep running.")


async def start_from(
    connection: Connection, source: Source, method: Streaming[RunRequest, Report], request: RunRequest
) -> Listing:
    """Looking for uncommitted changes reads the whole tree, so the start does not wait for it."""

    async def warn() -> None:
        if await source.leaves_changes_behind():
            connection.notice("uncommitted changes stay here: the job gets HEAD, unless you add --dirty")

    of_group = [Intent(agent=each) for each in request.fan_out.agents]
    await check_controller(connection, capabilities.needed_by([request.intent, *of_group]))
    looking = asyncio.create_task(warn())
    start = partial(connection.with_progress, method, request)
    commits = [source.worktree] if source.worktree else []
    try:
        return (await call_with_code(connection, start, source.checkout, commits)).listing
    finally:
        with contextlib.suppress(FleetError):
            await looking


async def call_with_code(
    connection: Connection,
    call: Callable[[], Awaitable[_Answer]],
    checkout: Checkout | None,
    commits: Iterable[NewWorktree | MergeOrder],
) -> _Answer:
    """Makes a call. If the controller lacks the commits, sends them and calls again."""
    try:
        return await call()
    except FleetError as error:
        if error.code != Code.CODE_MISSING or not checkout:
            raise
    from orca_machine.git.transfer import Peer

    # By project and commit: the repository that has it, and the name of the settings that go with it.
    uploads: dict[tuple[str, str], tuple[Git, Project, str]] = {}
    for code in commits:
        settings = code.settings if isinstance(code, NewWorktree) else ""
        uploads.setdefault((code.project.id, code.commit), (checkout.git, code.project, settings))
        for each in code.submodules:
            inner = Git(checkout.top / os.fsdecode(each.path))
            uploads.setdefault((each.project.id, each.commit), (inner, each.project, each.settings))

    async def send(channel: rpc.Channel) -> None:
        peer, notice = Peer("the controller", channel), connection.notice
        for (_, commit), (git, project, name) in uploads.items():
            settings = checkout.settings.get(name, b"")
            if absent := await peer.send(git, project, commit, connection.progress, settings):
                notice(f"{len(absent)} LFS files are not here, and may stay pointers; see `git lfs fetch`")

    await connection.call(send)
    return await call()
