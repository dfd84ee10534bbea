"""Asking a conversation's host to give it to a new job, at most once. Only that host can allow it."""

from orca_controller.conversations import queries
from orca_controller.parts import Parts
from orca_controller.store.requests import Placement
from orca_proto import names, request_ids
from orca_proto.errors import Code, FleetError
from orca_proto.v1.agents_pb2 import HANDOFF_RECOVERING
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.conversations_pb2 import ResumeRequest
from orca_proto.v1.model_pb2 import JobRecord


def _check_not_under_way(record: JobRecord, controller: str) -> None:
    """A person's word is only for a move whose target does not answer."""
    handoff = record.lease.handoff
    if handoff.controller == controller and handoff.stage < HANDOFF_RECOVERING:
        raise FleetError(
            Code.CONFLICT,
            f"{record.name} is being moved to {handoff.target}, and that has not broken off",
            f"`orca-fleet show {record.id}` has its stage.",
        )


async def resume(parts: Parts, request: ResumeRequest) -> Listing:
    own = parts.requests.derive(request.request_id)

    async def place() -> Placement:
        host, job, _ = await queries.locate(parts, request.job, request.host)
        if request.force and (entry := parts.replicas.get(host.name, job)):
            _check_not_under_way(entry.record, request_ids.derive(parts.store.controller_id))
        holders = [each.record.id for each in parts.replicas.named(request.name)]
        if request.name and (request.fork or holders != [job]):
            parts.hosts.check_name_free(names.check_name(request.name, "job"))
        return [(host.name, job)]

    async def work(placed: Placement) -> Listing:
        ((host_name, job),) = placed
        try:
            session = await parts.hosts.get(host_name).reach()
        except FleetError as error:
            why = f"whether {request.job} still runs is unverifiable, so it is not resumed: {error.message}"
            raise FleetError(error.code, why, error.hint) from None
        order = ResumeRequest()
        order.CopyFrom(request)
        order.request_id, order.job = own, job
        if not job and not parts.replicas.get(host_name, own):
            order.MergeFrom(
                ResumeRequest(conversation=(await queries.locate(parts, request.job, host_name))[2])
            )
        receipt = await queries.call(session, lambda each: each.Resume, order)
        await session.caught_up(receipt)
        if not (entry := parts.replicas.get(host_name, own)):
            raise FleetError(Code.NOT_FOUND, "this request started a job which has since been removed")
        return parts.hosts.listing([entry], [f"{host_name}: {each}" for each in receipt.notices])

    return await parts.requests.once(request.request_id, request, place, work)
