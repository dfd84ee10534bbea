"""Verdicts, replicas and leases, under every order of events that Hypothesis can find."""

from collections import deque
from unittest.mock import Mock, patch

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from orca_controller.hosts import liveness
from orca_controller.hosts.feed import FeedReader
from orca_controller.hosts.host import Host, HostConfig
from orca_controller.replicas.job_replicas import JobReplicas
from orca_machine import clock
from orca_proto.errors import Code, FleetError
from orca_proto.v1.controller_pb2 import VERDICT_EXITED, VERDICT_LIVE
from orca_proto.v1.hosts_pb2 import HostSettings
from orca_proto.v1.model_pb2 import PHASE_EXITED, PHASE_RUNNING, JobRecord
from orca_proto.v1.relay_pb2 import FromRelay
from orca_relay.conversations import lease as rules
from orca_relay.link.feed import Feed

STEPS = settings(max_examples=150, stateful_step_count=50)
which = st.integers(0, 3)


class Replication(RuleBasedStateMachine):
    """The relay's feed and the controller's replicas, with a link between them that is slow or gone."""

    def __init__(self):
        super().__init__()
        self.now, self.ended_at, self.called_exited = 0.0, {}, set()
        self.records, self.feed, self.link = {}, Feed(), None
        self.replicas = JobReplicas(Mock(), Mock())
        self.host = Host(HostConfig("big", HostSettings()), Mock(), self.replicas, None)
        self.clock = patch.object(clock, "now", lambda: self.now)
        self.clock.start()
        self.connect()

    def _pick(self, number, phase):
        found = [each for each in self.records.values() if each.phase == phase]
        return found[number % len(found)] if found else None

    @rule()
    def start(self):
        key = f"{len(self.ended_at):016x}"
        self.records[key], self.ended_at[key] = JobRecord(id=key, name=key, phase=PHASE_RUNNING), None
        self.feed.job_changed(self.records[key])

    @rule(number=which)
    def end(self, number):
        if record := self._pick(number, PHASE_RUNNING):
            record.phase, record.exit_code, self.ended_at[record.id] = PHASE_EXITED, number, self.now
            self.feed.job_changed(record)

    @rule(number=which)
    def remove(self, number):
        if record := self._pick(number, PHASE_EXITED):
            self.feed.job_removed(self.records.pop(record.id).id)

    @rule(seconds=st.sampled_from([1, 4, 11, 86400]))
    def wait(self, seconds):
        self.now += seconds

    @rule(relay_restarts=st.booleans())
    def cut(self, relay_restarts):
        if self.link is not None:
            self.feed.unsubscribe(self.link.append)
            self.host._lost(FleetError(Code.UNREACHABLE, "cut"))
        self.link = None
        if relay_restarts:
            self.feed = Feed()
            for record in self.records.values():
                self.feed.job_changed(record)

    @precondition(lambda self: self.link is None)
    @rule()
    def connect(self):
        self.link, self.reader = deque(), FeedReader()
        self.link.extend(self.feed.subscribe(self.link.append))

    @precondition(lambda self: self.link is not None)
    @rule(at_once=st.booleans())
    def probe(self, at_once):
        self.link.append(FromRelay(probe_echo=int(self.now) + 1))
        self.deliver(len(self.link) * at_once)

    @precondition(
        lambda self: self.link and [each.HasField("mutation") for each in self.link][:2] == [True] * 2
    )
    @rule()
    def lose_a_change(self):
        self.link.popleft()

    @precondition(lambda self: self.link)
    @rule(count=st.integers(1, 5))
    def deliver(self, count):
        while self.link and (count := count - 1) >= 0:
            message = self.link.popleft()
            try:
                if message.probe_echo:
                    self.host._probe_echoed(Mock(), message.probe_echo - 1)
                elif message.HasField("mutation"):
                    self.replicas.updated(self.host, self.reader.mutation(message.mutation))
                elif update := self.reader.snapshot(message.snapshot):
                    self.replicas.updated(self.host, update)
            except FleetError:
                self.cut(relay_restarts=False)

    @invariant()
    def verdicts_are_true(self):
        for entry in self.replicas:
            said, ended_at = entry.view().verdict, self.ended_at[entry.record.id]
            assert said != VERDICT_EXITED or ended_at is not None, "exited while it ran"
            assert said != VERDICT_LIVE or ended_at is None or self.now - ended_at <= 10, "live for too long"
            assert said == VERDICT_EXITED or entry.record.id not in self.called_exited, "back from the dead"
            self.called_exited |= {entry.record.id} if said == VERDICT_EXITED else set()

    def teardown(self):
        """Once faults stop, the replica equals the relay."""
        try:
            for _ in range(2):  # the first link may yet have to find its gap
                if self.link is None:
                    self.connect()
                self.probe(at_once=True)
            assert {entry.record.id: entry.record for entry in self.replicas} == self.records
            assert all(entry.view().verdict in (VERDICT_LIVE, VERDICT_EXITED) for entry in self.replicas)
        finally:
            self.clock.stop()


class Leasing(RuleBasedStateMachine):
    """Callers who act on what they saw some steps ago, and moves that break off anywhere."""

    def __init__(self):
        super().__init__()
        self.lease, self.seen, self.count = rules.Lease(id="one"), [0], 0
        # The jobs here that write the conversation or are about to, and the moves whose target may.
        self.writers, self.targets = set(), set()

    def _try(self, change, *arguments, **options):
        before = self.lease
        try:
            self.lease = change(before, *arguments, **options)
        except FleetError:
            return False
        assert self.lease.fence >= before.fence
        self.seen = [self.lease.fence, *self.seen[:3]]
        return True

    def _fence(self, age):
        return self.seen[min(age, len(self.seen) - 1)]

    @rule(age=which)
    def reserve(self, age):
        self.count, fence, now = self.count + 1, self._fence(age), self.lease.fence
        if self._try(rules.reserve, fence, job := f"job{self.count}", "started"):
            assert fence == now, "a stale caller won"
            self.writers.add(job)

    @precondition(lambda self: self.writers)
    @rule(conversation=st.sampled_from(["", "first", "second"]), rival=st.sampled_from(["", "", "other"]))
    def report(self, conversation, rival):
        self._try(rules.started, self.lease.owner, "name", 0)
        self._try(rules.reported, conversation, used=True, at=0)
        self._try(rules.contested, rival)

    @precondition(lambda self: self.writers)
    @rule()
    def die(self):
        self.writers.remove(self.lease.owner.job)
        assert self._try(rules.died, "it exited")

    @precondition(lambda self: self.count)
    @rule(age=which)
    def begin_move(self, age):
        self.count += 1
        handoff = rules.Handoff(f"move{self.count}", rules.PREPARING, "controller", "big", "relay")
        self._try(rules.begin_handoff, self._fence(age), handoff)

    @precondition(lambda self: self.lease.handoff)
    @rule(stage=st.sampled_from([rules.STOPPED, rules.PROVING, rules.RECOVERING, rules.MANUAL]))
    def advance(self, stage):
        if self._try(rules.advance, move := self.lease.handoff.id, stage) and stage == rules.PROVING:
            self.targets.add(move)

    @precondition(lambda self: self.lease.handoff)
    @rule(arrived=st.booleans())
    def settle(self, arrived):
        move = self.lease.handoff.id
        assert not self._try(rules.end_handoff, "another move", moved=False)
        if self._try(rules.end_handoff, move, moved=arrived) and not arrived:
            self.targets.discard(move)

    @invariant()
    def there_is_one_writer_at_most(self):
        assert len(self.writers) + len(self.targets) <= 1, "two writers"
        assert self.lease.has_writer == bool(self.writers)


@pytest.mark.parametrize("machine", [Replication, Leasing])
def test_the_rules_hold(machine):
    run_state_machine_as_test(machine, settings=STEPS)


@pytest.mark.parametrize(
    ("machine", "owner", "name", "flaw", "finding"),
    [
        (Replication, liveness, "FRESH_SECONDS", 1e9, "live for too long"),
        (Leasing, rules, "check_free", rules.check_here, "two writers"),
    ],
)
def test_a_broken_rule_is_caught(monkeypatch, machine, owner, name, flaw, finding):
    monkeypatch.setattr(owner, name, flaw)
    with pytest.raises(AssertionError, match=finding):
        run_state_machine_as_test(machine, settings=settings(STEPS, max_examples=2000, phases=["generate"]))
