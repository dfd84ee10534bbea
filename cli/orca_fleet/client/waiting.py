"""Waiting for jobs: to exit, to reach a state, or to print a line."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection, Iterable
from dataclasses import dataclass
from typing import Literal

from orca_fleet.client import reconnect
from orca_fleet.client.jobs import JobCalls
from orca_fleet.client.listing import ListCalls
from orca_fleet.client.models.jobs import TIMEOUT_GRACE_SECONDS, Job, State
from orca_fleet.client.part import Part
from orca_proto.errors import Code, FleetError
from orca_proto.v1 import agents_pb2
from orca_proto.v1.controller_pb2 import WaitRequest
from orca_proto.v1.job_calls_pb2_grpc import ControllerStub

_STATES = {
    "working": agents_pb2.STATE_WORKING,
    "waiting": agents_pb2.STATE_WAITING,
    "blocked": agents_pb2.STATE_BLOCKED,
    "done": agents_pb2.STATE_DONE,
}
_AT_REST = {"waiting", "blocked", "done"}


@dataclass
class WaitCalls(Part):
    listing: ListCalls
    jobs: JobCalls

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

        async def reach_state() -> None:
            if not _enough(map(is_met, found), any):
                found[:] = await reconnect.call(
                    lambda: self._ask_to_wait(request), reconnect.wait_for_controller
                )
            if not _enough(map(is_met, found), any):
                gone = next(job for job in found if job.verdict == "exited" and not is_met(job))
                raise FleetError(
                    Code.JOB_EXITED, f"{gone.name} exited before it was {' or '.join(sorted(states))}"
                )

        async def find_line(pattern: str) -> None:
            try:
                await matching.wait_for_match(self.jobs, found, pattern, any_job=any)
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

    async def _ask_to_wait(self, request: WaitRequest) -> list[Job]:
        """Tries once, where the connection's own stub would give up after a few tries."""
        async with self.connection.using() as channel:
            return self._jobs_in(await ControllerStub(channel).Wait(request))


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
