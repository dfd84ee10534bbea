"""Asking a conversation's host to give it to a new job, at most once. Only that host can allow it."""

import copy
from dataclasses import dataclass

from orca_controller.conversations.queries import ConversationQueries
from orca_controller.hosts.hosts import Hosts
from orca_controller.replicas.job_replicas import JobReplicas
from orca_controller.replicas.listing import Listings
from orca_controller.replicas.names import Names
from orca_controller.store.requests import Placement, Requests
from orca_proto.errors import Code, FleetError
from orca_proto.names import check_name
from orca_proto.v1.agents_pb2 import HANDOFF_RECOVERING
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.conversations_pb2 import ResumeRequest
from orca_proto.v1.model_pb2 import JobRecord


@dataclass
class Resumer:
    hosts: Hosts
    replicas: JobReplicas
    listings: Listings
    names: Names
    requests: Requests
    queries: ConversationQueries
    # What our own moves are marked with.
    mover_id: str

    async def resume(self, request: ResumeRequest) -> Listing:
        new_job = self.requests.derive(request.request_id)

        async def place() -> Placement:
            host, job, _ = await self.queries.locate(request.job, request.host)
            if request.force and (entry := self.replicas.get(host.name, job)):
                self._check_not_moving(entry.record)
            holders = [each.record.id for each in self.replicas.named(request.name)]
            if request.name and (request.fork or holders != [job]):
                self.names.check_free(check_name(request.name, "job"))
            return [(host.name, job)]

        async def work(placed: Placement) -> Listing:
            ((host, job),) = placed
            try:
                session = await self.hosts.reach(host)
            except FleetError as error:
                why = f"whether {request.job} still runs is unverifiable, so it is not resumed"
                raise FleetError(error.code, f"{why}: {error.message}", error.hint) from None
            forwarded = copy.deepcopy(request)
            forwarded.request_id, forwarded.job = new_job, job
            if not job and not self.replicas.get(host, new_job):
                located = await self.queries.locate(request.job, host)
                forwarded.MergeFrom(ResumeRequest(conversation=located.conversation))
            notices = await session.applied(session.conversations.Resume(forwarded))
            if not (entry := self.replicas.get(host, new_job)):
                raise FleetError(Code.NOT_FOUND, "this request started a job which has since been removed")
            return self.listings.of_jobs([entry], notices)

        return await self.requests.once(request.request_id, request, Listing, work, place)

    def _check_not_moving(self, record: JobRecord) -> None:
        """--force is only for a move whose target does not answer."""
        handoff = record.lease.handoff
        if handoff.controller == self.mover_id and handoff.stage < HANDOFF_RECOVERING:
            raise FleetError(
                Code.CONFLICT,
                f"{record.name} is being moved to {handoff.target}, and that has not broken off",
                f"`orca-fleet show {record.id}` has its stage.",
            )
