"""Where a new plan's tasks go, and what `dispatch` says of those that would wait for the controller."""

from unittest.mock import Mock

import pytest

from orca_controller.plans import advice, scheduler, scheduler_loop
from orca_controller.plans.plan_store import PlanStore
from orca_controller.plans.scheduler import HostFacts
from orca_machine.daemon.service import Changes
from orca_proto.v1.plans_pb2 import PlanSpec, TaskSpec

DIAMOND = {"left": {}, "right": {}, "join": {"needs": ["left", "right"]}}
TWO = (HostFacts("a"), HostFacts("b"))


class Placed:
    def __init__(self, tasks, hosts=TWO):
        spec = PlanSpec(name="p", tasks=[TaskSpec(id=name, **keys) for name, keys in tasks.items()])
        self.store = PlanStore(Mock(), Mock(), Changes(), Mock())
        self.plan = self.store.draft(spec)
        self.plan.add(spec.tasks)
        self.store.put(self.plan)
        self.plan.settle()
        self.decisions = scheduler.decide([self.plan], hosts)
        self.hosts = {task.spec.id: host for task, (host, _) in self.decisions.hand_over.items()}
        self.advice = "".join(advice.for_closed_laptop(list(self.plan.tasks.values()), self.decisions))

    def taken_back(self, hosts):
        scheduler_loop.apply(self.store, self.decisions)
        for task in self.plan.tasks.values():
            task.record.placed.confirmed = True
        return [task.spec.id for task in scheduler.decide([self.plan], hosts).take_back]


def test_a_small_graph_stays_on_one_host_and_nothing_waits():
    placed = Placed(DIAMOND)
    assert placed.hosts == dict.fromkeys(DIAMOND, "a") and not placed.advice


def test_separate_graphs_and_single_tasks_are_spread():
    other = {"up": {}, "down": {}, "end": {"needs": ["up", "down"]}}
    assert Placed(DIAMOND | other).hosts == dict.fromkeys(DIAMOND, "a") | dict.fromkeys(other, "b")
    assert Placed({"one": {}, "two": {}}).hosts == {"one": "a", "two": "b"}


@pytest.mark.parametrize(
    ("join", "hosts"),
    [
        ({"host": "b"}, TWO),
        ({"labels": {"gpu": "yes"}}, (HostFacts("a"), HostFacts("b", labels={"gpu": "yes"}))),
        ({}, (HostFacts("a", slots=1), HostFacts("b", slots=2))),
        ({}, (HostFacts("a", used=3), HostFacts("b", slots=2))),
    ],
)
def test_a_graph_goes_to_the_host_that_suits_all_of_it(join, hosts):
    placed = Placed(DIAMOND | {"join": DIAMOND["join"] | join}, hosts)
    assert placed.hosts == dict.fromkeys(DIAMOND, "b")


def test_a_host_that_falls_idle_does_not_split_a_graph():
    placed = Placed(DIAMOND, [HostFacts("a", slots=2)])
    assert placed.taken_back([HostFacts("a", slots=2, used=1), HostFacts("b")]) == []
    singles = Placed({"one": {}, "two": {}}, [HostFacts("a", slots=2)])
    assert singles.taken_back([HostFacts("a", slots=2, used=1), HostFacts("b")]) == ["two"]


def test_a_graph_that_is_too_wide_is_split_and_the_advice_names_what_would_wait():
    placed = Placed(
        DIAMOND | {"last": {"needs": ["join"]}}, [HostFacts("a", slots=1), HostFacts("b", slots=1)]
    )
    assert placed.hosts == {"left": "a", "right": "b"}
    assert "2 tasks of p would wait" in placed.advice and "another host: join." in placed.advice
    assert "--slots" in placed.advice and "controller use" in placed.advice


def test_the_advice_names_gates_and_hosts_that_are_missing():
    placed = Placed({"ship": {"gate": "Now?"}, "train": {"labels": {"gpu": "yes"}}, "free": {}})
    assert "At a gate: ship. `orca-fleet tasks approve p`" in placed.advice
    assert "For a host: train, as no host fits: a lacks the label gpu=yes" in placed.advice
    assert "free" not in placed.advice
