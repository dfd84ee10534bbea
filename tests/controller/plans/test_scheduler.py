"""The controller's plan store and scheduler against the relays' real queues, with every message in our hands.

Hand-overs, revocations and events are late, repeated or lost. Relays restart.
People approve, cancel and retry.
"""

import asyncio
from collections import Counter
from unittest.mock import MagicMock, Mock, patch

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from orca_controller.plans import scheduler as scheduling
from orca_controller.plans import scheduler_loop, task_events, verbs
from orca_controller.plans.plan_store import PlanStore
from orca_controller.plans.queue_sync import assignment_of
from orca_controller.plans.scheduler import HostFacts
from orca_machine.daemon.service import Changes, Tasks
from orca_proto import task_states
from orca_proto.errors import FleetError
from orca_proto.v1.plans_pb2 import HandOverRequest, PlanSpec, RevokeRequest, TaskChange, TaskEvent, TaskSpec
from orca_relay.store.store import Store
from orca_relay.tasks.event_outbox import EventOutbox
from orca_relay.tasks.plan_tallies import PlanTallies
from orca_relay.tasks.queue import Queue

HOSTS = ("a", "b", "c")


class PromptStore(Store):
    """The same SQL, in memory and with no thread, so that a run depends on its choices alone."""

    def __init__(self):
        eraser = Mock(ask_for_rewrite=lambda: None)
        with (
            patch("orca_relay.store.store.RowBackups"),
            patch("orca_machine.sqlite.erasing.Eraser", return_value=eraser),
        ):
            super().__init__(Mock(__fspath__=lambda _: ":memory:"))

    async def read(self, query, *values):
        return self._database.execute(query, values).fetchall()

    async def write(self, *statements):
        self._write(statements)


async def settle():
    for _ in range(25):
        await asyncio.sleep(0)


class Relay:
    def __init__(self, world, name, slots):
        self.world, self.name, self.slots = world, name, slots
        self.store, self.tasks, self.connected = PromptStore(), Tasks(), True
        self.in_flight, self.running, self.cursor = [], {}, 0

    async def start(self):
        await self.tasks.close()
        self.outbox = EventOutbox(self.store, self.tasks, MagicMock())
        self.queue = Queue(
            self.store, self.outbox, PlanTallies(self.store, lambda _: True), self.tasks, self.run
        )
        await self.queue.load("")
        self.tasks.start("queue", self.queue.work())

    async def run(self, queued):
        if queued.assignment.id not in self.running:
            self.world.began(queued)
        self.running[queued.assignment.id] = queued, (outcome := asyncio.Future())
        return queued.event(await outcome)

    def finish(self, index, kind):
        if self.running:
            queued, outcome = self.running.pop(list(self.running)[index % len(self.running)])
            self.world.ended(queued, kind)
            outcome.set_result(kind)

    def send(self):
        plan_store, assignments, revocations = self.world.plan_store, [], {}
        for assignment_id, task in plan_store.assignments.items():
            for placed in (task.record.placed, *task.record.given_up):
                if (placed.assignment, placed.host) == (assignment_id, self.name) and placed.revocation:
                    revocations[assignment_id] = placed.revocation
                elif (placed.assignment, placed.host) == (assignment_id, self.name):
                    assignments.append(assignment_of(task))
        self.in_flight += [
            HandOverRequest(
                controller="c", slots=self.slots, key="k", plan=PlanSpec(name="p"), assignments=assignments
            ),
            RevokeRequest(controller="c", assignments=revocations),
        ]

    async def deliver(self, index):
        if self.in_flight:
            message = self.in_flight.pop(index % len(self.in_flight))
            await (self.queue.take if isinstance(message, HandOverRequest) else self.queue.revoke)(message)

    async def drain(self, most):
        for each in (await anext(self.outbox.follow("c", self.cursor))).events[:most]:
            task_events.apply(self.world.plan_store, self.name, each)
            self.cursor = each.sequence


class World:
    def __init__(self, spec, slots):
        self.plan_store = PlanStore(Mock(), Mock(), Changes(), Mock())
        self.plan = self.plan_store.draft(spec)
        self.plan.add(spec.tasks)
        self.plan_store.put(self.plan)
        self.relays = [Relay(self, name, count) for name, count in zip(HOSTS, slots, strict=False)]
        self.running, self.succeeded, self.faults = Counter(), Counter(), []
        self.cancelled = set()

    def began(self, queued):
        task = self.plan.tasks[queued.assignment.task.id]
        name = task.spec.id
        self.running[name] += 1
        rules = {
            "twice at once": self.running[name] == 1,
            "before its needs": all(self.succeeded[need] for need in task.spec.needs),
            "past its gate": not task.gate_shut,
            "after it had succeeded": not self.succeeded[name] or name in self.cancelled,
            "beyond max_parallel": self.running.total() <= (self.plan.spec.max_parallel or 99)
            or self.cancelled,
        }
        self.faults += [f"{name} ran {what}" for what, holds in rules.items() if not holds]

    def ended(self, queued, kind):
        self.running[queued.assignment.task.id] -= 1
        self.succeeded[queued.assignment.task.id] += kind == TaskEvent.COMPLETED

    def schedule(self):
        self.plan.settle()
        facts = [HostFacts(each.name, each.connected, slots=each.slots) for each in self.relays]
        scheduler_loop.apply(self.plan_store, scheduling.decide([self.plan], facts))

    def person(self, verb, task):
        try:
            verbs.VERBS[verb](task, TaskChange())
        except FleetError:
            return
        self.cancelled |= {each.spec.id for each in self.plan.tasks.values() if each.record.given_up}

    async def step(self, action, host, number):
        relay, tasks = self.relays[host % len(self.relays)], list(self.plan.tasks.values())
        match action:
            case "send":
                self.schedule()
                relay.send()
            case "deliver":
                await relay.deliver(number)
            case "exchange":
                await self.exchange(relay)
            case "lose":
                del relay.in_flight[number:]
            case "drain":
                await relay.drain(number)
            case "succeed" | "fail":
                relay.finish(number, TaskEvent.COMPLETED if action == "succeed" else TaskEvent.FAILED)
            case "restart":
                await relay.start()
            case "link":
                relay.connected = not relay.connected
            case _:
                self.person(action, tasks[number % len(tasks)])
        await settle()

    async def exchange(self, relay):
        self.schedule()
        relay.send()
        await relay.deliver(-2)
        await relay.deliver(-1)
        for task in self.plan.tasks.values():
            if task.host == relay.name and not task.record.placed.revocation:
                task.record.placed.confirmed = True
        await settle()
        await relay.drain(None)

    async def heal(self):
        for _ in range(4 * len(self.plan.tasks) + 4):
            for task in self.plan.tasks.values():
                self.person(TaskChange.RETRY, task)
                self.person(TaskChange.APPROVE, task)
            for relay in self.relays:
                relay.connected = True
                await relay.deliver(0)
                await self.exchange(relay)
                relay.finish(0, TaskEvent.COMPLETED)
                await settle()
            if all(task.state == task_states.COMPLETED for task in self.plan.tasks.values()):
                return
        self.faults.append(f"it never ended: {[task.view() for task in self.plan.tasks.values()]}")


@st.composite
def plans(draw):
    slots = draw(st.lists(st.integers(1, 2), min_size=1, max_size=3))
    spec = PlanSpec(name="p", max_parallel=draw(st.sampled_from([0, 0, 1, 3])))
    for number in range(draw(st.integers(2, 8))):
        needs = draw(st.sets(st.integers(0, number - 1), max_size=2)) if number else ()
        host = draw(st.sampled_from(["", "", "", *HOSTS[: len(slots)]]))
        gate = draw(st.sampled_from(["", "", "", "Now?"]))
        spec.tasks.append(TaskSpec(id=str(number), needs=map(str, needs), host=host, gate=gate, attempts=1))
    return spec, slots


ACTIONS = [
    *["exchange", "succeed"] * 3,
    *["send", "deliver", "drain"] * 2,
    *("lose", "fail", "restart", "link", TaskChange.APPROVE, TaskChange.CANCEL, TaskChange.RETRY),
]
STEPS = st.lists(
    st.tuples(st.sampled_from(ACTIONS), st.integers(0, 2), st.integers(0, 7)), min_size=20, max_size=60
)


async def play(plan, steps):
    world = World(*plan)
    try:
        for relay in world.relays:
            await relay.start()
        for step in steps:
            await world.step(*step)
        await world.heal()
    finally:
        for relay in world.relays:
            await relay.tasks.close()
    return world.faults


@settings(max_examples=150, phases=[Phase.generate])  # shrinking takes minutes
@given(plans(), STEPS)
def test_no_task_runs_twice_at_once_or_before_its_needs_and_every_plan_ends(plan, steps):
    assert asyncio.run(play(plan, steps)) == []


def test_the_rules_catch_a_controller_that_takes_a_task_back_without_its_hosts_word(monkeypatch):
    def hasty(plan_store, decisions):
        apply(plan_store, decisions)
        for task in decisions.take_back:
            del plan_store.assignments[task.record.placed.assignment]
            task.record.ClearField("placed")

    apply = scheduler_loop.apply
    plan = PlanSpec(name="p", tasks=[TaskSpec(id=str(number), attempts=1) for number in range(4)]), [1, 1]
    steps = [("exchange", 0, 0), *[("exchange", 1, 0), ("succeed", 1, 0)] * 4, ("succeed", 0, 0)]
    assert asyncio.run(play(plan, steps)) == []
    monkeypatch.setattr(scheduler_loop, "apply", hasty)
    assert "2 ran after it had succeeded" in asyncio.run(play(plan, steps))


def test_a_completed_task_never_changes_again():
    for state in set(range(8)) - {task_states.COMPLETED}:
        with pytest.raises(FleetError, match="completed cannot become"):
            task_states.move(task_states.COMPLETED, state)
