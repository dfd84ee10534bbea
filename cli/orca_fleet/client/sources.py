"""What the client's calls about code share: where a worktree comes from, and sending that."""

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from orca_fleet.client import job_spec
from orca_fleet.client.agents import AgentCalls
from orca_fleet.client.merge import pulled_work
from orca_fleet.client.merge.pulled_work import PulledWork
from orca_machine.git.checkout import PROJECT_FILE, Checkout
from orca_machine.git.packs import commit_id
from orca_machine.git.run import Git
from orca_proto import rpc
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.v1.code_pb2 import (
    CloneRequest,
    Confirmation,
    MergeOrder,
    Report,
    Stored,
    WorktreeEntry,
    WorktreeRef,
    WorktreesRequest,
)
from orca_proto.v1.code_pb2_grpc import ResultsStub
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.workspace_pb2 import NewWorktree, Project

if TYPE_CHECKING:
    from orca_fleet.client.project_file import ProjectSettings
    from orca_proto.v1.code_pb2_grpc import ResultsAsyncStub

_Answer = TypeVar("_Answer")
Repository = str | os.PathLike[str] | None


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

    def host(self, named: str | None) -> str:
        if self.clone_host and named not in (None, self.clone_host):
            raise FleetError(
                Code.BAD_INPUT, f"the clone is on {self.clone_host}, and not on {named}", "Leave --host out."
            )
        return self.clone_host or named or os.environ.get(job_spec.HOST_VARIABLE) or self.default_host

    def take(self, settings: "ProjectSettings") -> None:
        self.default_host, self.env = settings.host or "", settings.env
        if self.worktree and settings.setup:
            self.worktree.setup, self.worktree.setup_seconds = settings.setup, settings.setup_timeout


def _on_host(repo: Repository) -> tuple[str, str] | None:
    """As for scp, a colon before any slash marks a host. A folder here of that name comes first."""
    match = re.fullmatch(r"([\w.-]+):(.*)", repo, re.DOTALL) if isinstance(repo, str) else None
    return (match[1], match[2]) if match and not os.path.isdir(match[0]) else None


class CodeCalls(AgentCalls):
    async def _results(self, call: Callable[["ResultsAsyncStub"], Awaitable[_Answer]]) -> _Answer:
        return await self.connection.ask(lambda channel: call(ResultsStub(channel)))

    async def _reported(self, call: Callable[["ResultsAsyncStub"], AsyncIterable[Report]]) -> Report:
        """Passes progress on, and returns the answer."""

        async def follow(stub: "ResultsAsyncStub") -> Report:
            report = Report()
            async for report in call(stub):
                if report.progress:
                    self._notice(report.progress)
            return report

        return await self._results(follow)

    async def _checkouts_for(self, project_id: str) -> list[Checkout]:
        """The repository that the user is in, and the one in which this project was last used."""
        found = [await pulled_work.remembered(self.connection.paths.state, project_id)]
        with contextlib.suppress(FleetError):
            found.insert(0, await job_spec.find_checkout(None))
        return list({each.top: each for each in found if each}.values())

    async def _held_at_home(self, project_ids: Iterable[str], commits: Iterable[str]) -> set[str]:
        """Those of `commits` that the user's repositories of these projects, or their submodules, hold."""
        asked, held = list(map(commit_id, commits)), set[str]()
        checkouts = {each.top: each for one in project_ids for each in await self._checkouts_for(one)}
        for checkout in checkouts.values():
            held |= await (await PulledWork.read(checkout)).among(asked)
        return held

    async def _send_receipts_for(self, names: Sequence[str] | None, host: str | None = None) -> None:
        """For the worktrees of these jobs, groups or names, or for all. What cannot be found needs none."""
        entries: list[WorktreeEntry] = []
        if names is None:
            request = WorktreesRequest(host=host or "")
            entries += (await self._results(lambda stub: stub.ListWorktrees(request))).worktrees
        for name in names or ():
            with contextlib.suppress(FleetError):
                request = WorktreesRequest(names=[name], host=host or "")
                entries += (await self._results(lambda stub: stub.Locate(request))).worktrees  # noqa: B023
        for each in {entry.host for entry in entries} - {""}:
            try:
                await self._send_receipts([entry for entry in entries if entry.host == each])
            except FleetError as error:
                if error.code not in NO_ANSWER:  # the call that follows says that, in its own words
                    raise

    async def _send_receipts(
        self, entries: Sequence[WorktreeEntry], checkout: Checkout | None = None
    ) -> None:
        """Says what the user's repositories hold now, and without `checkout`, where base branches are."""
        read: dict[Path, PulledWork] = {}
        for project_id in {entry.worktree.project.id for entry in entries}:
            checkouts = [checkout] if checkout else await self._checkouts_for(project_id)
            own = next((each for each in checkouts if each.project.id == project_id), None)
            tips = await own.git.refs("refs/heads") if own and not checkout else {}
            request = Confirmation()
            for entry in (each for each in entries if each.worktree.project.id == project_id):
                tree = entry.worktree
                receipt: Stored = request.receipts.add(worktree=WorktreeRef(host=entry.host, id=tree.id))
                for each in checkouts:
                    read[each.top] = read.get(each.top) or await PulledWork.read(each)
                    read[each.top].add_to(receipt, tree)
                if (
                    tip := tips.get(f"refs/heads/{tree.base_branch}", tree.base)
                ) != tree.base and not entry.running:
                    receipt.base_tip = tip
                    receipt.project.CopyFrom(tree.project)
            code = [
                NewWorktree(project=each.project, commit=each.base_tip)
                for each in request.receipts
                if each.base_tip
            ]
            await self._supplied(partial(self._confirm, request), own, code)

    async def _confirm(self, request: Confirmation) -> None:
        await self._results(lambda stub: stub.Confirm(request))

    async def _source(
        self, repo: Repository, base: str | None, branch: str | None, *, dirty: bool, new_worktree: bool
    ) -> Source:
        if place := _on_host(repo):
            host, path = place
            request = CloneRequest(
                host=host, path=os.fsencode(path), base=base or "", branch=branch or "", dirty=dirty
            )
            return await self._clone(request)
        try:
            source = Source(checkout := await job_spec.find_checkout(repo))
        except FleetError:
            if new_worktree or repo is not None:
                raise
            source = Source(checkout := None)  # the job has its own place, and needs no repository
        if not (checkout and new_worktree) and (base or branch or dirty):
            raise FleetError(
                Code.BAD_INPUT,
                "--base, --branch and --dirty are for a worktree, and this job gets no new one",
                "Run it from a repository, without --cwd and without --worktree.",
            )
        if checkout and new_worktree:
            source.worktree = await checkout.new_worktree(base, branch, dirty=dirty, notice=self._notice)
            source.head_only = not base and not dirty
            pulled_work.remember(self.connection.paths.state, checkout.project.id, checkout)
        if checkout and os.path.lexists(file := checkout.top / PROJECT_FILE):
            from orca_fleet.client import project_file
            from orca_machine.git import seed_files

            source.take(settings := project_file.project_settings(file))
            if source.worktree:
                source.worktree.files.extend(
                    await seed_files.gather(checkout.git, settings.copy, self._notice)
                )
        return source

    async def _clone(self, request: CloneRequest) -> Source:
        from orca_fleet.client import project_file

        clone = await self._results(lambda stub: stub.ReadClone(request))
        for notice in clone.notices:
            self._notice(f"{request.host}: {notice}")
        name = f"the {PROJECT_FILE} of the clone on {request.host}"
        settings = project_file.parse(clone.project_file, name)
        source = Source(worktree=clone.worktree, clone_host=request.host)
        source.take(settings)
        clone.worktree.copy.extend(settings.copy)
        here = Git(job_spec.caller_folder())
        wanted = clone.worktree
        wanted.user_name = wanted.user_name or await here.optional("config", "user.name") or ""
        wanted.user_email = wanted.user_email or await here.optional("config", "user.email") or ""
        return source

    async def _from_source(
        self, call: Callable[["ResultsAsyncStub"], AsyncIterable[Report]], source: Source
    ) -> Listing:
        """The look for uncommitted changes reads the whole tree, so the start does not wait for it."""

        async def warn() -> None:
            if source.checkout and source.head_only and await source.checkout.is_dirty():
                self._notice("uncommitted changes stay here: the job gets HEAD, unless you add --dirty")

        looking = asyncio.create_task(warn())
        try:
            return (await self._with_code(call, source.checkout, filter(None, [source.worktree]))).listing
        finally:
            with contextlib.suppress(FleetError):
                await looking

    async def _with_code(
        self,
        call: Callable[["ResultsAsyncStub"], AsyncIterable[Report]],
        checkout: Checkout | None,
        commits: Iterable[NewWorktree | MergeOrder],
    ) -> Report:
        return await self._supplied(lambda: self._reported(call), checkout, commits)

    async def _supplied(
        self,
        call: Callable[[], Awaitable[_Answer]],
        checkout: Checkout | None,
        commits: Iterable[NewWorktree | MergeOrder],
    ) -> _Answer:
        """Makes a call; if the controller lacks the commits, sends them and calls again."""
        try:
            return await call()
        except FleetError as error:
            if error.code != Code.CODE_MISSING or not checkout:
                raise
        from orca_machine.git.transfer import Peer

        parts: dict[tuple[str, str], tuple[Git, Project, str]] = {}
        for code in commits:
            settings = code.settings if isinstance(code, NewWorktree) else ""
            parts.setdefault((code.project.id, code.commit), (checkout.git, code.project, settings))
            for each in code.submodules:
                inner = Git(checkout.top / os.fsdecode(each.path))
                parts.setdefault((each.project.id, each.commit), (inner, each.project, each.settings))

        async def send(channel: rpc.Channel) -> None:
            peer = Peer("the controller", channel)
            for (_, commit), (git, project, name) in parts.items():
                if absent := await peer.send(
                    git, project, commit, self._notice, checkout.settings.get(name, b"")
                ):
                    self._notice(
                        f"{len(absent)} LFS files are not here, and may stay pointers; see `git lfs fetch`"
                    )

        await self.connection.ask(send)
        return await call()
