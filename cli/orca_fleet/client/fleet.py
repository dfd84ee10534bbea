"""The whole asynchronous client: here, the calls that watch, and so ride through lost links."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Sequence
from pathlib import Path
from typing import Literal

from orca_fleet.client import convert, matching
from orca_fleet.client.agents import agents_file
from orca_fleet.client.alerts import AlertCalls
from orca_fleet.client.connection import Connection
from orca_fleet.client.models.jobs import TIMEOUT_GRACE_SECONDS, Event, Gap, Job, Screen, State
from orca_fleet.client.plans import PlanCalls
from orca_fleet.client.text import PlainText
from orca_proto import request_ids, rpc
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.names import printable
from orca_proto.v1 import agents_pb2
from orca_proto.v1.controller_pb2 import EventsRequest, WaitRequest
from orca_proto.v1.model_pb2 import LogRequest, ScreenRequest

# Between tries for a host that is down. Each try makes the controller dial, so this bounds that too.
RETRY_SECONDS = 2.0
_STATES = {
    "working": agents_pb2.STATE_WORKING,
    "waiting": agents_pb2.STATE_WAITING,
    "blocked": agents_pb2.STATE_BLOCKED,
    "done": agents_pb2.STATE_DONE,
}
_AT_REST = {"waiting", "blocked", "done"}


class AsyncFleet(PlanCalls, AlertCalls):
    def __init__(
        self, home: str | os.PathLike[str] | None = None, *, on_notice: Callable[[str], None] | None = None
    ) -> None:
        connection = Connection(Path(home).resolve() if home else None)
        super().__init__(connection, on_notice or logging.getLogger("orca_fleet").info)
        self.agents_file = agents_file(home)

    async def close(self) -> None:
        await self.connection.close()

    async def screen(self, job: str) -> Screen:
        """What the job's terminal shows now."""
        return convert.screen(
            await self.connection.call(lambda stub: stub.ReadScreen(ScreenRequest(job=job)))
        )

    async def logs(
        self, job: str, *, follow: bool = False, tail: int | None = None, offset: int = 0
    ) -> AsyncGenerator[bytes | Gap, None]:
        """The job's output, byte for byte, once and in order. `follow` lasts until it exits."""
        found = await self.job(job)
        request = LogRequest(job=found.id, offset=offset, tail=tail, follow=follow)
        down = False
        while True:
            answered = False
            try:
                async with self.connection.using() as stub:
                    call = stub.ReadLog(request)
                    try:
                        async for chunk in call:
                            if down:
                                self._notice(f"{found.host} is back")
                            answered, down = True, False
                            request.ClearField("tail")
                            request.offset = chunk.offset + len(chunk.data) + chunk.missing
                            if chunk.cause:
                                yield Gap(
                                    offset=chunk.offset,
                                    missing=chunk.missing or None,
                                    cause=printable(chunk.cause),
                                )
                            elif chunk.data:
                                yield chunk.data
                    finally:
                        call.cancel()
                return
            except FleetError as error:
                if error.code not in NO_ANSWER or not (follow or answered):
                    raise
                if follow and not down:
                    self._notice(f"{error.message}; waiting for it")
                    down = True
                await asyncio.sleep(0.1 if answered else RETRY_SECONDS)

    async def feed(self, job: str, data: bytes) -> None:
        """Sends input as a pipe would: it waits while the job is not reading or the host is away.

        No data ends the input. What a job no longer takes is dropped.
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
                await asyncio.sleep(RETRY_SECONDS / 4)

    async def events(
        self, *, since: int | None = None, follow: bool = False, new: bool = False
    ) -> AsyncGenerator[Event, None]:
        """What has happened after the cursor `since`, or all that is kept; with `new`, only what follows."""
        request = EventsRequest(since=since, follow=follow, new=new)
        while True:
            with contextlib.suppress(rpc.ConnectionLost):
                async with self.connection.using() as stub:
                    call = stub.ReadEvents(request)
                    try:
                        async for event in call:
                            request.since = event.cursor
                            yield convert.event(event)
                    finally:
                        call.cancel()
                return
            await asyncio.sleep(0.1)

    async def wait(
        self,
        *jobs: str,
        any: bool = False,
        until: Collection[State | Literal["exited"]] = (),
        match: str | None = None,
        timeout: float | None = None,
    ) -> list[Job]:
        """Returns the jobs once all, or any, have exited or are agents that no longer work.

        It lasts however long their hosts are away. With `until` it waits for those states, and with
        `match` for a line of output that the regular expression finds; either raises `job_exited` if a
        job ends first. A time-out raises `timeout` and leaves the jobs running.
        """
        if match is not None:
            matching.check(match)
        wanted = {until} if isinstance(until, str) else set(until)
        if strange := wanted - {"exited", *_STATES}:
            raise FleetError(
                Code.BAD_INPUT, f"{min(strange)!r} is no state", f"Wait for exited, {', '.join(_STATES)}."
            )
        if not jobs:
            return []
        async with _within(timeout, ", ".join(jobs), grace=TIMEOUT_GRACE_SECONDS):
            found = await self.named(*jobs)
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

        async def reach_state() -> None:
            if not _enough(list(map(is_met, found)), any):
                found[:] = await self._decided(request)
            if not _enough(list(map(is_met, found)), any):
                gone = next(job for job in found if job.verdict == "exited" and not is_met(job))
                raise FleetError(
                    Code.JOB_EXITED, f"{gone.name} exited before it was {' or '.join(sorted(states))}"
                )

        async def print_match(pattern: str) -> None:
            try:
                await self._match_all(found, pattern, any)
            except FleetError as error:
                if error.code != Code.JOB_EXITED or not wanted:
                    raise
                await reach_state()
            else:
                found[:] = await self.named(*ids)

        async with _within(timeout, ", ".join(job.name for job in found)):
            if match is not None and wanted - {"exited"}:
                from orca_machine.daemon import service

                await service.race(print_match(match), reach_state())
            else:
                await (reach_state() if match is None else print_match(match))
        return found

    async def _decided(self, request: WaitRequest) -> list[Job]:
        while True:
            with contextlib.suppress(rpc.ConnectionLost):
                async with self.connection.using() as stub:
                    return self._jobs(await stub.Wait(request))
            await asyncio.sleep(0.1)

    async def _match_all(self, jobs: Sequence[Job], pattern: str, any: bool) -> None:
        async with matching.matcher(pattern) as matcher:
            searches = [asyncio.create_task(self._match(job, matcher, pattern)) for job in jobs]
            try:
                for done, search in enumerate(asyncio.as_completed(searches), 1):
                    missed = await search
                    if missed and (not any or done == len(jobs)):
                        raise missed
                    if any and not missed:
                        return
            finally:
                for task in searches:
                    task.cancel()

    async def _match(self, job: Job, matcher: matching.Matcher, pattern: str) -> FleetError | None:
        """Returns the error if the job exits without a match."""
        plain, search = PlainText(), matching.LineSearch(matcher)
        async with contextlib.aclosing(self.logs(job.id, follow=True)) as log:
            async for piece in log:
                if isinstance(piece, Gap):
                    if await search.break_off():
                        return None
                elif await search.feed(plain.feed(piece)):
                    return None
        if await search.break_off():
            return None
        split = f"A line of over {matching.LINE_BYTES >> 20} MiB was searched in parts."
        return FleetError(
            Code.JOB_EXITED,
            f"{job.name} exited, and no line matched {pattern!r}",
            split if search.has_split else "",
        )


@contextlib.asynccontextmanager
async def _within(timeout: float | None, names: str, *, grace: float = 0) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(None if timeout is None else timeout + grace):
            yield
    except TimeoutError:
        raise FleetError(
            Code.TIMEOUT, f"waiting for {names} timed out after {timeout:g} s", "Nothing was stopped."
        ) from None


def _enough(met: list[bool], one_will_do: bool) -> bool:
    return any(met) if one_will_do else all(met)
