"""The requests that change a worktree, each at most once."""

from orca_controller.code import moving, setup_output
from orca_controller.code.directory import Directory
from orca_controller.jobs.outcomes import together
from orca_controller.jobs.placing import Placer
from orca_controller.parts import Parts
from orca_controller.requests import Placement
from orca_machine.transfer import Say
from orca_proto import names
from orca_proto.v1.code_pb2 import MergeOrder, RemoveWorktreeRequest, SyncRequest
from orca_proto.v1.code_pb2_grpc import RelayWorktreesStub
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.relay_pb2 import StartJobRequest
from orca_proto.v1.run_pb2 import RunRequest


class WorktreeControl:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._directory = Directory(parts.hosts, parts.ledger)

    async def create(self, request: RunRequest, say: Say) -> Listing:
        parts, wanted = self._parts, request.intent.new_worktree

        async def place() -> Placement:
            parts.hosts.check_name_free(names.check_name(request.name, "worktree"))
            host = await Placer(parts).one(request, needs_slot=False)
            return [(host, parts.requests.derive(request.request_id))]

        async def work(placed: Placement) -> Listing:
            ((host, worktree_id),) = placed
            if not wanted.project.clone:
                await moving.check_present(parts.repositories, wanted)
            session = await parts.hosts.get(host).reach()
            order = StartJobRequest(job=worktree_id, name=request.name, intent=request.intent)
            stub = RelayWorktreesStub(session.channel)
            async with setup_output.shown(session, order, say):
                await moving.with_code(
                    parts.repositories,
                    session,
                    wanted,
                    lambda: stub.CreateWorktree(order, metadata=session.metadata),
                    say,
                )
            return Listing(hosts=[parts.hosts.view(parts.hosts.get(host))])

        return await parts.requests.once(request.request_id, request, place, work, verb="worktree")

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
            return Listing(notices=[f"{host}: {notice}" for notice in receipt.notices])

        return await self._parts.requests.once(request.request_id, request, place, work)

    async def sync(self, request: SyncRequest, say: Say) -> Listing:
        parts = self._parts

        async def place() -> Placement:
            return [(order.worktree.host, order.worktree.id) for order in request.orders]

        async def merge(order: MergeOrder) -> list[str]:
            session = await parts.hosts.get(order.worktree.host).reach()
            return await moving.merge_on_host(parts.repositories, session, order, say)

        async def work(placed: Placement) -> Listing:
            for order in request.orders:
                await moving.check_present(parts.repositories, order)
            answer = await together(map(merge, request.orders))
            jobs = (each for each in parts.ledger if (each.host.name, each.record.worktree.id) in placed)
            answer.MergeFrom(parts.hosts.listing(jobs))
            return answer

        return await parts.requests.once(request.request_id, request, place, work)
