"""What can be done to a job that exists: stop it, remove it, type into it, signal it."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from typing import Protocol, cast

from google.protobuf.message import Message

from orca_controller.hosts.hosts import Hosts
from orca_controller.replicas.job_replicas import JobEntry, JobReplicas
from orca_controller.store.requests import Placement, Requests
from orca_machine.daemon.service import Tasks
from orca_proto import rpc
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.v1.controller_pb2 import Listing, RemoveRequest, StopRequest
from orca_proto.v1.job_calls_pb2 import SignalRequest
from orca_proto.v1.model_pb2 import InputRequest
from orca_proto.v1.relay_pb2 import RemoveJobRequest, StopJobRequest

# Between SIGTERM and SIGKILL: time for a build or an agent to save its state.
DEFAULT_GRACE = 5.0
MOST_GRACE = 3600.0
# A stop is kept for a host that is down, so there is little point in waiting for it.
_STOP_REACH_SECONDS = 3.0
INPUT_LIMIT = 1 << 20
# At once on a host. Thousands would keep its relay from answering probes.
_REMOVALS = 32
# A quarter of a second on a slow link, which is what it may delay a keystroke.
_PIECE = 32 << 10


class Request(Protocol):
    """A message that changes something."""

    @property
    def request_id(self) -> str: ...


class JobControl:
    def __init__(self, hosts: Hosts, replicas: JobReplicas, requests: Requests, tasks: Tasks) -> None:
        self._hosts = hosts
        self._replicas = replicas
        self._requests = requests
        self._tasks = tasks
        self._stops: dict[JobEntry, asyncio.Task[None]] = {}
        replicas.stop_due = self._deliver_stop

    async def stop(self, request: StopRequest) -> Listing:
        grace = request.grace if request.HasField("grace") else DEFAULT_GRACE
        if not 0 <= grace <= MOST_GRACE:
            raise FleetError(Code.BAD_INPUT, f"the grace is from 0 to {MOST_GRACE:g} seconds")
        return await self.each(request, request.jobs, lambda entry: self._stop(entry, grace))

    async def remove(self, request: RemoveRequest) -> Listing:
        turns: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_REMOVALS))

        async def remove(entry: JobEntry) -> list[str]:
            if request.stop and not entry.exited:
                await self._stop(entry, DEFAULT_GRACE)
            order = RemoveJobRequest(
                worktree=request.worktree, force=request.force, spare_leftovers=request.spare_leftovers
            )
            async with turns[entry.host.name]:
                return await self.remove_one(entry, request.request_id, order)

        return await self.each(request, request.jobs, remove)

    async def remove_one(self, entry: JobEntry, request_id: str, order: RemoveJobRequest) -> list[str]:
        if entry.removed:
            return []
        session = await entry.host.reach()
        order.job = entry.record.id
        order.request_id = self._requests.derive(request_id, "remove", order.job)
        with session.calling():
            receipt = await session.stub.RemoveJob(order, metadata=session.metadata)
        await session.caught_up(receipt)
        return [f"{entry.host.name}: {notice}" for notice in receipt.notices]

    async def send(self, request: InputRequest) -> Listing:
        if len(request.data) > INPUT_LIMIT:
            raise FleetError(
                Code.BAD_INPUT, f"one send takes at most {INPUT_LIMIT >> 20} MiB", "Send it in parts."
            )

        async def send(entry: JobEntry) -> None:
            session = await entry.host.reach()
            # In pieces, within the link's credit. Each has its own id, so a repeat completes the rest.
            pieces = [
                request.data[start : start + _PIECE] for start in range(0, len(request.data) or 1, _PIECE)
            ]
            for number, piece in enumerate(pieces, 1):
                order = InputRequest(
                    request_id=self._requests.derive(request.request_id, str(number)),
                    job=entry.record.id,
                    data=piece,
                    eof=request.eof and number == len(pieces),
                )
                await session.credit.spend(len(piece))
                with session.calling():
                    await session.stub.SendInput(order, metadata=session.metadata)

        given = request.as_given or request.data
        payload = InputRequest(request_id=request.request_id, job=request.job, data=given, eof=request.eof)
        return await self.each(payload, [request.job], send)

    async def signal(self, request: SignalRequest) -> Listing:
        async def signal(entry: JobEntry) -> None:
            session = await entry.host.reach()
            derived = self._requests.derive(request.request_id)
            order = SignalRequest(request_id=derived, job=entry.record.id, signal=request.signal)
            with session.calling():
                await session.stub.SignalJob(order, metadata=session.metadata)

        return await self.each(request, [request.job], signal)

    async def each(
        self,
        request: Request,
        jobs: Iterable[str],
        act: Callable[[JobEntry], Awaitable[list[str] | None]],
    ) -> Listing:
        """Acts on all the jobs at once. A repeat acts on the same ones, whoever has their names by then."""

        async def place() -> Placement:
            await self._hosts.wake()
            entries = self._replicas.resolve_all(jobs)
            return [(entry.host.name, entry.record.id) for entry in entries]

        async def work(placed: Placement) -> Listing:
            entries = [entry for host, job in placed if (entry := self._replicas.get(host, job))]
            if placed and not entries and not isinstance(request, RemoveRequest):
                raise FleetError(Code.NOT_FOUND, "the job that this request was for has been removed")
            outcomes = await asyncio.gather(*map(act, entries), return_exceptions=True)
            errors = [rpc.explain(outcome) for outcome in outcomes if isinstance(outcome, BaseException)]
            notices = [notice for outcome in outcomes if isinstance(outcome, list) for notice in outcome]
            listing = self._hosts.listing(entries, notices + [error.message for error in errors[1:]])
            if errors:
                listing.error.CopyFrom(rpc.to_wire(errors[0]))
                if errors[0].code == Code.OUTCOME_UNKNOWN and not errors[0].hint:
                    listing.error.hint = f"To try again safely, add --request-id {request.request_id}"
            return listing

        return await self._requests.once(request.request_id, cast(Message, request), place, work)

    async def _stop(self, entry: JobEntry, grace: float) -> None:
        if entry.exited and not entry.host.session and not entry.prompt_pending:
            return
        entry.stop_grace = grace
        await self._replicas.save(entry)
        try:
            session = await entry.host.reach(_STOP_REACH_SECONDS)
            await self._replicas.changes.until(
                lambda: entry.confirmed or entry.removed or entry.host.session is not session
            )
            if not entry.removed:
                await asyncio.shield(self._deliver_stop(entry, again=True))
        except FleetError as error:
            if error.code not in NO_ANSWER:
                raise
            self._replicas.event("job.stop_pending", entry, error.message)
            raise FleetError(
                Code.UNREACHABLE,
                f"the stop of {entry.record.name} is pending: {error.message}",
                f"It is delivered as soon as {entry.host.name} answers, to this job only.",
            ) from None

    def _deliver_stop(self, entry: JobEntry, *, again: bool = False) -> asyncio.Task[None]:
        """`again` sends it even while one is under way, as this one's grace may be shorter."""
        if again or entry not in self._stops:
            task = self._stops[entry] = self._tasks.shared(
                f"stopping {entry.record.name}", self._send_stop(entry)
            )
            task.add_done_callback(lambda _: self._stops.get(entry) is task and self._stops.pop(entry))
        return self._stops[entry]

    async def _send_stop(self, entry: JobEntry) -> None:
        session, grace = entry.host.session, entry.stop_grace
        if grace is None:
            return
        if session is None:
            raise FleetError(Code.UNREACHABLE, entry.host.liveness.silence)
        try:
            with session.calling():
                receipt = await session.stub.StopJob(
                    StopJobRequest(job=entry.record.id, grace=grace), metadata=session.metadata
                )
            await session.caught_up(receipt)
        except FleetError as error:
            if error.code not in NO_ANSWER:
                self._replicas.event("job.stop_failed", entry, error.message)
                await self._settle_stop(entry)
            raise
        await self._settle_stop(entry)

    async def _settle_stop(self, entry: JobEntry) -> None:
        entry.stop_grace = None
        with contextlib.suppress(FleetError):  # at worst it is sent once more, which is harmless
            await self._replicas.save(entry)
