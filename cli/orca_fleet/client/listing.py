"""Listing jobs and hosts, and finding them by name. The controller answers from its replicas."""

from orca_fleet.client import convert
from orca_fleet.client.connection import Connection
from orca_fleet.client.models.hosts import Host
from orca_fleet.client.models.jobs import Job
from orca_fleet.client.public import public
from orca_fleet.client.service import Service
from orca_proto.errors import Code, FleetError
from orca_proto.names import check_name
from orca_proto.v1.controller_pb2 import ListRequest
from orca_proto.v1.job_calls_pb2_grpc import ControllerStub


def not_one_job(group: str, members: list[str]) -> FleetError:
    return FleetError(
        Code.BAD_INPUT, f"{group} is a group", f"Name one of its jobs: {', '.join(members[:5])}."
    )


class ListCalls:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._service = Service(connection, ControllerStub)
        # Every listing repeats its notices, and each is passed on once.
        self._seen_notices: set[str] = set()

    @public
    async def jobs(self, *, all: bool = False, host: str | None = None) -> list[Job]:
        """The jobs that have not exited, or exited in the last day. With `all`, older ones too."""
        jobs, _ = await self.overview(all=all, host=host)
        return jobs

    async def overview(self, *, all: bool, host: str | None) -> tuple[list[Job], list[Host]]:
        """The jobs, and the hosts as they were at that same moment."""
        return await self._list(ListRequest(all=all, host=host or ""))

    async def named(self, *jobs_or_groups: str) -> list[Job]:
        jobs, _ = await self._list(ListRequest(jobs=jobs_or_groups))
        return jobs

    @public
    async def job(self, job: str) -> Job:
        """Finds a job by its name, its id, or a unique prefix of its id."""
        found = await self.named(job)
        if found[0].group == job and found[0].name != job:
            raise not_one_job(job, [each.name for each in found])
        return found[0]

    async def job_if_listed(self, job: str) -> Job | None:
        """For a request that may be a repeat, which is answered even after its job has been removed."""
        try:
            return await self.job(job)
        except FleetError as error:
            if error.code != Code.NOT_FOUND:
                raise
            return None

    @public
    async def hosts(self) -> list[Host]:
        _, hosts = await self._list(ListRequest(hosts_only=True))
        return hosts

    @public
    async def host(self, name: str) -> Host:
        _, hosts = await self._list(ListRequest(hosts_only=True, host=check_name(name, "host")))
        return hosts[0]

    async def _list(self, request: ListRequest) -> tuple[list[Job], list[Host]]:
        jobs: list[Job] = []
        hosts: list[Host] = []
        for part in await self._service.collect(lambda stub: stub.List(request)):
            jobs += map(convert.job, part.jobs)
            hosts += map(convert.host, part.hosts)
            for notice in part.notices:
                if notice not in self._seen_notices:
                    self._seen_notices.add(notice)
                    self._connection.notice(notice)
        return jobs, hosts
