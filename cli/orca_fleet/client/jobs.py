"""The client's calls that read and change a job: its input and output, signals, stopping and removing."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass

from orca_fleet.client import convert
from orca_fleet.client.listing import ListCalls
from orca_fleet.client.models.jobs import Event, Gap, Job, Screen
from orca_fleet.client.part import Part, internal
from orca_fleet.client.receipts import Receipts
from orca_fleet.client.reconnect import HostOutage
from orca_proto import keys, request_ids
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.names import as_bytes, printable
from orca_proto.v1.controller_pb2 import EventsRequest, RemoveRequest, StopRequest
from orca_proto.v1.job_calls_pb2 import SignalRequest
from orca_proto.v1.model_pb2 import InputRequest, LogRequest, ScreenRequest

# Between tries at input for a job that is not reading, or whose host is away.
_FEED_RETRY_SECONDS = 0.5


@dataclass
class JobCalls(Part):
    listing: ListCalls
    receipts: Receipts

    async def screen(self, job: str) -> Screen:
        """What the job's terminal shows now."""
        return convert.screen(await self.connection.controller.ReadScreen(ScreenRequest(job=job)))

    async def logs(
        self, job: str, *, follow: bool = False, tail: int | None = None, offset: int = 0
    ) -> AsyncGenerator[bytes | Gap, None]:
        """The job's output, byte for byte, once and in order. `follow` lasts until it exits."""
        found = await self.listing.job(job)
        request = LogRequest(job=found.id, offset=offset, tail=tail, follow=follow)
        outage = HostOutage(self._notice, follow=follow, host=found.host)
        async with self.connection.follow(self.connection.controller.ReadLog, request, outage.recover) as log:
            async for chunk in log:
                outage.note_answer()
                request.ClearField("tail")
                request.offset = chunk.offset + len(chunk.data) + chunk.missing
                if chunk.cause:
                    cause = printable(chunk.cause)
                    yield Gap(offset=chunk.offset, missing=chunk.missing or None, cause=cause)
                elif chunk.data:
                    yield chunk.data

    async def events(
        self, *, since: int | None = None, follow: bool = False, new: bool = False
    ) -> AsyncGenerator[Event, None]:
        """The events after the cursor `since`, or all that are kept. With `new`, only future ones."""
        request = EventsRequest(since=since, follow=follow, new=new)
        async with self.connection.follow(self.connection.controller.ReadEvents, request) as events:
            async for event in events:
                request.since = event.cursor
                yield convert.event(event)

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
        data, names = as_bytes(text), list(keys)
        if enter:
            names.append("enter")
        request = InputRequest(request_id=request_id or request_ids.generate(), job=job, data=data, eof=eof)
        if names:
            request.as_given = hashlib.sha256(ascii((data, names)).encode()).digest()
            request.data += await self._encode_keys(job, names)
        return self._jobs_in(await self.connection.controller.SendInput(request))[0]

    @internal
    async def feed(self, job: str, data: bytes) -> None:
        """Sends input as a pipe would: it waits while the job is not reading or the host is away.

        Empty `data` ends the input. Input that the job refuses for good is dropped.
        """
        request_id = request_ids.generate()
        while True:
            try:
                await self.send(job, data, eof=not data, request_id=request_id)
                return
            except FleetError as error:
                if error.code == Code.INPUT_FULL:
                    request_id = request_ids.generate()
                elif error.code not in NO_ANSWER:
                    return
                await asyncio.sleep(_FEED_RETRY_SECONDS)

    async def signal(self, job: str, name: str, *, request_id: str | None = None) -> Job:
        """Sends a signal, such as "INT" or "SIGUSR1", to the job's process group."""
        request = SignalRequest(
            request_id=request_id or request_ids.generate(),
            job=job,
            signal=f"SIG{name.upper().removeprefix('SIG')}",
        )
        return self._jobs_in(await self.connection.controller.SignalJob(request))[0]

    async def stop(self, *jobs: str, grace: float | None = None, request_id: str | None = None) -> list[Job]:
        """Ends every process of the jobs. If a host is down, the stop is kept and this raises."""
        request = StopRequest(request_id=request_id or request_ids.generate(), jobs=jobs, grace=grace)
        return self._jobs_in(await self.connection.controller.StopJobs(request))

    async def remove(
        self,
        *jobs: str,
        stop: bool = False,
        worktree: bool = False,
        force: bool = False,
        request_id: str | None = None,
    ) -> list[Job]:
        """Removes exited jobs and their logs, and with `worktree` their worktrees.

        A worktree with unsaved work needs `force`.
        """
        if worktree:
            await self.receipts.send_for_names(jobs)
        request = RemoveRequest(
            request_id=request_id or request_ids.generate(),
            jobs=jobs,
            stop=stop,
            worktree=worktree,
            force=force,
        )
        return self._jobs_in(await self.connection.controller.RemoveJobs(request))

    @internal
    async def remove_if_alone(self, job: str) -> None:
        """Removes an exited job, unless that would end something that it left running, as with nohup."""
        request = RemoveRequest(request_id=request_ids.generate(), jobs=[job], spare_leftovers=True)
        self._jobs_in(await self.connection.controller.RemoveJobs(request))

    async def _encode_keys(self, job: str, names: list[str]) -> bytes:
        typed = b"".join(map(keys.encode, names))
        found = await self.listing.job_if_listed(job)
        if not found:
            return typed
        if found.mode == "pipes":
            return typed.replace(b"\r", b"\n")
        if any(map(keys.follows_cursor_mode, names)):
            screen = await self.connection.controller.ReadScreen(ScreenRequest(job=job))
            return b"".join(
                keys.encode(name, application_cursor_keys=screen.application_cursor_keys) for name in names
            )
        return typed
