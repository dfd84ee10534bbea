"""The requests that change a worktree, each at most once."""

import copy
from collections import defaultdict
from dataclasses import dataclass

from orca_controller.jobs import placement
from orca_controller.jobs.control import gather_outcomes
from orca_controller.replicas.catalog import Catalog
from orca_controller.repos import setup_output, worktree_finder
from orca_controller.repos.repositories import Repositories, commits_in
from orca_controller.store.requests import Placement, Requests
from orca_machine.git import repository_settings
from orca_machine.git.transfer import Say
from orca_proto.names import check_name
from orca_proto.v1.code_pb2 import Confirmation, MergeOrder, RemoveWorktreeRequest, SyncRequest
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.relay_pb2 import StartJobRequest
from orca_proto.v1.run_pb2 import RunRequest
from orca_proto.v1.workspace_pb2 import NewWorktree


@dataclass
class WorktreeControl:
    catalog: Catalog
    requests: Requests
    repositories: Repositories

    async def create(self, request: RunRequest, say: Say) -> Listing:
        wanted = request.intent.new_worktree

        async def place() -> Placement:
            self.catalog.check_name_free(check_name(request.name, "worktree"))
            host = await placement.host_for(self.catalog, request, needs_slot=False)
            return [(host, self.requests.derive(request.request_id))]

        async def work(placed: Placement) -> Listing:
            ((host, worktree_id),) = placed
            if not wanted.project.clone:
                await self.repositories.check_present(wanted)
            session = await self.catalog.hosts.reach(host)
            session.require_for(request.intent)
            start = StartJobRequest(job=worktree_id, name=request.name, intent=request.intent)
            async with setup_output.relayed(session, start, say):
                receipt = await self.repositories.call_with_code(
                    session, wanted, lambda: session.worktrees.CreateWorktree(start), say
                )
            return self.catalog.of_host(self.catalog.hosts.get(host), session.notices(receipt))

        payload = copy.deepcopy(request)
        repository_settings.leave_out(payload.intent.new_worktree)
        return await self.requests.once(request.request_id, payload, Listing, work, place, verb="worktree")

    async def remove(self, request: RemoveWorktreeRequest) -> Listing:
        async def place() -> Placement:
            if request.id:
                return [(request.host, request.id)]
            entry = await worktree_finder.named(self.catalog, request.name, request.host)
            return [(entry.host, entry.worktree.id)]

        async def work(placed: Placement) -> Listing:
            ((host, worktree_id),) = placed
            session = await self.catalog.hosts.reach(host)
            removal = RemoveWorktreeRequest(id=worktree_id, disposal=request.disposal)
            notices = await session.applied(session.worktrees.RemoveWorktree(removal))
            self.repositories.tidy_soon()
            return Listing(notices=notices)

        return await self.requests.once(request.request_id, request, Listing, work, place)

    async def sync(self, request: SyncRequest, say: Say) -> Listing:
        """Has each relay merge a commit into its worktree. A conflict is an error, and stays there."""

        async def place() -> Placement:
            return [(order.worktree.host, order.worktree.id) for order in request.orders]

        async def merge(order: MergeOrder) -> list[str]:
            session = await self.catalog.hosts.reach(order.worktree.host)
            receipt = await self.repositories.call_with_code(
                session, order, lambda: session.worktrees.Merge(order), say
            )
            await session.caught_up(receipt)
            return list(receipt.notices)

        async def work(placed: Placement) -> Listing:
            for order in request.orders:
                await self.repositories.check_present(order)
            answer = await gather_outcomes(map(merge, request.orders))
            jobs = (
                each for each in self.catalog.replicas if (each.host.name, each.record.worktree.id) in placed
            )
            answer.MergeFrom(self.catalog.of_jobs(jobs))
            return answer

        payload = copy.deepcopy(request)
        repository_settings.leave_out(*payload.orders)
        return await self.requests.once(request.request_id, payload, Listing, work, place)

    async def confirm(self, request: Confirmation) -> None:
        """Passes each receipt on to its host, after the base branch's commit if that host lacks it."""
        by_host = defaultdict(list)
        for receipt in request.receipts:
            if receipt.worktree.host:  # a task's result has none
                by_host[receipt.worktree.host].append(receipt)
        for host, receipts in by_host.items():
            session = await self.catalog.hosts.reach(host)
            tips = {(each.project.id, each.base_tip): each.project for each in receipts if each.base_tip}
            for (_, tip), project in tips.items():
                code = NewWorktree(project=project, commit=tip)
                await self.repositories.check_present(code)
                await self.repositories.send(session, commits_in(code), lambda _: None)
            await session.worktrees.Confirm(Confirmation(receipts=receipts))
