"""What can be done to a job that exists: stop it, remove it, type into it, or forward any other request."""

import asyncio
import contextlib
import copy
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Protocol, TypeVar, cast

from google.protobuf.message import Message

from orca_controller.hosts.session import Session, SizedMessage
from orca_controller.replicas.catalog import Catalog
from orca_controller.replicas.job_replicas import JobEntry, JobReplicas
from orca_controller.store.requests import Placement, Requests
from orca_machine.daemon.service import Tasks
from orca_proto import rpc
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.v1.controller_pb2 import Listing, RemoveRequest, StopRequest
from orca_proto.v1.job_calls_pb2 import SignalRequest
from orca_proto.v1.model_pb2 import InputRequest
from orca_proto.v1.relay_pb2 import Receipt, RemoveJobRequest, StopJobRequest

# Between SIGTERM and SIGKILL: time for a build or an agent to save its state.
DEFAULT_GRACE = 5.0
MOST_GRACE = 3600.0
# A stop is kept for a host that is down, so there is little point in waiting for that host.
_STOP_REACH_SECONDS = 3.0
INPUT_LIMIT = 1 << 20
# On one host. Thousands would keep its relay from answering probes.
_REMOVALS_AT_ONCE = 32
# A quarter of a second on a slow link, which is how long it may delay a keystroke.
_PIECE_BYTES = 32 << 10


class JobRequest(SizedMessage, Protocol):
    """A message that changes one job."""

    request_id: str
    job: str


_JobRequest = TypeVar("_JobRequest", bound=JobRequest)


async def gather_outcomes(actions: Iterable[Awaitable[list[str] | None]]) -> Listing:
    """An action may return notices. The first failure is the listing's error, and the others are notices."""
    outcomes = await asyncio.gather(*actions, return_exceptions=True)
    errors = [rpc.explain(outcome) for outcome in outcomes if isinstance(outcome, BaseException)]
    notices = [notice for outcome in outcomes if isinstance(outcome, list) for notice in outcome]
    notices += [error.message for error in errors[1:]]
    return Listing(notices=notices, error=rpc.to_wire(errors[0]) if errors else None)


@dataclass
class JobControl:
    catalog: Catalog
    replicas: JobReplicas
    requests: Requests
    tasks: Tasks

    def __post_init__(self) -> None:
        self._stops: dict[JobEntry, asyncio.Task[None]] = {}

    async def forward(
        self, request: _JobRequest, method: Callable[[Session], Callable[[_JobRequest], Awaitable[Receipt]]]
    ) -> Listing:
        """Passes a request to its job's relay, at most once, and answers with the job as it is afterwards.

        `method` picks the relay's call, as in `lambda relay: relay.agents.Interrupt`.
        """

        async def send(entry: JobEntry) -> list[str]:
            session = await entry.host.reach()
            return await session.submit(method(session), self.for_relay(request, entry))

        return self.catalog.refreshed(await self.for_each(request, [request.job], send))

    def for_relay(self, request: _JobRequest, entry: JobEntry) -> _JobRequest:
        """A copy that names the job by its id, under a request id that is derived for that job."""
        forwarded = copy.deepcopy(request)
        forwarded.job = entry.record.id
        forwarded.request_id = self.requests.derive(request.request_id, entry.record.id)
        return forwarded

    async def for_each(
        self,
        request: JobRequest | StopRequest | RemoveRequest,
        jobs: Iterable[str],
        act: Callable[[JobEntry], Awaitable[list[str] | None]],
    ) -> Listing:
        """Acts on all the jobs at once. A repeat acts on the same ones, whoever has their names by then."""

        async def place() -> Placement:
            await self.catalog.hosts.wake()
            return [(entry.host.name, entry.record.id) for entry in self.replicas.resolve_all(jobs)]

        async def work(placed: Placement) -> Listing:
            entries = self.replicas.placed(placed)
            if placed and not entries and not isinstance(request, RemoveRequest):
                raise FleetError(Code.NOT_FOUND, "the job that this request was for has been removed")
            answer = await gather_outcomes(map(act, entries))
            if isinstance(request, StopRequest):
                entries = list(map(self.replicas.after_reboots, entries))
            answer.MergeFrom(self.catalog.of_jobs(entries))
            if answer.error.code == Code.OUTCOME_UNKNOWN and not answer.error.hint:
                answer.error.hint = f"To try again safely, add --request-id {request.request_id}"
            return answer

        return await self.requests.once(request.request_id, cast(Message, request), Listing, work, place)

    async def remove(self, request: RemoveRequest) -> Listing:
        limits: defaultdict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_REMOVALS_AT_ONCE)
        )

        async def remove(entry: JobEntry) -> list[str]:
            if request.stop and not entry.exited:
                await self._stop(entry, DEFAULT_GRACE)
            removal = RemoveJobRequest(
                worktree=request.worktree, force=request.force, spare_leftovers=request.spare_leftovers
            )
            async with limits[entry.host.name]:
                return await self.remove_one(entry, request.request_id, removal)

        return await self.for_each(request, request.jobs, remove)

    async def remove_one(self, entry: JobEntry, request_id: str, removal: RemoveJobRequest) -> list[str]:
        if entry.removed:
            return []
        session = await entry.host.reach()
        removal.job = entry.record.id
        removal.request_id = self.requests.derive(request_id, "remove", removal.job)
        return await session.applied(session.jobs.RemoveJob(removal))

    async def send(self, request: InputRequest) -> Listing:
        data = request.data
        if len(data) > INPUT_LIMIT:
            raise FleetError(
                Code.BAD_INPUT, f"one send takes at most {INPUT_LIMIT >> 20} MiB", "Send it in parts."
            )

        async def send(entry: JobEntry) -> None:
            session = await entry.host.reach()
            # In pieces, within the link's credit. Each has its own id, so a repeat sends only the rest.
            pieces = [data[start : start + _PIECE_BYTES] for start in range(0, len(data), _PIECE_BYTES)]
            for number, piece in enumerate(pieces or [b""], 1):
                request_id = self.requests.derive(request.request_id, str(number))
                eof = request.eof and number >= len(pieces)
                await session.credit.spend(len(piece))
                await session.jobs.SendInput(
                    InputRequest(request_id=request_id, job=entry.record.id, data=piece, eof=eof)
                )

        given = request.as_given or data
        payload = InputRequest(request_id=request.request_id, job=request.job, data=given, eof=request.eof)
        return await self.for_each(payload, [request.job], send)

    async def signal(self, request: SignalRequest) -> Listing:
        """Unlike `forward`, it does not wait for the link's credit."""

        async def signal(entry: JobEntry) -> None:
            session = await entry.host.reach()
            request_id = self.requests.derive(request.request_id)
            await session.jobs.SignalJob(
                SignalRequest(request_id=request_id, job=entry.record.id, signal=request.signal)
            )

        return await self.for_each(request, [request.job], signal)

    async def stop(self, request: StopRequest) -> Listing:
        grace = request.grace if request.HasField("grace") else DEFAULT_GRACE
        if not 0 <= grace <= MOST_GRACE:
            raise FleetError(Code.BAD_INPUT, f"the grace is from 0 to {MOST_GRACE:g} seconds")
        return await self.for_each(request, request.jobs, lambda entry: self._stop(entry, grace))

    async def deliver_pending_stops(self) -> None:
        while True:
            entry = await self.replicas.stops_due.get()
            if entry not in self._stops:
                self._start_sending_stop(entry)

    async def _stop(self, entry: JobEntry, grace: float) -> None:
        if entry.is_over and not entry.may_come_back and not entry.host.session:
            return
        entry.stop_grace = grace
        await self.replicas.save(entry)
        try:
            session = await entry.host.reach(_STOP_REACH_SECONDS)
            await self.replicas.wait_for_confirmation(entry, session)
            if not entry.removed:  # even if another stop is under way, as this one's grace may be shorter
                await asyncio.shield(self._start_sending_stop(entry))
        except FleetError as error:
            if error.code not in NO_ANSWER:
                raise
            self.replicas.event("job.stop_pending", entry, error.message)
            raise FleetError(
                Code.UNREACHABLE,
                f"the stop of {entry.record.name} is pending: {error.message}",
                f"It is delivered as soon as {entry.host.name} answers, to this job only.",
            ) from None

    def _start_sending_stop(self, entry: JobEntry) -> asyncio.Task[None]:
        def forget(task: asyncio.Task[None]) -> None:
            if self._stops.get(entry) is task:
                del self._stops[entry]

        self._stops[entry] = self.tasks.shared(f"stopping {entry.record.name}", self._send_stop(entry))
        self._stops[entry].add_done_callback(forget)
        return self._stops[entry]

    async def _send_stop(self, entry: JobEntry) -> None:
        if entry.stop_grace is None:
            return
        session = entry.host.current_session()
        request = StopJobRequest(job=entry.record.id, grace=entry.stop_grace)
        try:
            await session.applied(session.jobs.StopJob(request))
        except FleetError as error:
            if error.code not in NO_ANSWER:
                self.replicas.event("job.stop_failed", entry, error.message)
                await self._clear_pending_stop(entry)
            raise
        await self._clear_pending_stop(entry)

    async def _clear_pending_stop(self, entry: JobEntry) -> None:
        entry.stop_grace = None
        with contextlib.suppress(FleetError):  # at worst it is sent once more, which is harmless
            await self.replicas.save(entry)
