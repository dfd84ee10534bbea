"""The client's calls that change and list jobs."""

import hashlib
from collections.abc import Sequence

from orca_fleet.client import convert, job_spec
from orca_fleet.client.hosts import HostCalls
from orca_fleet.client.models.hosts import Host
from orca_fleet.client.models.jobs import Job, PartialFailure
from orca_proto import keys, request_ids, rpc
from orca_proto.errors import Code, FleetError
from orca_proto.v1.controller_pb2 import Listing, ListRequest, RemoveRequest, StopRequest
from orca_proto.v1.job_calls_pb2 import SignalRequest
from orca_proto.v1.model_pb2 import InputRequest, ScreenRequest


class JobCalls(HostCalls):
    async def jobs(self, *, all: bool = False, host: str | None = None) -> list[Job]:
        """What has not exited, and what exited in the last day; with `all`, older ones too."""
        return (await self.overview(all=all, host=host))[0]

    async def overview(self, *, all: bool, host: str | None) -> tuple[list[Job], list[Host]]:
        """The jobs, and the hosts as they were at that same moment."""
        return await self.listing(ListRequest(all=all, host=host or ""))

    async def named(self, *jobs_or_groups: str) -> list[Job]:
        return (await self.listing(ListRequest(jobs=jobs_or_groups)))[0]

    async def job(self, job: str) -> Job:
        """By its whole name, or its id or a unique prefix of that."""
        found = await self.named(job)
        if found[0].group == job != found[0].name:
            which = ", ".join(each.name for each in found[:5])
            raise FleetError(Code.BAD_INPUT, f"{job} is a group", f"Name one of its jobs: {which}.")
        return found[0]

    async def send(
        self,
        job: str,
        text: str | bytes = b"",
        *,
        keys: Sequence[str] = (),
        enter: bool = False,
        eof: bool = False,
        request_id: str | None = None,
    ) -> Job:
        """Types `text`, then the named keys, then Enter. `eof` then ends the job's input."""
        data, names = job_spec.as_bytes(text), [*keys, *["enter"] * enter]
        request = InputRequest(
            request_id=request_id or request_ids.generate(),
            job=job,
            data=data,
            eof=eof,
        )
        if names:
            request.as_given = hashlib.sha256(ascii((data, names)).encode()).digest()
            request.data += await self._encode_keys(job, names)
        return self._jobs(await self.connection.call(lambda stub: stub.SendInput(request)))[0]

    async def signal(self, job: str, name: str, *, request_id: str | None = None) -> Job:
        """Sends a signal, such as "INT" or "SIGUSR1", to the job's process group."""
        request = SignalRequest(
            request_id=request_id or request_ids.generate(),
            job=job,
            signal=f"SIG{name.upper().removeprefix('SIG')}",
        )
        return self._jobs(await self.connection.call(lambda stub: stub.SignalJob(request)))[0]

    async def stop(self, *jobs: str, grace: float | None = None, request_id: str | None = None) -> list[Job]:
        """Ends every process of the jobs. If a host is down, the stop is kept and this raises."""
        request = StopRequest(request_id=request_id or request_ids.generate(), jobs=jobs, grace=grace)
        return self._jobs(await self.connection.call(lambda stub: stub.StopJobs(request)))

    async def remove_if_alone(self, job: str) -> None:
        """Removes an exited job, unless that would end something that it left running, as with nohup."""
        request = RemoveRequest(request_id=request_ids.generate(), jobs=[job], spare_leftovers=True)
        self._jobs(await self.connection.call(lambda stub: stub.RemoveJobs(request)))

    async def _encode_keys(self, job: str, names: list[str]) -> bytes:
        typed = b"".join(map(keys.encode, names))
        try:
            mode = (await self.job(job)).mode
        except FleetError as error:
            if error.code != Code.NOT_FOUND:
                raise
            return typed  # a repeat is answered even once its job has gone
        if mode == "pipes":
            return typed.replace(b"\r", b"\n")
        if any(map(keys.follows_cursor_mode, names)):
            screen = await self.connection.call(lambda stub: stub.ReadScreen(ScreenRequest(job=job)))
            return b"".join(
                keys.encode(name, application_cursor_keys=screen.application_cursor_keys) for name in names
            )
        return typed

    def _jobs(self, answer: Listing) -> list[Job]:
        for notice in answer.notices:
            self._notice(notice)
        jobs = list(map(convert.job, answer.jobs))
        if answer.HasField("error"):
            raise PartialFailure(rpc.from_wire(answer.error), jobs)
        return jobs
