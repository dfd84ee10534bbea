"""The scheduler's decisions, as functions of the tasks and the hosts. They do no IO and change no record.

- A task is with at most one host, and leaves it only when that host says so, or the user abandons it.
- It is handed over ahead of time if every need has completed or is with that same host.
- A connected graph stays on one host if all its tasks suit it, and it is no wider than the host's slots.
- `max_parallel` holds with no controller: it is that many serial groups, each with one host, which runs one
  task of a group at a time.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from orca_controller.plans import graphs
from orca_controller.plans.graphs import Graph
from orca_controller.plans.model import Plan, Task
from orca_proto import task_states
from orca_proto.names import LOCAL
from orca_proto.task_states import COMPLETED, DISPATCHED, PENDING, READY

# A task that has been taken back this often stays where it is.
_MOST_TAKEN_BACK = 3


@dataclass(frozen=True)
class HostFacts:
    name: str
    connected: bool = True
    drained: bool = False
    slots: int = 4
    # The slots that are used by jobs outside any plan.
    used: int = 0
    labels: Mapping[str, str] = field(default_factory=dict)
    # By plan. None while it has not been asked.
    agents: Mapping[str, Collection[str] | None] = field(default_factory=dict)
    # The projects that it has been sent.
    projects: Collection[str] = ()


class Why(NamedTuple):
    text: str
    # It will stay so until the user acts.
    stuck: bool = False


@dataclass
class Decisions:
    # With the host and the serial group, each after its needs.
    hand_over: dict[Task, tuple[str, int]] = field(default_factory=dict)
    take_back: list[Task] = field(default_factory=list)
    waiting: dict[Task, Why] = field(default_factory=dict)


def misfit(task: Task, host: HostFacts, *, only_local: bool) -> Why | None:
    spec, allowed = task.spec, task.plan.spec.hosts
    if spec.host not in ("", host.name) or (allowed and host.name not in allowed):
        return Why("", stuck=True)
    if task.record.keeps_work and task.dispatches[-1].host != host.name:
        return Why("", stuck=True)  # only that host has the work
    if host.name == LOCAL and not (spec.host or only_local or allowed):
        return Why("", stuck=True)  # laptops sleep
    if lacking := [f"{key}={value}" for key, value in spec.labels.items() if host.labels.get(key) != value]:
        return Why(f"{host.name} lacks the label {lacking[0]}", stuck=True)
    if host.drained or not host.slots:
        return Why(f"{host.name} {'is drained' if host.drained else 'has no slots'}", stuck=True)
    if not host.connected:
        return Why(f"{host.name} is not connected")
    agent, installed = spec.intent.agent.agent, host.agents.get(task.plan.name)
    if agent and not spec.job:
        if installed is None:
            return Why(f"asking {host.name}")
        if agent not in installed:
            return Why(f"{host.name} does not have {agent}", stuck=True)
    return None


class _Round:
    def __init__(self, plans: Sequence[Plan], hosts: Sequence[HostFacts]) -> None:
        self.decisions = Decisions()
        self._hosts = {host.name: host for host in hosts}
        self._only_local = list(self._hosts) == [LOCAL]
        # What runs on each host or could at once, and what is on its way back to be placed again.
        self._load = Counter({host.name: host.used for host in hosts})
        self._returning = 0
        self._serial_groups: dict[Plan, Counter[tuple[str, int]]] = {plan: Counter() for plan in plans}
        self._queued: list[Task] = []
        self._unplaced: list[Task] = []
        # Each is filled in when it is first needed.
        self._graphs: dict[Plan, dict[Task, Graph]] = {}
        self._homes: dict[Graph, str | None] = {}
        for plan in plans:
            for task in plan.tasks.values():
                self._count(task)

    def _count(self, task: Task) -> None:
        state = task.record.state
        if state == COMPLETED:
            return
        placed = task.record.placed
        if placed.assignment:
            self._serial_groups[task.plan][placed.host, placed.serial_group] += 1
            if state == READY and placed.revocation:
                self._returning += 1
            elif state in (READY, DISPATCHED):
                self._load[placed.host] += 1
            host = self._hosts.get(placed.host)
            if not (host and host.connected):
                silent = (
                    f"{placed.host} does not answer, and may be running it; only `tasks abandon` moves it"
                )
                self.decisions.waiting[task] = Why(silent)
            elif task.why:
                self.decisions.waiting[task] = Why("")
            if state in (PENDING, READY) and not placed.revocation:
                self._queued.append(task)
        elif state in (PENDING, READY):
            self._unplaced.append(task)

    def decide(self) -> Decisions:
        for task in self._unplaced:
            if why := self._stale(task) or self._place(task):
                self.decisions.waiting[task] = why
        idle = {
            name: free for name, host in self._hosts.items() if (free := host.slots - self._load[name]) > 0
        }
        for task in reversed(self._queued):
            host = self._hosts.get(task.host)
            if not host or not host.connected:
                continue
            if self._stale(task) or host.drained or (idle and self._should_rebalance(task, idle)):
                self.decisions.take_back.append(task)
        return self.decisions

    def _stale(self, task: Task) -> Why | None:
        allowed = task.spec.allow_stale_base or task.record.allow_stale_base or not task.has_worktree
        if allowed or task.behind < task_states.STALE_COMMITS:
            return None
        branch = task.plan.spec.code.base_branch
        how = f"`tasks retry {task.name}` takes --base {branch} or --allow-stale-base"
        return Why(f"its base is {task.behind} commits behind {branch}; {how}", stuck=True)

    def _where(self, task: Task) -> str:
        if task in self.decisions.hand_over:
            return self.decisions.hand_over[task][0]
        return "" if task.record.placed.revocation else task.host

    def _place(self, task: Task) -> Why | None:
        if stopping := task.unconfirmed_stops:
            host = stopping[0].host
            return Why(f"{host} has not confirmed that it will not run there; `tasks abandon` stops waiting")
        open_needs = [need for need in task.needs if need.state != COMPLETED]
        with_needs = {self._where(need) for need in open_needs}
        waits = Why(f"it needs {', '.join(need.spec.id for need in open_needs[:5])}")
        if task.gate_shut or len(with_needs) > 1 or "" in with_needs:
            return waits
        misfits = {
            name: misfit(task, host, only_local=self._only_local) for name, host in self._hosts.items()
        }
        fitting = [name for name, why in misfits.items() if why is None]
        if not fitting:
            causes = [why.text for why in misfits.values() if why and why.text]
            cause = "; ".join(causes[:5]) or f"{task.spec.host} has been removed"
            stuck = all(why and why.stuck for why in misfits.values())
            return Why(f"no host fits: {cause}", stuck)
        groups = {
            name: group for name in fitting if (group := self._serial_group(task.plan, name)) is not None
        }
        if not (options := [name for name in groups if not with_needs or name in with_needs]):
            return waits if open_needs else Why(f"max_parallel is {task.plan.spec.max_parallel}")
        host = (self._home(task) if len(options) > 1 else None) or ""
        if host not in options:
            host = min(options, key=lambda name: self._cost(task, self._hosts[name]))
        self.decisions.hand_over[task] = host, groups[host]
        self._serial_groups[task.plan][host, groups[host]] += 1
        if not open_needs:
            self._load[host] += 1
        return None

    def _graph(self, task: Task) -> Graph | None:
        """None for a task that is connected to no other."""
        if not task.needs and not task.dependants:
            return None
        if task.plan not in self._graphs:
            self._graphs[task.plan] = graphs.connected(task.plan)
        graph = self._graphs[task.plan].get(task)
        return graph if graph and len(graph.tasks) > 1 else None

    def _home(self, task: Task) -> str | None:
        """The host that has or gets the task's whole graph, if there is one."""
        if (graph := self._graph(task)) is None:
            return None
        if graph not in self._homes:
            used = {self._where(each) for each in graph.tasks} - {""}
            fitting = [
                host for host in self._hosts.values() if used <= {host.name} and self._fits(graph, host)
            ]
            best = min(fitting, key=lambda host: self._cost(task, host, graph.width), default=None)
            self._homes[graph] = best.name if best else None
        return self._homes[graph]

    def _fits(self, graph: Graph, host: HostFacts) -> bool:
        if graph.width > host.slots:
            return False
        return all(misfit(task, host, only_local=self._only_local) is None for task in graph.tasks)

    def _cost(self, task: Task, host: HostFacts, slots: int = 1) -> tuple[float, ...]:
        """In this order: enough free slots, its needs' work, the least load, and having the code."""
        load = self._load[host.name]
        near = sum(need.dispatches[-1].host == host.name for need in task.needs if need.dispatches)
        return (
            max(0, load + slots - host.slots) / host.slots,
            -near,
            load / host.slots,
            task.plan.spec.code.project.id not in host.projects,
        )

    def _serial_group(self, plan: Plan, host: str) -> int | None:
        if not plan.spec.max_parallel:
            return 0
        taken = self._serial_groups[plan]
        own = {group: count for (name, group), count in taken.items() if name == host}
        if len(taken) < plan.spec.max_parallel and len(own) < self._hosts[host].slots:
            numbers = {group for _, group in taken}
            return next(group for group in range(1, len(numbers) + 2) if group not in numbers)
        return min(own, key=own.__getitem__, default=None)

    def _should_rebalance(self, task: Task, idle: dict[str, int]) -> bool:
        """Whether it waits behind others, while a host that it fits has a slot to spare."""
        if task.state != READY or task.spec.host or task.record.taken_back >= _MOST_TAKEN_BACK:
            return False
        limit, groups = task.plan.spec.max_parallel, self._serial_groups[task.plan]
        crowded = self._load[task.host] > self._hosts[task.host].slots
        if not crowded or not task.record.placed.confirmed or (limit and len(groups) >= limit):
            return False
        graph = self._graph(task) if self._home(task) else None
        if graph and graph.steps[0] > 1:  # its other first tasks would stay behind
            return False
        for name in idle:
            host = self._hosts[name]
            if self._fits(graph, host) if graph else misfit(task, host, only_local=self._only_local) is None:
                idle[name] -= 1
                if not idle[name]:
                    del idle[name]
                if self._returning:
                    self._returning -= 1
                    return False
                self._load[task.host] -= 1
                return True
        return False


def decide(plans: Sequence[Plan], hosts: Sequence[HostFacts]) -> Decisions:
    return _Round(plans, hosts).decide()
