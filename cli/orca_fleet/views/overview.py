"""The whole fleet, kept up to date from the controller's replicas: as the client's models, and as rows."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from orca_fleet.client import convert
from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.client.models.hosts import Host
from orca_fleet.client.models.jobs import Job
from orca_fleet.client.models.plans import Message, Task
from orca_fleet.views import rows
from orca_proto import rpc
from orca_proto.errors import Code, FleetError
from orca_proto.v1.model_pb2 import Empty
from orca_proto.v1.watching_pb2 import OverviewChange
from orca_proto.v1.watching_pb2_grpc import OverviewStub

# Over two of the controller's beats. After this, nothing that it called live is shown as live.
_SILENCE_SECONDS, _SILENCE_STEPS = 8.0, 2
_RETRY_SECONDS = 1.0


@dataclass
class Change:
    """The keys of the rows that are new, different or gone."""

    jobs: set[str] = field(default_factory=set)
    tasks: set[str] = field(default_factory=set)
    messages: set[int] = field(default_factory=set)


async def _next(messages: AsyncIterator[OverviewChange]) -> OverviewChange | None:
    """Waits in steps, so that a time in which this process was suspended counts as only one."""
    reading = asyncio.ensure_future(anext(messages, None))
    try:
        for _ in range(_SILENCE_STEPS):
            await asyncio.wait([reading], timeout=_SILENCE_SECONDS / _SILENCE_STEPS)
            if reading.done():
                return reading.result()
        raise FleetError(Code.UNREACHABLE, "the controller does not answer")
    finally:
        reading.cancel()


class Overview:
    def __init__(self, fleet: AsyncFleet) -> None:
        # Jobs and messages are by id, and tasks by PLAN.ID.
        self.jobs: dict[str, rows.JobRow] = {}
        self.tasks: dict[str, rows.TaskRow] = {}
        self.messages: dict[int, rows.MessageRow] = {}
        self.hosts: list[rows.HostRow] = []
        # Why the controller is not being heard.
        self.trouble: str | None = None
        self._connection = fleet.connection
        self._jobs: dict[str, Job] = {}
        self._tasks: dict[str, Task] = {}
        self._messages: dict[int, Message] = {}
        self._hosts: list[Host] = []
        self._heard_at = datetime.now(UTC)

    async def follow(self) -> AsyncGenerator[Change, None]:
        """Brings itself up to date and says what changed, for ever, through any loss of the controller."""
        while True:
            try:
                async with contextlib.aclosing(self._changes()) as changes:
                    async for change in changes:
                        yield change
            except Exception as error:  # after any failure, what was live is no longer known to be
                yield self._mark_unverifiable(rpc.explain(error))
            await asyncio.sleep(_RETRY_SECONDS)

    async def snapshot(self) -> dict[str, object]:
        async with contextlib.aclosing(self._changes()) as changes:
            await anext(changes)
        return {
            "hosts": self._hosts,
            "jobs": sorted(self._jobs.values(), key=lambda job: self.jobs[job.id].order),
            "tasks": list(self._tasks.values()),
            "messages": list(self._messages.values()),
            "uncovered": [host.name for host in self._hosts if host.contact != "connected"],
        }

    def plans(self) -> list[tuple[rows.PlanRow, list[rows.TaskRow]]]:
        """Plans and their tasks, each with the most urgent first."""
        by_plan = defaultdict(list)
        for task in sorted(self.tasks.values(), key=lambda task: task.order):
            by_plan[task.plan].append(task)
        return [(rows.plan_row(name, tasks), tasks) for name, tasks in by_plan.items()]

    def projects(self) -> list[str]:
        """The ids of those that jobs are from."""
        return list(filter(None, dict.fromkeys(job.project for job in self.jobs.values())))

    def models_of(self, agent: str) -> list[str]:
        """Those that its jobs have reported."""
        return sorted(
            {rows.line(job.model) for job in self._jobs.values() if job.agent == agent and job.model}
        )

    async def _changes(self) -> AsyncGenerator[Change, None]:
        pieces, whole = [], True
        async with self._connection.stream(self._connection.stub(OverviewStub).Follow, Empty()) as call:
            messages = aiter(call)
            while message := await _next(messages):
                pieces.append(message)
                if not message.more:
                    yield self._take(pieces, whole=whole)
                    pieces, whole = [], False

    def _take(self, pieces: list[OverviewChange], *, whole: bool) -> Change:
        last = pieces[-1]
        change = Change(set(last.removed_jobs), set(last.removed_tasks), set(last.removed_messages))
        if whole:
            change = Change(set(self._jobs), set(self._tasks), set(self._messages))
        for job_id in change.jobs:
            self._jobs.pop(job_id, None)
        for name in change.tasks:
            self._tasks.pop(name, None)
        for number in change.messages:
            self._messages.pop(number, None)
        jobs = {job.id: job for piece in pieces for job in map(convert.job, piece.jobs)}
        tasks = {task.name: task for piece in pieces for task in map(convert.task, piece.tasks)}
        messages = {each.id: each for piece in pieces for each in map(convert.message, piece.messages)}
        self._jobs |= jobs
        self._tasks |= tasks
        self._messages |= messages
        self._hosts = list(map(convert.host, last.hosts))
        self.trouble, self._heard_at = None, datetime.now(UTC)
        return self._update_rows(
            Change(change.jobs | set(jobs), change.tasks | set(tasks), change.messages | set(messages))
        )

    def _mark_unverifiable(self, error: FleetError) -> Change:
        self.trouble, self._hosts = rows.line(error.message), []
        unverified = {
            job.id: replace(job, verdict="unverifiable", evidence=error.message, observed_at=self._heard_at)
            for job in self._jobs.values()
            if job.verdict == "live"
        }
        self._jobs |= unverified
        return self._update_rows(Change(jobs=set(unverified)))

    def _update_rows(self, change: Change) -> Change:
        self.hosts = sorted(map(rows.host_row, self._hosts), key=lambda host: host.contact == "connected")
        away = {host.name for host in self._hosts if host.contact != "connected"}
        for job_id in change.jobs:
            if job := self._jobs.get(job_id):
                self.jobs[job_id] = rows.job_row(job, host_is_away=job.host in away)
                if job.task in self._tasks:  # a running task's row shows its job's state
                    change.tasks.add(job.task)
            else:
                self.jobs.pop(job_id, None)
        named = {(job.host, job.name): job for job in self.jobs.values()} if change.tasks else {}
        places = {name: place for place, name in enumerate(self._tasks)} if change.tasks else {}
        for name in change.tasks:
            if task := self._tasks.get(name):
                running = named.get((task.host or "", task.job or ""))
                self.tasks[name] = rows.task_row(task, running, places[name])
            else:
                self.tasks.pop(name, None)
        if change.tasks:  # whether a message takes a reply depends on its task
            change.messages |= {key for key, each in self._messages.items() if each.source in change.tasks}
        for number in change.messages:
            if message := self._messages.get(number):
                self.messages[number] = rows.message_row(message, self._tasks.get(message.source))
            else:
                self.messages.pop(number, None)
        return change
