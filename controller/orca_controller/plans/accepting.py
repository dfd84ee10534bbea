"""Taking in a plan, or more tasks for one. Nothing is stored until all of it has been checked."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from orca_controller.hosts.host import REACH_SECONDS
from orca_controller.hosts.hosts import Hosts
from orca_controller.plans import advice, resolvers, scheduler
from orca_controller.plans.model import Plan, Task
from orca_controller.plans.plan_store import PlanStore
from orca_controller.plans.scheduler_loop import SchedulerLoop
from orca_controller.replicas.catalog import Catalog
from orca_controller.repos.repositories import Repositories
from orca_machine.git.run import NO_HOOKS
from orca_proto import follow_ups, task_graph, task_states
from orca_proto.errors import Code, FleetError, unknown
from orca_proto.names import LOCAL
from orca_proto.v1.agents_pb2 import STATE_WAITING, STATE_WORKING
from orca_proto.v1.model_pb2 import Sandbox
from orca_proto.v1.plans_pb2 import DispatchRequest, PlanSpec, TaskListing, TaskSpec
from orca_proto.v1.workspace_pb2 import NewWorktree


@dataclass
class Acceptor:
    plan_store: PlanStore
    scheduler: SchedulerLoop
    hosts: Hosts
    catalog: Catalog
    repositories: Repositories
    is_on_server: bool

    async def checked(self, request: DispatchRequest) -> tuple[Plan, list[TaskSpec]]:
        """The plan, which may be new and empty, and the tasks to add to it."""
        spec, hosts = request.plan, self.hosts
        await hosts.wake(REACH_SECONDS)  # the laptop may close once this is answered
        plan = self._existing(request) or self.plan_store.draft(_without_tasks(spec))
        tasks = task_graph.ordered(spec.name, spec.tasks, plan.tasks)
        known = []
        if any(task.intent.agent.agent or task.resolver.agent.agent for task in tasks):
            known = await self.scheduler.survey(plan, [host for host in hosts if host.session], refresh=True)
        specs = {each.id: each for each in (*plan.spec.tasks, *tasks)}
        inherited = _sandboxes_of_needs(specs.values())
        for task in tasks:
            try:
                if sandbox := inherited.get(task.id):
                    task.intent.sandbox.CopyFrom(sandbox)
                self._check(plan, task, known)
                _fill_in_resolver(task, specs, known)
            except FleetError as error:
                raise task_graph.in_task(task.id, error) from None
        if not request.dry_run:
            for commit in {plan.spec.code.commit, *(task.base for task in tasks)} - {""}:
                await self.keep_base(plan, commit)
        return plan, tasks

    async def keep_base(self, plan: Plan, commit: str) -> None:
        code, is_new = plan.spec.code, plan.name not in self.plan_store.plans
        if commit in plan.behind:
            return
        wanted = NewWorktree(project=code.project, commit=commit)
        if is_new:
            wanted.MergeFrom(NewWorktree(submodules=code.submodules, settings=code.settings))
        await self.repositories.check_present(wanted)
        bare = self.repositories.bare(code.project).using(NO_HOOKS)
        await bare("update-ref", f"{plan.refs}/base-{commit}", commit)
        for each in wanted.submodules:
            inner = self.repositories.bare(each.project)
            await inner.set_refs({f"{plan.refs}/base-{each.commit}": each.commit})

    def preview(self, plan: Plan, specs: list[TaskSpec]) -> TaskListing:
        """Where each task would go now, assuming that every task before it has been handed over."""
        tasks = plan.add(specs)
        plan.settle()
        plans = [*(each for each in self.plan_store.plans.values() if each.is_open), plan]
        decisions = scheduler.decide(plans, self.scheduler.facts(plans))
        listing = TaskListing(tasks=[task.view() for task in tasks])
        for task, view in zip(tasks, listing.tasks, strict=True):
            view.host = decisions.hand_over.get(task, (task.spec.host,))[0]
            view.needs_controller = task not in decisions.hand_over
            view.reason = decisions.waiting[task].text if task in decisions.waiting else ""
        if not self.is_on_server and not plan.spec.owner:
            listing.notices.extend(advice.for_closed_laptop(tasks, decisions))
        return listing

    async def store(self, request: DispatchRequest, plan: Plan, specs: list[TaskSpec]) -> list[Task]:
        if (self._existing(request) or plan) is not plan:
            raise FleetError(Code.NAME_TAKEN, f"{plan.name} was dispatched meanwhile", "Try again.")
        task_graph.ordered(plan.name, specs, plan.tasks)
        plan.spec.tasks.extend(specs)
        added = plan.add(plan.spec.tasks[-len(specs) :])
        if plan.spec.code.base_branch and not plan.tip:
            plan.tip = plan.spec.code.commit
        self.plan_store.put(plan)
        await self.scheduler.measure_staleness(plan)
        await self.plan_store.commit()
        return added

    def _existing(self, request: DispatchRequest) -> Plan | None:
        name = request.plan.name
        if request.add and name in self.plan_store.plans:
            return self.plan_store.plan(name, request.plan.owner)
        self.catalog.check_name_free(task_graph.check_part(name, "plan"))
        return None

    def _check(self, plan: Plan, task: TaskSpec, known: list[str]) -> None:
        agent = task.intent.agent
        if task.job:
            self._bind_to_job(task)
        elif agent.agent and known and agent.agent not in known:
            raise unknown("agent", agent.agent, known, "`orca-fleet agents` lists them.")
        elif not task.intent.WhichOneof("workspace") and not plan.spec.code.commit:
            if agent.agent and {task.host or host.name for host in self.hosts} != {LOCAL}:
                fault = "outside a repository, an agent on another host needs to be told its folder"
                raise FleetError(Code.BAD_INPUT, fault, 'Give it cwd = "DIR".')
            task.intent.folder = b""
            if agent.agent:
                task.host = LOCAL
        if task.host:
            self.hosts.get(task.host)
        default = task_states.AGENT_ATTEMPTS if agent.prompt else task_states.COMMAND_ATTEMPTS
        task.attempts = task.attempts or default
        task.fixes = task.fixes if task.HasField("fixes") else follow_ups.DEFAULT_FIXES
        task.check_seconds = task.check_seconds or follow_ups.DEFAULT_CHECK_SECONDS
        task.warn_seconds = task.warn_seconds or task_states.SILENT_SECONDS

    def _bind_to_job(self, task: TaskSpec) -> None:
        entry = self.catalog.replicas.resolve(task.job)
        record = entry.record
        is_busy = record.task or record.status.state in (STATE_WORKING, STATE_WAITING)
        if entry.exited or not record.agent or is_busy:
            raise FleetError(
                Code.BAD_INPUT, f"{record.name} is not an agent that is idle", "`orca-fleet ps` shows them."
            )
        if task.intent.HasField("sandbox") and not record.HasField("sandbox"):
            fault = f"it is to run in a sandbox, and {record.name} was started without one"
            raise FleetError(Code.BAD_INPUT, fault, "Add sandbox = false, or give it to another job.")
        task.job, task.host, task.intent.agent.agent = record.id, entry.host.name, record.agent


def _sandboxes_of_needs(tasks: Iterable[TaskSpec]) -> dict[str, Sandbox]:
    """A task whose worktree has the work of a sandboxed one would run that, and so gets the same sandbox.

    `tasks` come after their needs.
    """
    upstream: dict[str, Sandbox] = {}
    inherited = {}
    for task in tasks:
        if task.intent.HasField("sandbox"):
            upstream[task.id] = task.intent.sandbox
        elif needs := [need for need in task.needs if need in upstream]:
            upstream[task.id] = upstream[needs[0]]
            if not task.unconfined and not task.intent.HasField("folder"):
                inherited[task.id] = upstream[task.id]
    return inherited


def _fill_in_resolver(task: TaskSpec, specs: Mapping[str, TaskSpec], known: list[str]) -> None:
    if not task.resolve:
        return
    if resolver := resolvers.choose(task, (specs[need] for need in task.needs)):
        task.resolver.CopyFrom(resolver)
    agent = task.resolver.agent.agent
    if agent and known and agent not in known:
        raise unknown("agent", agent, known, "`orca-fleet agents` lists them.")
    if not agent and len(task.needs) > 1:
        hint = 'Add agent = "NAME" to it, or to [defaults].'
        raise FleetError(Code.BAD_INPUT, "it has `resolve`, and no agent to resolve a conflict", hint)
    task.resolve = bool(agent)


def _without_tasks(spec: PlanSpec) -> PlanSpec:
    empty = copy.deepcopy(spec)
    del empty.tasks[:]
    return empty
