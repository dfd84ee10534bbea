"""The loop that wakes on every change, asks `scheduler` what to do, and has each host's QueueSync do it."""

import asyncio
import os
import time
from dataclasses import dataclass
from functools import partial

from orca_controller.hosts import agent_inventory
from orca_controller.hosts.host import REACH_SECONDS, Host
from orca_controller.hosts.hosts import Hosts
from orca_controller.hosts.session import Session
from orca_controller.plans import scheduler
from orca_controller.plans.model import Plan
from orca_controller.plans.plan_store import PlanStore
from orca_controller.plans.queue_sync import QueueSync
from orca_controller.plans.scheduler import Decisions, HostFacts, Why
from orca_controller.replicas.job_replicas import JobReplicas
from orca_controller.repos.repositories import Repositories
from orca_machine.daemon.service import Tasks
from orca_proto import task_states
from orca_proto.errors import NO_ANSWER, FleetError
from orca_proto.v1.agent_calls_pb2 import AgentsRequest
from orca_proto.v1.plans_pb2 import REVOCATION_QUEUED, Placed

# A host's settings change without an event.
_POLL_SECONDS = 1.0
# While a task fits no host, they are asked this often whether its agent has been installed.
_AGENTS_SECONDS = 30.0
# A round looks at every task. Resting this many times as long keeps a large plan from taking the loop over.
_REST_FACTOR = 10
_RETRY_SECONDS = 2.0
_BACKLOG_SECONDS = 10.0


def apply(plan_store: PlanStore, decisions: Decisions) -> None:
    for task, (host, serial_group) in decisions.hand_over.items():
        task.record.placed.CopyFrom(
            Placed(assignment=os.urandom(8).hex(), host=host, serial_group=serial_group)
        )
        task.why, task.stuck = "", False
        plan_store.assignments[task.record.placed.assignment] = task
        task.touch()
    for task in decisions.take_back:
        task.record.placed.revocation = REVOCATION_QUEUED
        task.record.taken_back += 1
        task.touch()
    for task, why in decisions.waiting.items():
        if why != Why(task.why, task.stuck):
            task.why, task.stuck = why
            task.touch()


@dataclass
class SchedulerLoop:
    plan_store: PlanStore
    hosts: Hosts
    replicas: JobReplicas
    repositories: Repositories
    tasks: Tasks
    controller_id: str

    def __post_init__(self) -> None:
        self._queues: dict[str, QueueSync] = {}
        # By host and plan, with when they were asked.
        self._agents: dict[tuple[str, str], tuple[frozenset[str] | None, float]] = {}
        self._projects: set[tuple[str, str]] = set()

    async def run(self) -> None:
        for plan in self.plan_store.plans.values():
            await self.measure_staleness(plan)
        while True:
            began = time.monotonic()
            self.round()
            took = time.monotonic() - began
            changes = self.plan_store.changes
            await changes.until(changes.since_now(), _POLL_SECONDS if self.plan_store.plans else None)
            await asyncio.sleep(began + _REST_FACTOR * min(0.1, took) - time.monotonic())

    def round(self) -> None:
        plan_store = self.plan_store
        for plan in plan_store.plans.values():
            plan.settle()
            if plan.owes_alert and not plan.is_open:
                plan.owes_alert = False
                plan_store.alerts.end(plan)
        active = [plan for plan in plan_store.plans.values() if plan.is_open]
        decisions = scheduler.decide(active, self.facts(active)) if active else Decisions()
        apply(plan_store, decisions)
        self._projects |= {
            (host, task.plan.spec.code.project.id) for task, (host, _) in decisions.hand_over.items()
        }
        with_unsent = {
            placed.host
            for task in plan_store.assignments.values()
            for placed in task.placements
            if placed.revocation or not placed.confirmed
        }
        sizes = {plan.key: len(plan.tasks) for plan in active}
        if plan_store.plans:
            for host in self.hosts:
                if host.session:
                    self._queue(host, host.session).wake(sizes, has_unsent=host.name in with_unsent)
        for plan in {task.plan for task in decisions.waiting if task.spec.intent.agent.agent}:
            self._look_for_agents(plan)
        if plan_store.is_dirty:
            # The store logs a failure, and the next round tries again.
            self.tasks.shared("saving plans", plan_store.commit())

    async def dial_busy_hosts(self) -> None:
        """Waits for those that had tasks or running jobs. The others can have little news."""
        busy = {task.host for task in self.plan_store.assignments.values()}
        busy |= {entry.host.name for entry in self.replicas if not entry.exited}
        await asyncio.gather(
            *(host.try_to_connect(REACH_SECONDS) for host in self.hosts if host.name in busy)
        )

    async def catch_up(self) -> None:
        """Waits a moment for the events that have piled up on the hosts while the controller was away."""
        await self.hosts.wake()
        self.round()
        queues = self._queues.values()
        await self.plan_store.changes.until(
            lambda: all(each.caught_up or each.session.closed for each in queues), _BACKLOG_SECONDS
        )
        self.round()

    def facts(self, plans: list[Plan]) -> list[HostFacts]:
        return [
            HostFacts(
                name=host.name,
                connected=host.session is not None,
                drained=host.settings.drained,
                slots=host.slots,
                used=sum(each.holds_slot and not each.record.task for each in self.replicas.on(host.name)),
                labels=host.settings.labels,
                agents={plan.name: self._agents.get((host.name, plan.key), (None,))[0] for plan in plans},
                projects={project for name, project in self._projects if name == host.name},
            )
            for host in self.hosts
        ]

    async def survey(self, plan: Plan, hosts: list[Host], *, refresh: bool) -> list[str]:
        """Notes what each host has installed, and returns the ids of all known agents."""
        listing = await agent_inventory.survey(AgentsRequest(rows=plan.spec.rows, refresh=refresh), hosts)
        for host in hosts:
            installed = frozenset(each.id for each in listing.agents if host.name in each.installed)
            self._agents[host.name, plan.key] = (
                None if host.name in listing.uncovered else installed,
                time.monotonic(),
            )
        self.plan_store.changes.announce()
        return [each.id for each in listing.agents]

    async def measure_staleness(self, plan: Plan) -> None:
        """Counts how far each base is behind the plan's branch."""
        if plan.tip:
            bare = self.repositories.bare(plan.spec.code.project)
            for base in {task.base for task in plan.tasks.values()}:
                counted = await bare.attempt("rev-list", "--count", plan.tip, f"^{base}", "--")
                plan.behind[base] = 0 if counted.status else int(counted.output)

    def _look_for_agents(self, plan: Plan) -> None:
        now, due = time.monotonic(), []
        unfit = any(task.stuck and task.state == task_states.READY for task in plan.tasks.values())
        for host in (each for each in self.hosts if each.session):
            installed, asked_at = self._agents.get((host.name, plan.key), (None, 0.0))
            if installed is None:
                is_due = now - asked_at > _RETRY_SECONDS
            else:
                is_due = unfit and now - asked_at > _AGENTS_SECONDS
            if is_due:
                self._agents[host.name, plan.key] = installed, now
                due.append(host)
        if due:
            self.tasks.optional("looking for agents", self.survey(plan, due, refresh=unfit))

    def _queue(self, host: Host, session: Session) -> QueueSync:
        queue = self._queues.get(host.name)
        if queue is None or queue.session is not session:
            queue = QueueSync(self.plan_store, self.repositories, self.controller_id, host, session)
            self._queues[host.name] = queue
            self.tasks.retry(f"the queue on {host.name}", partial(self._keep_syncing, queue))
        return queue

    async def _keep_syncing(self, queue: QueueSync) -> None:
        while not queue.session.closed:
            try:
                await queue.run()
            except FleetError as error:
                if error.code not in NO_ANSWER:
                    raise
            await asyncio.sleep(_RETRY_SECONDS)
