"""The RelayWorktrees service, and the relay's side of the Objects service."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from orca_machine.git import diffs, packs, repository_settings
from orca_machine.git.packs import Flow
from orca_machine.git.run import Git
from orca_machine.git.transfer import ObjectsServicer
from orca_proto import names
from orca_proto.errors import Code, FleetError
from orca_proto.rpc import Context
from orca_proto.v1 import code_pb2 as api
from orca_proto.v1.model_pb2 import Empty, JobRecord, LogChunk, LogRequest
from orca_proto.v1.relay_pb2 import Receipt, StartJobRequest
from orca_proto.v1.workspace_pb2 import Project
from orca_relay.api.base import Servicer, over_link
from orca_relay.checks.checked_agents import CheckedAgents
from orca_relay.jobs import environment, ports, space, workspace
from orca_relay.jobs.environment import LoginEnvironment
from orca_relay.jobs.table import Jobs
from orca_relay.launch.sandboxes import Sandboxes
from orca_relay.link.links import Call
from orca_relay.paths import RelayPaths
from orca_relay.store.requests import Requests
from orca_relay.worktrees import repositories, results, setup
from orca_relay.worktrees.worktrees import Worktrees


@dataclass
class WorktreesServicer(Servicer):
    paths: RelayPaths
    requests: Requests
    login: LoginEnvironment
    jobs: Jobs
    worktrees: Worktrees
    checked_agents: CheckedAgents
    sandboxes: Sandboxes

    def objects_servicer(self) -> ObjectsServicer:
        return ObjectsServicer(
            self._open_repository,
            partial(results.repository_of, self.worktrees),
            lambda bare: self.tasks.optional("repacking", self.worktrees.tidy_repository(bare)),
        )

    @contextlib.asynccontextmanager
    async def _open_repository(
        self, project: Project, context: Context, writing: bool
    ) -> AsyncIterator[tuple[Git, Flow]]:
        with self.links.of(context) as link:
            bare = await self.worktrees.repository(project)
            if writing and not project.clone:
                space.check_floor(self.paths.state)
                await packs.ensure(bare, project)
            yield bare, Flow(link.credit)

    @over_link
    async def ReadClone(self, request: api.CloneRequest, call: Call) -> api.Clone:
        if self.sandboxes.has_folder(Path.home() / os.path.expanduser(os.fsdecode(request.path))):
            hint = "`orca-fleet pull` brings its work here, and `run --worktree` runs in it."
            raise FleetError(Code.BAD_INPUT, "that is the worktree of a sandbox, and no clone of yours", hint)
        return await repositories.read_clone(request, await self.login.get())

    @over_link
    async def CreateWorktree(self, request: StartJobRequest, call: Call) -> Receipt:
        async def create() -> Receipt:
            space.check_floor(self.paths.state)
            notices: list[str] = []
            if request.intent.HasField("sandbox"):
                await self.sandboxes.open(request.job, request.intent.sandbox)
            try:
                with self.jobs.ports.reserved(request.job) as port:
                    worktree = await self.worktrees.create(
                        names.check_name(request.name, "worktree"),
                        request.job,
                        request.intent.new_worktree,
                        environment.requested(request.intent.env) | ports.variables(port),
                        asyncio.Event(),
                        notices.append,
                    )
            finally:
                await self.sandboxes.clear_unused(request.job)
            return Receipt(job=JobRecord(worktree=worktree.on_wire()), notices=notices)

        await workspace.check_code(request.intent, self.worktrees)
        payload = StartJobRequest()
        payload.CopyFrom(request)
        repository_settings.leave_out(payload.intent.new_worktree)
        return await self.requests.once(request.job, payload, lambda _: create())

    @over_link
    async def ReadSetup(self, request: LogRequest, call: Call) -> LogChunk:
        worktree = self.worktrees.find(request.job)
        if not worktree:
            return LogChunk(offset=request.offset)
        chunk = setup.read_log(worktree.git_folder / setup.SETUP_LOG, request.offset)
        await call.credit.spend(len(chunk.data))
        return chunk

    @over_link
    async def ListWorktrees(self, request: api.WorktreesRequest, call: Call) -> api.WorktreeListing:
        return await self.jobs.worktrees.listing(request)

    @over_link
    async def RemoveWorktree(self, request: api.RemoveWorktreeRequest, call: Call) -> Receipt:
        """Needs no request id: no other worktree ever has this id, so a repeat does nothing."""
        removing = self.jobs.worktrees.remove(request.id, request.disposal)
        return self.jobs.receipt(None, *await self.shielded("removing a worktree", removing))

    @over_link
    async def EmptyTrash(self, request: api.TrashRequest, call: Call) -> Empty:
        for name in request.names:
            await asyncio.to_thread(self.worktrees.trash.empty, name)
        return Empty()

    @over_link
    async def Diff(self, request: api.DiffRequest, call: Call) -> None:
        compared, result = await results.to_compare(self.worktrees, request.worktree.id)
        if result.staying:
            await call.write(api.DiffPart(staying=result.staying))
        parts = diffs.diff(compared, patch=request.patch, paths=request.paths, flow=Flow(call.credit))
        async with contextlib.aclosing(parts):
            async for part in parts:
                await call.write(part)

    @over_link
    async def Capture(self, request: api.WorktreeRef, call: Call) -> api.Result:
        return await results.to_fetch(self.worktrees, request.id)

    @over_link
    async def Confirm(self, request: api.Confirmation, call: Call) -> Empty:
        for receipt in request.receipts:
            await self.jobs.worktrees.confirm(receipt)
        return Empty()

    @over_link
    async def MarkCheck(self, request: api.CheckMark, call: Call) -> Empty:
        await self.jobs.worktrees.mark_check(request)
        return Empty()

    @over_link
    async def Merge(self, request: api.MergeOrder, call: Call) -> Receipt:
        """Needs no request id, as it is safe to repeat."""
        merge = self.checked_agents.merge if request.resolve else self.jobs.worktrees.merge
        return self.jobs.receipt(None, *await self.shielded("merging", merge(request)))
