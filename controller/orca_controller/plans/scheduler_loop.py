"""The loop that wakes on every change, asks `scheduling` what to do, and has each host's exchange do it."""

import asyncio
import os
import time
from functools import partial

from orca_controller.hosts import agent_inventory
from orca_controller.hosts.host import Host
from orca_controller.parts import Parts
from orca_controller.plans import scheduler
from orca_controller.plans.model import Plan
from orca_controller.plans.plan_store import Book
from orca_controller.plans.queue_sync import Exchange
from orca_controller.plans.scheduler import Decisions, HostFacts, Why
from orca_machine.git import packs
from orca_proto import task_states
from orca_proto.errors import NO_ANSWER, FleetError
from orca_proto.slots import holds_slot
from orca_proto.v1.agent_calls_pb2 import AgentsRequest
from orca_proto.v1.plans_pb2 import REVOCATION_QUEUED, Placed

# A host's settings change without an event.
_LOOK_SECONDS = 1.0
# While a task fits no host, they are asked this often whether its agent has been installed.
_AGENTS_SECONDS = 30.0
# A round looks at every task. Resting this many times as long keeps a large plan from taking the loop over.
_REST_FACTOR = 10
_RETRY_SECONDS = 2.0
_BACKLOG_SECONDS = 10.0


def apply(book: Book, decisions: Decisions) -> None:
    for task, (host, serial_group) in decisions.hand_over.items():
        task.record.placed.CopyFrom(
            Placed(assignment=os.urandom(8).hex(), host=host, serial_group=serial_group)
        )
        task.why, task.stuck = "", False
        book.assignments[task.record.placed.assignment] = task
        task.touch()
    for task in decisions.take_back:
        task.record.placed.revocation = REVOCATION_QUEUED
        task.record.taken_back += 1
        task.touch()
    for task, why in decisions.waiting.items():
        if why != Why(task.why, task.stuck):
            task.why, task.stuck = why
            task.touch()


class Scheduler:
    def __init__(self, parts: Parts, book: Book) -> None:
        self._parts = parts
        self._book = book
        self._exchanges: dict[str, Exchange] = {}
        # By host and plan, with when they were asked.
        self._agents: dict[tuple[str, str], tuple[frozenset[str] | None, float]] = {}
        self._projects: set[tuple[str, str]] = set()

    async def run(self) -> None:
        for plan in self._book.plans.values():
            await self.measure(plan)
        while True:
            began = time.monotonic()
            self.round()
            took = time.monotonic() - began
            await self._next_change()
            await asyncio.sleep(began + _REST_FACTOR * min(0.1, took) - time.monotonic())

    async def _next_change(self) -> None:
        changes = self._book.changes
        await changes.until(changes.since_now(), _LOOK_SECONDS if self._book.plans else None)

    def round(self) -> None:
        book = self._book
        for plan in book.plans.values():
            plan.settle()
        active = [plan for plan in book.plans.values() if plan.is_open]
        decisions = scheduler.decide(active, self.facts(active)) if active else Decisions()
        apply(book, decisions)
        self._projects |= {
            (host, task.plan.spec.code.project.id) for task, (host, _) in decisions.hand_over.items()
        }
        owed = {
            placed.host
            for task in book.assignments.values()
            for placed in (task.record.placed, *task.record.given_up)
            if placed.revocation or not placed.confirmed
        }
        for host in self._parts.hosts if book.plans else ():
            if host.session:
                self._exchange(host).wake(is_owed=host.name in owed)
        for plan in {task.plan for task, why in decisions.waiting.items() if task.spec.intent.agent.agent}:
            self._look_for_agents(plan)
        if book.is_dirty:
            self._parts.tasks.shared(
                "saving plans", book.commit()
            )  # the store logs a failure, and it is tried again

    async def caught_up(self) -> None:
        """Gives the events that have piled up on each connected host a moment to arrive."""
        exchanges = self._exchanges.values()
        await self._book.changes.until(
            lambda: all(each.caught_up or each.session.closed for each in exchanges), _BACKLOG_SECONDS
        )

    def facts(self, plans: list[Plan]) -> list[HostFacts]:
        return [
            HostFacts(
                name=host.name,
                connected=host.session is not None,
                drained=host.config.settings.drained,
                slots=host.slots,
                used=sum(
                    not each.record.task and holds_slot(each.record)
                    for each in self._parts.replicas.on(host.name)
                ),
                labels=host.config.settings.labels,
                agents={plan.name: self._agents.get((host.name, plan.key), (None,))[0] for plan in plans},
                projects={project for name, project in self._projects if name == host.name},
            )
            for host in self._parts.hosts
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
        self._book.changes.announce()
        return [each.id for each in listing.agents]

    async def measure(self, plan: Plan) -> None:
        """How far each base is behind the plan's branch."""
        if plan.tip:
            bare = packs.repository(self._parts.repositories, plan.spec.code.project)
            for base in {task.base for task in plan.tasks.values()}:
                counted = await bare.attempt("rev-list", "--count", plan.tip, f"^{base}", "--")
                plan.behind[base] = 0 if counted.status else int(counted.output)

    def _look_for_agents(self, plan: Plan) -> None:
        now, due = time.monotonic(), []
        unfit = any(task.stuck and task.state == task_states.READY for task in plan.tasks.values())
        for host in (each for each in self._parts.hosts if each.session):
            installed, asked_at = self._agents.get((host.name, plan.key), (None, 0.0))
            if now - asked_at > (_RETRY_SECONDS if installed is None else _AGENTS_SECONDS) and (
                unfit or installed is None
            ):
                self._agents[host.name, plan.key] = installed, now
                due.append(host)
        if due:
            self._parts.tasks.optional("looking for agents", self.survey(plan, due, refresh=unfit))

    def _exchange(self, host: Host) -> Exchange:
        exchange = self._exchanges.get(host.name)
        if exchange is None or exchange.session is not host.session:
            assert host.session
            exchange = self._exchanges[host.name] = Exchange(self._parts, self._book, host, host.session)
            self._parts.tasks.retry(f"the queue on {host.name}", partial(self._keep, exchange))
        return exchange

    async def _keep(self, exchange: Exchange) -> None:
        while not exchange.session.closed:
            try:
                await exchange.run()
            except FleetError as error:
                if error.code not in NO_ANSWER:
                    raise
            await asyncio.sleep(_RETRY_SECONDS)
