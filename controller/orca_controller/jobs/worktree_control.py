"""The requests that change a worktree, each at most once."""

from collections import defaultdict

from orca_controller.jobs.outcomes import together
from orca_controller.jobs.placing import Placer
from orca_controller.parts import Parts
from orca_controller.repos import git_transfer, setup_output
from orca_controller.repos.worktree_finder import WorktreeFinder
from orca_controller.store.requests import Placement
from orca_machine.git import repository_settings
from orca_machine.git.transfer import Say
from orca_proto import names
from orca_proto.v1.code_pb2 import Confirmation, MergeOrder, RemoveWorktreeRequest, SyncRequest
from orca_proto.v1.code_pb2_grpc import RelayWorktreesStub
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.relay_pb2 import StartJobRequest
from orca_proto.v1.run_pb2 import RunRequest
from orca_proto.v1.workspace_pb2 import NewWorktree


class WorktreeControl:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._directory = WorktreeFinder(parts.hosts, parts.replicas)

    async def create(self, request: RunRequest, say: Say) -> Listing:
        parts, wanted = self._parts, request.intent.new_worktree

        async def place() -> Placement:
            parts.hosts.check_name_free(names.check_name(request.name, "worktree"))
            host = await Placer(parts).one(request, needs_slot=False)
            return [(host, parts.requests.derive(request.request_id))]

        async def work(placed: Placement) -> Listing:
            ((host, worktree_id),) = placed
            if not wanted.project.clone:
                await git_transfer.check_present(parts.repositories, wanted)
            session = await parts.hosts.get(host).reach()
            order = StartJobRequest(job=worktree_id, name=request.name, intent=request.intent)
            stub = RelayWorktreesStub(session.channel)
            async with setup_output.shown(session, order, say):
                receipt = await git_transfer.with_code(
                    parts.repositories,
                    session,
                    wanted,
                    lambda: stub.CreateWorktree(order, metadata=session.metadata),
                    say,
                )
            notices = [f"{host}: {notice}" for notice in receipt.notices]
            return Listing(hosts=[parts.hosts.view(parts.hosts.get(host))], notices=notices)

        payload = RunRequest()
        payload.CopyFrom(request)
        repository_settings.leave_out(payload.intent.new_worktree)
        return await parts.requests.once(request.request_id, payload, place, work, verb="worktree")

    async def remove(self, request: RemoveWorktreeRequest) -> Listing:
        async def place() -> Placement:
            if request.id:
                return [(request.host, request.id)]
            entry = await self._directory.named(request.name, request.host)
            return [(entry.host, entry.worktree.id)]

        async def work(placed: Placement) -> Listing:
            ((host, worktree_id),) = placed
            session = await self._parts.hosts.get(host).reach()
            order = RemoveWorktreeRequest(id=worktree_id, disposal=request.disposal)
            with session.calling():
                stub = RelayWorktreesStub(session.channel)
                receipt = await stub.RemoveWorktree(order, metadata=session.metadata)
            await session.caught_up(receipt)
            self._parts.result_refs.tidy_soon()
            return Listing(notices=[f"{host}: {notice}" for notice in receipt.notices])

        return await self._parts.requests.once(request.request_id, request, place, work)

    async def sync(self, request: SyncRequest, say: Say) -> Listing:
        parts = self._parts

        async def place() -> Placement:
            return [(order.worktree.host, order.worktree.id) for order in request.orders]

        async def merge(order: MergeOrder) -> list[str]:
            session = await parts.hosts.get(order.worktree.host).reach()
            return await git_transfer.merge_on_host(parts.repositories, session, order, say)

        async def work(placed: Placement) -> Listing:
            for order in request.orders:
                await git_transfer.check_present(parts.repositories, order)
            answer = await together(map(merge, request.orders))
            jobs = (each for each in parts.replicas if (each.host.name, each.record.worktree.id) in placed)
            answer.MergeFrom(parts.hosts.listing(jobs))
            return answer

        payload = SyncRequest()
        payload.CopyFrom(request)
        repository_settings.leave_out(*payload.orders)
        return await parts.requests.once(request.request_id, payload, place, work)

    async def confirm(self, request: Confirmation) -> None:
        """Passes each receipt on to its host, after the base branch's commit if that host lacks it."""
        repositories, by_host = self._parts.repositories, defaultdict(list)
        for receipt in (each for each in request.receipts if each.worktree.host):  # a task's result has none
            by_host[receipt.worktree.host].append(receipt)
        for host, receipts in by_host.items():
            session = await self._parts.hosts.get(host).reach()
            tips = {(each.project.id, each.base_tip): each.project for each in receipts if each.base_tip}
            for (_, tip), project in tips.items():
                await git_transfer.check_present(
                    repositories, code := NewWorktree(project=project, commit=tip)
                )
                await git_transfer.send(repositories, session, git_transfer.parts_of(code), lambda _: None)
            with session.calling():
                stub = RelayWorktreesStub(session.channel)
                await stub.Confirm(Confirmation(receipts=receipts), metadata=session.metadata)
