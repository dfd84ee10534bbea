"""The relay's Objects and RelayWorktrees services. They only translate."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial

from orca_machine import diffs, packs
from orca_machine.git import Git
from orca_machine.packs import Flow
from orca_machine.transfer import ObjectsServicer
from orca_proto import names, rpc
from orca_proto.rpc import Context, served
from orca_proto.v1 import code_pb2 as api
from orca_proto.v1.code_pb2_grpc import add_ObjectsServicer_to_server, add_RelayWorktreesServicer_to_server
from orca_proto.v1.model_pb2 import Empty, JobRecord, LogChunk, LogRequest
from orca_proto.v1.relay_pb2 import Receipt, StartJobRequest
from orca_proto.v1.workspace_pb2 import Project
from orca_relay.jobs import environment, space
from orca_relay.parts import Parts
from orca_relay.worktrees import folders, furnishing, repositories, results, workspace
from orca_relay.worktrees.upkeep import Upkeep


def mount(server: rpc.Server, parts: Parts) -> None:
    rpc.mount(add_ObjectsServicer_to_server, ObjectsServicer(partial(_opened, parts)), server)
    servicer = _Servicer(parts, Upkeep(parts.worktrees, parts.jobs))
    rpc.mount(add_RelayWorktreesServicer_to_server, servicer, server)


@contextlib.asynccontextmanager
async def _opened(
    parts: Parts, project: Project, context: Context, writing: bool
) -> AsyncIterator[tuple[Git, Flow]]:
    with parts.links.of(context) as link:
        bare = await parts.worktrees.repository(project)
        if writing and not project.clone:
            space.check_floor(parts.paths.state)
            await packs.ensure(bare, project)
        yield bare, Flow(link.credit)


@dataclass
class _Servicer:
    parts: Parts
    upkeep: Upkeep

    @served
    async def ReadClone(self, request: api.CloneRequest, context: Context) -> api.Clone:
        with self.parts.links.of(context):
            return await repositories.read_clone(request, await self.parts.login.get())

    @served
    async def CreateWorktree(self, request: StartJobRequest, context: Context) -> Receipt | None:
        async def create() -> Receipt:
            space.check_floor(self.parts.paths.state)
            worktree = await self.parts.worktrees.create(
                names.check_name(request.name, "worktree"),
                request.job,
                request.intent.new_worktree,
                environment.requested(request.intent.env),
                asyncio.Event(),
            )
            return Receipt(job=JobRecord(worktree=worktree.on_wire()))

        with self.parts.links.of(context):
            await workspace.check_code(request.intent, self.parts.worktrees)
            return await self.parts.requests.once(request.job, request, lambda _: create())

    @served
    async def ReadSetup(self, request: LogRequest, context: Context) -> LogChunk:
        with self.parts.links.of(context) as link:
            worktree = self.parts.worktrees.find(request.job)
            admin = worktree and folders.admin(
                await self.parts.worktrees.repository(worktree.project), worktree
            )
            if not admin:
                return LogChunk(offset=request.offset)
            chunk = furnishing.read_log(admin / furnishing.SETUP_LOG, request.offset)
            await link.credit.spend(len(chunk.data))
            return chunk

    @served
    async def ListWorktrees(self, request: api.WorktreesRequest, context: Context) -> api.WorktreeListing:
        with self.parts.links.of(context):
            return await self.upkeep.listing(request)

    @served
    async def RemoveWorktree(self, request: api.RemoveWorktreeRequest, context: Context) -> Receipt:
        """Safe to repeat as it is: no other worktree ever has this id."""
        with self.parts.links.of(context):
            work = self.parts.jobs.remove_worktree(request.id, request.disposal)
            notices = await asyncio.shield(self.parts.tasks.shared("removing a worktree", work))
            return self.parts.jobs.receipt(None, *notices)

    @served
    async def EmptyTrash(self, request: api.TrashRequest, context: Context) -> Empty:
        with self.parts.links.of(context):
            for name in request.names:
                await asyncio.to_thread(self.parts.worktrees.trash.empty, name)
            return Empty()

    @served
    async def Diff(self, request: api.DiffRequest, context: Context) -> None:
        with self.parts.links.of(context) as link:
            async with self.parts.worktrees.holding(request.worktree.id) as worktree:
                bare = await self.parts.worktrees.repository(worktree.project)
                result = await results.capture(worktree, bare)
            parts = diffs.diff(worktree.git(bare), result, patch=request.patch, flow=Flow(link.credit))
            async with contextlib.aclosing(parts):
                async for part in parts:
                    await context.write(part)

    @served
    async def Capture(self, request: api.WorktreeRef, context: Context) -> api.Result:
        with self.parts.links.of(context):
            return await self.upkeep.capture(request.id)

    @served
    async def MarkPulled(self, request: api.Pulled, context: Context) -> Empty:
        with self.parts.links.of(context):
            await self.upkeep.mark_pulled(request)
            return Empty()

    @served
    async def MarkCheck(self, request: api.CheckMark, context: Context) -> Empty:
        with self.parts.links.of(context):
            await self.upkeep.mark_check(request)
            return Empty()

    @served
    async def Merge(self, request: api.MergeOrder, context: Context) -> Receipt:
        """Safe to repeat as it is, and goes on if the link is lost."""
        with self.parts.links.of(context):
            notices = await asyncio.shield(self.parts.tasks.shared("merging", self.upkeep.merge(request)))
            return self.parts.jobs.receipt(None, *notices)
