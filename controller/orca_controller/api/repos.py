"""The controller's Objects and Results services. They only translate."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from orca_controller.jobs.starting import Starter
from orca_controller.jobs.worktree_control import WorktreeControl
from orca_controller.parts import Parts
from orca_controller.repos import git_transfer
from orca_controller.repos.worktree_finder import WorktreeFinder
from orca_machine.git import packs
from orca_machine.git.packs import Flow
from orca_machine.git.run import Git
from orca_machine.git.transfer import ObjectsServicer, Say
from orca_proto import rpc
from orca_proto.rpc import Context, served
from orca_proto.v1 import code_pb2 as api
from orca_proto.v1.code_pb2_grpc import (
    RelayWorktreesStub,
    add_ObjectsServicer_to_server,
    add_ResultsServicer_to_server,
)
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.model_pb2 import Empty
from orca_proto.v1.run_pb2 import RunRequest
from orca_proto.v1.workspace_pb2 import Project

if TYPE_CHECKING:
    from orca_proto.v1.code_pb2_grpc import RelayWorktreesAsyncStub

# Progress past this many unsent lines is dropped: the caller is not reading, or has gone.
_BACKLOG = 10_000


def mount(server: rpc.Server, parts: Parts) -> None:
    objects = ObjectsServicer(partial(_opened, parts), tidy=lambda _: parts.result_refs.tidy_soon())
    rpc.mount(add_ObjectsServicer_to_server, objects, server)
    servicer = _Servicer(
        parts, Starter(parts), WorktreeControl(parts), WorktreeFinder(parts.hosts, parts.replicas)
    )
    rpc.mount(add_ResultsServicer_to_server, servicer, server)


@contextlib.asynccontextmanager
async def _opened(
    parts: Parts, project: Project, _: Context, writing: bool
) -> AsyncIterator[tuple[Git, Flow]]:
    bare = packs.repository(parts.repositories, project)
    if writing:
        await packs.ensure(bare, project)
    # A result's sender has looked for deltas already, so packing it well again would only cost time.
    yield bare.using("pack.window=0", "pack.compression=1"), Flow()


async def report(
    parts: Parts, context: Context, work: Callable[[Say], Coroutine[Any, Any, Listing | api.Result]]
) -> None:
    lines: asyncio.Queue[str | None] = asyncio.Queue()
    task = asyncio.create_task(
        work(lambda line: lines.put_nowait(line) if lines.qsize() < _BACKLOG else None)
    )
    task.add_done_callback(lambda _: lines.put_nowait(None))
    try:
        while (line := await lines.get()) is not None:
            await context.write(api.Report(progress=line))
    finally:
        task.cancel()
    answer = task.result()
    if isinstance(answer, Listing):
        await context.write(api.Report(listing=parts.as_of_now(answer)))
    else:
        await context.write(api.Report(result=answer))


@dataclass
class _Servicer:
    parts: Parts
    starter: Starter
    control: WorktreeControl
    directory: WorktreeFinder

    @served
    async def Start(self, request: RunRequest, context: Context) -> None:
        await report(self.parts, context, partial(self.starter.start, request))

    @served
    async def ReadClone(self, request: api.CloneRequest, context: Context) -> api.Clone:
        async with self._relay(request.host) as (stub, metadata):
            return await stub.ReadClone(request, metadata=metadata)

    @served
    async def CreateWorktree(self, request: RunRequest, context: Context) -> None:
        await report(self.parts, context, partial(self.control.create, request))

    @served
    async def ListWorktrees(self, request: api.WorktreesRequest, context: Context) -> api.WorktreeListing:
        return await self.directory.survey(request)

    @served
    async def Locate(self, request: api.WorktreesRequest, context: Context) -> api.WorktreeListing:
        found = [await self._locate(name, request.host) for name in request.names]
        distinct = {(each.host, each.worktree.id): each for entries in found for each in entries}
        return api.WorktreeListing(worktrees=distinct.values())

    @served
    async def RemoveWorktree(self, request: api.RemoveWorktreeRequest, context: Context) -> Listing:
        is_result = request.id and not request.host  # of a task, whose worktree has gone already
        return Listing() if is_result else await self.control.remove(request)

    @served
    async def EmptyTrash(self, request: api.TrashRequest, context: Context) -> Empty:
        async with self._relay(request.host) as (stub, metadata):
            return await stub.EmptyTrash(request, metadata=metadata)

    @served
    async def Diff(self, request: api.DiffRequest, context: Context) -> None:
        if not request.worktree.host:
            async for part in self.parts.results.diff(request):
                await context.write(part)
            return
        async with self._relay(request.worktree.host) as (stub, metadata):
            call = stub.Diff(request, metadata=metadata)
            try:
                async for part in call:
                    await context.write(part)
            finally:
                call.cancel()

    @served
    async def Collect(self, request: api.WorktreeRef, context: Context) -> None:
        if not request.host:
            await context.write(api.Report(result=await self.parts.results.collect(request.id)))
            return
        session = await self.parts.hosts.get(request.host).reach()
        await report(
            self.parts,
            context,
            partial(git_transfer.fetch_result, self.parts.repositories, session, request.id),
        )

    @served
    async def Confirm(self, request: api.Confirmation, context: Context) -> Empty:
        await self.control.confirm(request)
        return Empty()

    @served
    async def MarkCheck(self, request: api.CheckMark, context: Context) -> Empty:
        async with self._relay(request.worktree.host) as (stub, metadata):
            return await stub.MarkCheck(request, metadata=metadata)

    @served
    async def Sync(self, request: api.SyncRequest, context: Context) -> None:
        await report(self.parts, context, partial(self.control.sync, request))

    async def _locate(self, name: str, host: str) -> list[api.WorktreeEntry]:
        result = self.parts.results.locate(name, is_job=bool(self.parts.replicas.named(name)))
        return [result] if result else await self.directory.locate(name, host)

    @contextlib.asynccontextmanager
    async def _relay(
        self, host: str
    ) -> AsyncIterator[tuple["RelayWorktreesAsyncStub", tuple[tuple[str, str], ...]]]:
        session = await self.parts.hosts.get(host).reach()
        with session.calling():
            yield RelayWorktreesStub(session.channel), session.metadata
