"""Finding worktrees by the name of a job, a group or a worktree."""

from orca_fleet.client.connection import Connection
from orca_fleet.client.listing import not_one_job
from orca_fleet.client.service import Service
from orca_proto.errors import Code, FleetError
from orca_proto.names import check_name, is_job_id
from orca_proto.v1.code_pb2 import WorktreeEntry, WorktreeRef, WorktreesRequest
from orca_proto.v1.code_pb2_grpc import ResultsStub


def reference(entry: WorktreeEntry) -> WorktreeRef:
    return WorktreeRef(host=entry.host, id=entry.worktree.id)


async def locate(connection: Connection, *names: str, host: str | None = None) -> list[WorktreeEntry]:
    request = WorktreesRequest(names=names, host=host or "")
    listing = await Service(connection, ResultsStub).call(lambda stub: stub.Locate(request))
    for entry in listing.worktrees:  # its name and its ids become parts of the names of refs here
        check_name(entry.worktree.name, "worktree")
        if not all(map(is_job_id, (entry.worktree.id, *entry.worktree.earlier_ids))):
            raise FleetError(Code.FAILED, f"{entry.host} gave {entry.worktree.name} an id that is not one")
    return list(listing.worktrees)


async def locate_one(connection: Connection, name: str, host: str | None = None) -> WorktreeEntry:
    entries = await locate(connection, name, host=host)
    if len(entries) > 1:
        raise not_one_job(name, [each.worktree.name for each in entries])
    return entries[0]
