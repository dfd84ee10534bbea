"""The relay's Objects and RelayWorktrees services. They only translate."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial

from orca_machine.git import diffs, packs, repository_settings
from orca_machine.git.packs import Flow
from orca_machine.git.run import Git
from orca_machine.git.transfer import ObjectsServicer
from orca_proto import names, rpc
from orca_proto.rpc import Context, served
from orca_proto.v1 import code_pb2 as api
from orca_proto.v1.code_pb2_grpc import add_ObjectsServicer_to_server, add_RelayWorktreesServicer_to_server
from orca_proto.v1.model_pb2 import Empty, JobRecord, LogChunk, LogRequest
from orca_proto.v1.relay_pb2 import Receipt, StartJobRequest
from orca_proto.v1.workspace_pb2 import Project
from orca_relay.jobs import environment, space, workspace
from orca_relay.parts import Parts
from orca_relay.worktrees import repositories, results, setup
from orca_relay.worktrees.upkeep import Upkeep


def mount(server: rpc.Server, parts: Parts) -> None:
    objects = ObjectsServicer(
        partial(_opened, parts),
        partial(results.repository_of, parts.worktrees),
        lambda bare: parts.tasks.optional("repacking", parts.worktrees.tidy_repository(bare)),
    )
    rpc.mount(add_ObjectsServicer_to_server, objects, server)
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
            notices: list[str] = []
            worktree = await self.parts.worktrees.create(
                names.check_name(request.name, "worktree"),
                request.job,
                request.intent.new_worktree,
                environment.requested(request.intent.env),
                asyncio.Event(),
                notices.append,
            )
            return Receipt(job=JobRecord(worktree=worktree.on_wire()), notices=notices)

        with self.parts.links.of(context):
            await workspace.check_code(request.intent, self.parts.worktrees)
            payload = StartJobRequest()
            payload.CopyFrom(request)
            repository_settings.leave_out(payload.intent.new_worktree)
            return await self.parts.requests.once(request.job, payload, lambda _: create())

    @served
    async def ReadSetup(self, request: LogRequest, context: Context) -> LogChunk:
        with self.parts.links.of(context) as link:
            worktree = self.parts.worktrees.find(request.job)
            if not worktree:
                return LogChunk(offset=request.offset)
            chunk = setup.read_log(worktree.git_folder / setup.SETUP_LOG, request.offset)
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
            work = self.parts.jobs.worktrees.remove(request.id, request.disposal)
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
            compared = await results.to_compare(self.parts.worktrees, request.worktree.id)
            parts = diffs.diff(compared, patch=request.patch, flow=Flow(link.credit))
            async with contextlib.aclosing(parts):
                async for part in parts:
                    await context.write(part)

    @served
    async def Capture(self, request: api.WorktreeRef, context: Context) -> api.Result:
        with self.parts.links.of(context):
            return await results.to_fetch(self.parts.worktrees, request.id)

    @served
    async def Confirm(self, request: api.Confirmation, context: Context) -> Empty:
        with self.parts.links.of(context):
            for receipt in request.receipts:
                await self.upkeep.confirm(receipt)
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
