"""The controller's Results and Objects services. They only translate."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any

from orca_controller.api.base import Servicer, with_progress
from orca_controller.jobs.worktree_control import WorktreeControl
from orca_controller.plans.comparing import Comparer
from orca_controller.plans.results import PlanResults
from orca_controller.pull_requests.control import PullRequestControl
from orca_controller.replicas.catalog import Catalog
from orca_controller.repos import worktree_finder
from orca_controller.repos.repositories import Repositories
from orca_machine.git import changed_files, packs
from orca_machine.git.packs import Flow
from orca_machine.git.run import Git
from orca_machine.git.transfer import ObjectsServicer, Say
from orca_proto.rpc import Context
from orca_proto.v1 import code_pb2 as api
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.model_pb2 import Empty
from orca_proto.v1.run_pb2 import RunRequest
from orca_proto.v1.workspace_pb2 import NewWorktree, Project


def objects_servicer(repositories: Repositories) -> ObjectsServicer:
    @contextlib.asynccontextmanager
    async def opened(project: Project, _: Context, writing: bool) -> AsyncIterator[tuple[Git, Flow]]:
        bare = repositories.bare(project)
        if writing:
            await packs.ensure(bare, project)
        # A result's sender has looked for deltas already, so packing it well again would only cost time.
        yield bare.using("pack.window=0", "pack.compression=1"), Flow()

    return ObjectsServicer(opened, tidy=lambda _: repositories.tidy_soon())


@dataclass
class ResultsServicer(Servicer):
    """A worktree that names no host is the result of a task or a plan."""

    catalog: Catalog
    repositories: Repositories
    worktrees: WorktreeControl
    plan_results: PlanResults
    comparer: Comparer
    pull_requests: PullRequestControl
    # Is told of the code that each job has been started from.
    on_start: Callable[[NewWorktree], Awaitable[None]]

    async def Start(self, request: RunRequest, context: Context) -> None:
        async def start(say: Say) -> Listing:
            listing = await self.pull_requests.start_job(request, say)
            await self.on_start(request.intent.new_worktree)
            return listing

        await self._report(context, start)

    async def ReadClone(self, request: api.CloneRequest, context: Context) -> api.Clone:
        session = await self.catalog.hosts.reach(request.host)
        return await session.worktrees.ReadClone(request)

    async def CreateWorktree(self, request: RunRequest, context: Context) -> None:
        await self._report(context, partial(self.worktrees.create, request))

    async def ListWorktrees(self, request: api.WorktreesRequest, context: Context) -> api.WorktreeListing:
        return await worktree_finder.survey(self.catalog, request)

    async def Locate(self, request: api.WorktreesRequest, context: Context) -> api.WorktreeListing:
        found: list[api.WorktreeEntry] = []
        for name in request.names:
            result = self.plan_results.locate(name, is_job=bool(self.catalog.replicas.named(name)))
            found += [result] if result else await worktree_finder.locate(self.catalog, name, request.host)
        distinct = {(each.host, each.worktree.id): each for each in found}
        notices = filter(None, map(self.plan_results.later_attempt, request.names))
        return api.WorktreeListing(worktrees=distinct.values(), notices=notices)

    async def RemoveWorktree(self, request: api.RemoveWorktreeRequest, context: Context) -> Listing:
        if request.id and not request.host:  # a task's worktree has gone already
            return Listing()
        return await self.worktrees.remove(request)

    async def EmptyTrash(self, request: api.TrashRequest, context: Context) -> Empty:
        session = await self.catalog.hosts.reach(request.host)
        return await session.worktrees.EmptyTrash(request)

    async def Diff(self, request: api.DiffRequest, context: Context) -> None:
        if request.worktree.host and not request.WhichOneof("start"):
            session = await self.catalog.hosts.reach(request.worktree.host)
            if request.paths:
                session.require("paths")
            await session.forward(session.worktrees.Diff(request), context.write)
        else:
            async for part in self.comparer.diff(request):
                await context.write(part)

    async def ListChanges(self, request: api.DiffRequest, context: Context) -> api.ChangeListing:
        return await self.comparer.list_changes(request)

    async def ReadChange(self, request: api.ChangeRequest, context: Context) -> None:
        bare = self.repositories.bare(Project(id=request.blobs.project))
        async with contextlib.aclosing(changed_files.hunks(bare, request)) as parts:
            async for data in parts:
                await context.write(api.DiffPart(patch=data))

    async def Collect(self, request: api.WorktreeRef, context: Context) -> None:
        result = await with_progress(context, partial(self.comparer.collect, request))
        await context.write(api.Report(result=result))

    async def MarkReviewed(self, request: api.ReviewMark, context: Context) -> Empty:
        await self.comparer.mark_reviewed(request)
        return Empty()

    async def Confirm(self, request: api.Confirmation, context: Context) -> Empty:
        self.pull_requests.add_merged(request)
        await self.worktrees.confirm(request)
        return Empty()

    async def MarkCheck(self, request: api.CheckMark, context: Context) -> Empty:
        session = await self.catalog.hosts.reach(request.worktree.host)
        return await session.worktrees.MarkCheck(request)

    async def Sync(self, request: api.SyncRequest, context: Context) -> None:
        await self._report(context, partial(self.worktrees.sync, request))

    async def _report(self, context: Context, work: Callable[[Say], Coroutine[Any, Any, Listing]]) -> None:
        answer = await with_progress(context, work)
        await context.write(api.Report(listing=self.catalog.refreshed(answer)))
