"""Asking a conversation's host to give it to a new job, at most once. Only that host can allow it."""

import copy

from orca_controller.conversations import queries
from orca_controller.hosts.ask_all import ask_all
from orca_controller.hosts.host import Host
from orca_controller.hosts.session import Session
from orca_controller.replicas.catalog import Catalog
from orca_controller.store.requests import Placement, Requests
from orca_proto import rpc
from orca_proto.errors import Code, FleetError
from orca_proto.names import check_name
from orca_proto.v1.agents_pb2 import HANDOFF_RECOVERING
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.conversations_pb2 import ResumeAllRequest, ResumeRequest
from orca_proto.v1.model_pb2 import JobRecord


async def resume(catalog: Catalog, requests: Requests, request: ResumeRequest, mover_id: str) -> Listing:
    """`mover_id` is what our own moves are marked with."""
    new_job = requests.derive(request.request_id)

    async def place() -> Placement:
        host, job, _ = await queries.locate(catalog, request.job, request.host)
        if request.force and (entry := catalog.replicas.get(host.name, job)):
            _check_not_moving(entry.record, mover_id)
        holders = [each.record.id for each in catalog.replicas.named(request.name)]
        if request.name and (request.fork or holders != [job]):
            catalog.check_name_free(check_name(request.name, "job"))
        return [(host.name, job)]

    async def work(placed: Placement) -> Listing:
        ((host, job),) = placed
        try:
            session = await catalog.hosts.reach(host)
        except FleetError as error:
            why = f"whether {request.job} still runs is unverifiable, so it is not resumed"
            raise FleetError(error.code, f"{why}: {error.message}", error.hint) from None
        if request.restart:
            session.require("restart")
        forwarded = copy.deepcopy(request)
        forwarded.request_id, forwarded.job = new_job, job
        if not job and not catalog.replicas.get(host, new_job):
            located = await queries.locate(catalog, request.job, host)
            forwarded.MergeFrom(ResumeRequest(conversation=located.conversation))
        notices = await session.applied(session.conversations.Resume(forwarded))
        if not (entry := catalog.replicas.get(host, new_job)):
            raise FleetError(Code.NOT_FOUND, "this request started a job which has since been removed")
        return catalog.of_jobs([entry], notices)

    return await requests.once(request.request_id, request, Listing, work, place)


async def resume_all(catalog: Catalog, request: ResumeAllRequest) -> Listing:
    async def resume_on(host: Host, session: Session) -> Listing:
        session.require("resume --all")
        resumed = await session.conversations.ResumeAll(request)
        await session.caught_up(resumed.receipt)
        entries = catalog.replicas.placed((host.name, job) for job in resumed.jobs)
        answer = catalog.of_jobs(entries, session.notices(resumed.receipt))
        failures.extend(map(rpc.from_wire, resumed.errors))
        return answer

    await catalog.hosts.wake()
    failures: list[FleetError] = []
    replies = await ask_all(catalog.hosts.one_or_all(request.host), resume_on, dial=True)
    failures += replies.failures.values()
    listing = Listing(error=rpc.to_wire(failures[0]) if failures else None)
    for answer in replies.answers.values():
        listing.MergeFrom(answer)
    listing.notices.extend(error.message for error in failures[1:])
    return listing


def _check_not_moving(record: JobRecord, mover_id: str) -> None:
    """--force is only for a move whose target does not answer."""
    handoff = record.lease.handoff
    if handoff.controller == mover_id and handoff.stage < HANDOFF_RECOVERING:
        raise FleetError(
            Code.CONFLICT,
            f"{record.name} is being moved to {handoff.target}, and that has not broken off",
            f"`orca-fleet show {record.id}` has its stage.",
        )
