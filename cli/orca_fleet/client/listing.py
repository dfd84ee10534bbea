"""Listing jobs and hosts, and finding them and worktrees by name."""

import os
from dataclasses import dataclass, field

from orca_fleet.client import convert, repositories
from orca_fleet.client.connection import Connection
from orca_fleet.client.models.hosts import Host
from orca_fleet.client.models.jobs import Job
from orca_fleet.client.part import Part, internal
from orca_proto.errors import Code, FleetError
from orca_proto.names import check_name, is_job_id
from orca_proto.v1.code_pb2 import WorktreeEntry, WorktreeRef, WorktreesRequest
from orca_proto.v1.controller_pb2 import ListRequest


def _not_one_job(group: str, members: list[str]) -> FleetError:
    return FleetError(
        Code.BAD_INPUT, f"{group} is a group", f"Name one of its jobs: {', '.join(members[:5])}."
    )


@dataclass
class ListCalls(Part):
    # Every listing repeats its notices, and each is passed on once.
    _seen_notices: set[str] = field(default_factory=set)

    async def jobs(
        self, *, all: bool = False, host: str | None = None, repo: str | os.PathLike[str] | None = None
    ) -> list[Job]:
        """The jobs that have not exited, or exited in the last day. With `all`, older ones too."""
        jobs, _ = await self.overview(all=all, host=host)
        return list(filter(await repositories.matcher(repo), jobs))

    @internal
    async def overview(self, *, all: bool, host: str | None) -> tuple[list[Job], list[Host]]:
        """The jobs, and the hosts as they were at that same moment."""
        return await self._list(ListRequest(all=all, host=host or ""))

    @internal
    async def named(self, *jobs_or_groups: str) -> list[Job]:
        jobs, _ = await self._list(ListRequest(jobs=jobs_or_groups))
        return jobs

    async def job(self, job: str) -> Job:
        """Finds a job by its name, its id, or a unique prefix of its id."""
        found = await self.named(job)
        if found[0].group == job and found[0].name != job:
            raise _not_one_job(job, [each.name for each in found])
        return found[0]

    @internal
    async def job_if_listed(self, job: str) -> Job | None:
        """For a request that may be a repeat, which is answered even after its job has been removed."""
        try:
            return await self.job(job)
        except FleetError as error:
            if error.code != Code.NOT_FOUND:
                raise
            return None

    async def hosts(self) -> list[Host]:
        _, hosts = await self._list(ListRequest(hosts_only=True))
        return hosts

    async def host(self, name: str) -> Host:
        _, hosts = await self._list(ListRequest(hosts_only=True, host=check_name(name, "host")))
        return hosts[0]

    async def _list(self, request: ListRequest) -> tuple[list[Job], list[Host]]:
        jobs: list[Job] = []
        hosts: list[Host] = []
        for part in await self.connection.collect(self.connection.controller.List, request):
            jobs += map(convert.job, part.jobs)
            hosts += map(convert.host, part.hosts)
            for notice in part.notices:
                if notice not in self._seen_notices:
                    self._seen_notices.add(notice)
                    self._notice(notice)
        return repositories.inherited(jobs), hosts


def reference(entry: WorktreeEntry) -> WorktreeRef:
    return WorktreeRef(host=entry.host, id=entry.worktree.id)


async def locate(connection: Connection, *names: str, host: str | None = None) -> list[WorktreeEntry]:
    request = WorktreesRequest(names=names, host=host or "")
    listing = await connection.results.Locate(request)
    connection.notices(listing.notices)
    for entry in listing.worktrees:  # its name and its ids become parts of the names of refs here
        check_name(entry.worktree.name, "worktree")
        if not all(map(is_job_id, (entry.worktree.id, *entry.worktree.earlier_ids))):
            raise FleetError(Code.FAILED, f"{entry.host} gave {entry.worktree.name} an id that is not one")
    return list(listing.worktrees)


async def locate_one(connection: Connection, name: str, host: str | None = None) -> WorktreeEntry:
    entries = await locate(connection, name, host=host)
    if len(entries) > 1:
        raise _not_one_job(name, [each.worktree.name for each in entries])
    return entries[0]
