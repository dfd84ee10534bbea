"""Asking a conversation's host to give it to a new job, at most once. Only that host can allow it."""

from orca_controller.conversations import asking
from orca_controller.parts import Parts
from orca_controller.requests import Placement
from orca_proto import names
from orca_proto.errors import Code, FleetError
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.conversations_pb2 import ResumeRequest


async def resume(parts: Parts, request: ResumeRequest) -> Listing:
    own = parts.requests.derive(request.request_id)

    async def place() -> Placement:
        host, job, _ = await asking.locate(parts, request.job, request.host)
        holders = [each.record.id for each in parts.ledger.named(request.name)]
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
        if not job and not parts.ledger.get(host_name, own):
            order.MergeFrom(
                ResumeRequest(conversation=(await asking.locate(parts, request.job, host_name))[2])
            )
        receipt = await asking.call(session, lambda each: each.Resume, order)
        await session.caught_up(receipt)
        if not (entry := parts.ledger.get(host_name, own)):
            raise FleetError(Code.NOT_FOUND, "this request started a job which has since been removed")
        return parts.hosts.listing([entry], [f"{host_name}: {each}" for each in receipt.notices])

    return await parts.requests.once(request.request_id, request, place, work)
