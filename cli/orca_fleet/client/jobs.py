"""The client's calls that watch and change a job: output, waiting, input, signals, stopping and removing."""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from orca_fleet.client import convert, receipts, reconnect, sandboxes
from orca_fleet.client.listing import ListCalls
from orca_fleet.client.models.jobs import TIMEOUT_GRACE_SECONDS, Event, Gap, Job, Screen, State
from orca_fleet.client.part import Part, internal
from orca_proto import keys, request_ids
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.names import as_bytes, printable
from orca_proto.v1 import agents_pb2
from orca_proto.v1.controller_pb2 import EventsRequest, RemoveRequest, StopRequest, WaitRequest
from orca_proto.v1.job_calls_pb2 import AllowRequest, SignalRequest
from orca_proto.v1.job_calls_pb2_grpc import ControllerStub
from orca_proto.v1.model_pb2 import InputRequest, LogRequest, ScreenRequest

# Between tries at input for a job that is not reading, or whose host is away.
_FEED_RETRY_SECONDS = 0.5
_STATES = {word: agents_pb2.State.Value(f"STATE_{word.upper()}") for word in get_args(State)}
_AT_REST = {"waiting", "blocked", "done"}


@dataclass
class JobCalls(Part):
    listing: ListCalls

    async def screen(self, job: str) -> Screen:
        """What the job's terminal shows now."""
        return convert.screen(await self.connection.controller.ReadScreen(ScreenRequest(job=job)))

    async def logs(
        self, job: str, *, follow: bool = False, tail: int | None = None, offset: int = 0
    ) -> AsyncGenerator[bytes | Gap, None]:
        """The job's output, byte for byte, once and in order. `follow` lasts until it exits."""
        found = await self.listing.job(job)
        request = LogRequest(job=found.id, offset=offset, tail=tail, follow=follow)
        outage = reconnect.HostOutage(self._notice, follow=follow, host=found.host)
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

    async def wait(
        self,
        *jobs: str,
        any: bool = False,
        until: Collection[State | Literal["exited"]] = (),
        match: str | None = None,
        timeout: float | None = None,
    ) -> list[Job]:
        """Returns the jobs once all, or any, have exited or are agents that have stopped working.

        It outlasts any outage of their hosts. With `until` it waits for those states, and with
        `match` for a line of output that the regular expression finds; either raises `job_exited` if a
        job ends first. A time-out raises `timeout` and leaves the jobs running.
        """
        if match is not None:
            from orca_fleet.client import matching

            matching.check(match)
        wanted = {until} if isinstance(until, str) else set(until)
        if unknown := wanted - {"exited", *_STATES}:
            raise FleetError(
                Code.BAD_INPUT, f"{min(unknown)!r} is not a state", f"Wait for exited, {', '.join(_STATES)}."
            )
        if not jobs:
            return []
        async with within(timeout, ", ".join(jobs), grace=TIMEOUT_GRACE_SECONDS):
            found = await self.listing.named(*jobs)
        ids = [job.id for job in found]
        states = wanted - {"exited"} if wanted else _AT_REST
        request = WaitRequest(
            jobs=ids,
            any=any,
            states=[_STATES[state] for state in states],
            exit="exited" in wanted or not wanted,
            agents_only=not wanted,
        )

        def is_met(job: Job) -> bool:
            reached = job.state_current and job.state in states and bool(job.agent or wanted)
            return reached or (request.exit and job.verdict == "exited" and not job.prompt_pending)

        def may_go_on(job: Job) -> bool:
            """After an exit, as only the controller can tell."""
            return job.verdict == "exited" and bool(job.recovery or job.check)

        async def ask() -> list[Job]:
            async with self.connection.using() as channel:  # its own stub gives up after a few tries
                return self._jobs_in(await ControllerStub(channel).Wait(request))

        async def reach_state() -> None:
            if not _enough((is_met(job) and not may_go_on(job) for job in found), any):
                found[:] = await reconnect.call(ask, reconnect.wait_for_controller)
            if not _enough(map(is_met, found), any):
                gone = next(job for job in found if job.verdict == "exited" and not is_met(job))
                raise FleetError(
                    Code.JOB_EXITED, f"{gone.name} exited before it was {' or '.join(sorted(states))}"
                )

        async def find_line(pattern: str) -> None:
            try:
                await matching.wait_for_match(self.logs, found, pattern, any_job=any)
            except FleetError as error:
                if error.code != Code.JOB_EXITED or not wanted:
                    raise
                await reach_state()
            else:
                found[:] = await self.listing.named(*ids)

        async with within(timeout, ", ".join(job.name for job in found)):
            if match is None:
                await reach_state()
            elif wanted - {"exited"}:
                from orca_machine.daemon import service

                await service.race(find_line(match), reach_state())
            else:
                await find_line(match)
        return found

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

        Empty `data` ends the input. Input that the job refuses for good is dropped. `data` has at most
        32 KiB: the controller would split more, and the job might then get a part of it twice.
        """
        request_id = request_ids.generate()
        while True:
            try:
                await self.send(job, data, eof=not data, request_id=request_id)
                return
            except FleetError as error:
                if error.code not in NO_ANSWER:
                    if error.code != Code.INPUT_FULL and not await self._is_in_doubt(job):
                        return
                    request_id = request_ids.generate()  # the host remembers that it has refused the last
                await asyncio.sleep(_FEED_RETRY_SECONDS)

    async def _is_in_doubt(self, job: str) -> bool:
        """As while its holder does not answer."""
        found = await self.listing.job_if_listed(job)
        return found is not None and found.verdict == "unverifiable"

    async def signal(self, job: str, name: str, *, request_id: str | None = None) -> Job:
        """Sends a signal, such as "INT" or "SIGUSR1", to the job's process group."""
        request = SignalRequest(
            request_id=request_id or request_ids.generate(),
            job=job,
            signal=f"SIG{name.upper().removeprefix('SIG')}",
        )
        return self._jobs_in(await self.connection.controller.SignalJob(request))[0]

    async def allow(self, job: str, *hosts: str, request_id: str | None = None) -> Job:
        """Lets a sandboxed job reach these hosts too, from now on. Each is NAME, NAME:PORT or *.NAME."""
        allowed = sandboxes.policy(hosts, (), ()).hosts
        request = AllowRequest(request_id=request_id or request_ids.generate(), job=job, hosts=allowed)
        return self._jobs_in(await self.connection.controller.AllowHosts(request))[0]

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
            await receipts.send_for_names(self.connection, jobs)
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
        if found and found.mode == "pipes":
            return typed.replace(b"\r", b"\n")
        if found and any(map(keys.follows_cursor_mode, names)):
            screen = await self.connection.controller.ReadScreen(ScreenRequest(job=job))
            return b"".join(
                keys.encode(name, application_cursor_keys=screen.application_cursor_keys) for name in names
            )
        return typed


@contextlib.asynccontextmanager
async def within(
    timeout: float | None, subject: str, hint: str = "Nothing was stopped.", *, grace: float = 0
) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(None if timeout is None else timeout + grace):
            yield
    except TimeoutError:
        raise FleetError(Code.TIMEOUT, f"waiting for {subject} timed out after {timeout:g} s", hint) from None


def _enough(met: Iterable[bool], one_will_do: bool) -> bool:
    return any(met) if one_will_do else all(met)
