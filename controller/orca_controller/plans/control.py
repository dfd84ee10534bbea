"""The requests about plans, each at most once."""

import asyncio
import contextlib
import copy
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from dataclasses import dataclass

from orca_controller.jobs.control import JobControl
from orca_controller.jobs.grants import Grants
from orca_controller.plans.accepting import Acceptor
from orca_controller.plans.model import Plan, Task
from orca_controller.plans.plan_store import PlanStore
from orca_controller.plans.scheduler_loop import SchedulerLoop
from orca_controller.plans.verbs import VERBS
from orca_controller.replicas.catalog import Catalog
from orca_controller.repos.repositories import Repositories
from orca_controller.store.requests import Placement, Requests
from orca_machine.git import packs, repository_settings
from orca_machine.git.run import NO_HOOKS, some
from orca_proto import task_states
from orca_proto.errors import Code, FleetError
from orca_proto.side_commits import all_commits
from orca_proto.v1 import plans_pb2 as api
from orca_proto.v1.controller_pb2 import RemoveRequest

# For the hosts to take their queues. A large repository on a slow link takes longer, and goes on.
_HAND_OVER_SECONDS = 300.0
# For a host to confirm that it has stopped a task.
_REVOKE_SECONDS = 15.0
_TASKS_PER_MESSAGE = 500
# Changes that come in a burst go to a follower together.
_GATHER_SECONDS = 0.1


def listing(tasks: Iterable[Task], notices: Iterable[str] = ()) -> api.TaskListing:
    return api.TaskListing(tasks=[task.view() for task in tasks], notices=notices)


def _answer(plan: Plan, tasks: list[Task], notices: Iterable[str] = ()) -> api.PlanAnswer:
    views = [api.TaskView(plan=plan.name, id=task.spec.id, state=task.state) for task in tasks]
    return api.PlanAnswer(key=plan.key, tasks=views, notices=notices)


def _answer_for_removed(name: str, answer: api.PlanAnswer) -> api.TaskListing:
    if not answer.tasks:
        raise FleetError(Code.NOT_FOUND, f"this request made {name}, which has since been removed")
    return api.TaskListing(tasks=answer.tasks, notices=[f"{name} has been removed since this was done"])


@dataclass
class PlanControl:
    plan_store: PlanStore
    scheduler: SchedulerLoop
    acceptor: Acceptor
    catalog: Catalog
    requests: Requests
    repositories: Repositories
    control: JobControl
    grants: Grants

    async def dispatch(self, request: api.DispatchRequest) -> api.TaskListing:
        if request.dry_run:
            return self.acceptor.preview(*await self.acceptor.checked(request))
        ids = {task.id for task in request.plan.tasks}
        given = copy.deepcopy(request)  # the acceptor fills in defaults

        async def work(_: str) -> api.PlanAnswer:
            added = await self.acceptor.store(given, *await self.acceptor.checked(given))
            return _answer(added[0].plan, added)

        answer = await self._once(request, lambda: "", work)
        if not (plan := self._still_there(request.plan.name, answer.key)):
            return _answer_for_removed(request.plan.name, answer)
        tasks = [task for task_id, task in plan.tasks.items() if task_id in ids]
        await self._wait_for_hand_over(tasks)
        return listing(tasks)

    async def follow(self, request: api.TasksRequest) -> AsyncGenerator[api.TaskListing, None]:
        plan_store, owner = self.plan_store, request.owner
        if request.dial:
            await self.scheduler.dial_busy_hosts()
        await self.scheduler.catch_up()
        plans = [plan_store.plan(request.plan, owner)] if request.plan else plan_store.visible(owner)
        with plan_store.following() as changed:
            if request.task:
                changed[plan_store.task(request.task, request.owner)] = None
            else:
                changed.update({task: None for plan in plans for task in plan.tasks.values()})
            while True:
                ended = not request.follow or self._is_over(plans[0])
                tasks = [task for task in changed if task.plan in plans]
                changed.clear()
                for start in range(0, len(tasks), _TASKS_PER_MESSAGE):
                    yield listing(tasks[start : start + _TASKS_PER_MESSAGE])
                if ended:
                    return
                await asyncio.sleep(_GATHER_SECONDS if len(tasks) > 1 else 0)
                await plan_store.changes.until(lambda: changed or plans[0].name not in plan_store.plans)

    async def change(self, request: api.TaskChange) -> api.TaskListing:
        is_removal = request.verb == api.TaskChange.REMOVE

        async def work(key: str) -> api.PlanAnswer:
            if is_removal and not self._still_there(request.task, key):  # a crash came before the answer
                return api.PlanAnswer()
            tasks = self._named(request)
            plan = tasks[0].plan
            if key not in ("", plan.key):
                raise FleetError(Code.NOT_FOUND, "the plan that this request was for has been removed")
            notices = await (self._remove(plan, request) if is_removal else self._apply(tasks, request))
            return _answer(plan, tasks, notices)

        answer = await self._once(request, lambda: self._named(request)[0].plan.key, work)
        if is_removal:
            return api.TaskListing(tasks=answer.tasks, notices=answer.notices)
        if not answer.tasks:  # as version 0.1 stored it
            tasks = self._named(request)
        elif plan := self._still_there(answer.tasks[0].plan, answer.key):
            tasks = [plan.tasks[each.id] for each in answer.tasks]
        else:
            return _answer_for_removed(answer.tasks[0].plan, answer)
        await self._wait_for_hand_over(tasks)

        def stopping() -> set[str]:
            return {old.host for task in tasks for old in task.unconfirmed_stops}

        await self.plan_store.changes.until(
            lambda: not any(map(self._is_connected, stopping())), _REVOKE_SECONDS
        )
        pending = [f"{host} has not confirmed the stop; it is sent when that answers" for host in stopping()]
        return listing(tasks, [*answer.notices, *pending])

    async def note_tip(self, tip: api.BranchTip) -> None:
        plan = self.plan_store.plan(tip.plan)
        bare = self.repositories.bare(plan.spec.code.project).using(NO_HOOKS)
        await bare("update-ref", f"{plan.refs}/tip", packs.commit_id(tip.commit))
        plan.tip = tip.commit
        self.plan_store.put(plan)
        await self.scheduler.measure_staleness(plan)
        self.scheduler.round()

    def _named(self, request: api.TaskChange) -> list[Task]:
        if request.task in self.plan_store.plans or request.verb == api.TaskChange.REMOVE:
            return list(self.plan_store.plan(request.task, request.owner).tasks.values())
        return [self.plan_store.task(request.task, request.owner)]

    def _still_there(self, name: str, key: str) -> Plan | None:
        plan = self.plan_store.plans.get(name)
        return plan if plan and key in ("", plan.key) else None

    async def _apply(self, tasks: list[Task], request: api.TaskChange) -> list[str]:
        plan = tasks[0].plan
        if request.base.commit:
            if request.base.project.id != plan.spec.code.project.id:
                raise FleetError(
                    Code.BAD_INPUT, f"{plan.name} is about another repository", "Run it from there."
                )
            await self.acceptor.keep_base(plan, request.base.commit)
        if request.owner and request.verb == api.TaskChange.RETRY:
            await self._pay_for_retries(tasks, request)
        notices, failures = [], []
        for task in tasks:
            try:
                notices.append(VERBS[request.verb](task, request))
            except FleetError as error:
                failures.append(error)
        if not notices:
            raise failures[0]
        await self.scheduler.measure_staleness(plan)
        await self.plan_store.commit()
        return list(filter(None, notices))

    async def _pay_for_retries(self, tasks: list[Task], request: api.TaskChange) -> None:
        """Each task that would run again costs the calling job one. Its endpoint has charged the first."""
        paid = 1
        # More tasks may stop while a payment is being stored.
        while (due := sum(task.state in task_states.STOPPED for task in tasks if task.dispatches)) > paid:
            await self.grants.spend(request.owner, request.request_id, due)
            paid = due

    async def _once(
        self,
        request: api.DispatchRequest | api.TaskChange,
        find_key: Callable[[], str],
        work: Callable[[str], Awaitable[api.PlanAnswer]],
    ) -> api.PlanAnswer:
        """`work` gets the key of the plan that the first call found, whatever has its name by a repeat."""

        async def place() -> Placement:
            return [("", find_key())]

        # What the user's repository holds at the moment does not make it another request.
        payload = copy.deepcopy(request)
        if isinstance(payload, api.DispatchRequest):
            repository_settings.leave_out(payload.plan.code)
        else:
            repository_settings.leave_out(payload.base)
            del payload.stored[:]
        return await self.requests.once(
            request.request_id,
            payload,
            api.PlanAnswer,
            lambda placed: work(placed[0][1] if placed else ""),
            place,
        )

    def _is_connected(self, host: str) -> bool:
        return bool((found := self.catalog.hosts.find(host)) and found.session)

    def _is_over(self, plan: Plan) -> bool:
        if plan.name not in self.plan_store.plans:
            return True
        if plan.can_go_on:
            return False
        self.scheduler.round()  # a task may have become ready since the last
        return not plan.can_go_on

    async def _wait_for_hand_over(self, tasks: list[Task]) -> None:
        self.scheduler.round()
        pending = [task for task in tasks if task.host]

        def is_awaited(task: Task) -> bool:
            return self._is_connected(task.host) and not task.record.placed.confirmed

        def is_confirmed() -> bool:
            while pending and not is_awaited(pending[-1]):
                pending.pop()
            return not pending

        await self.plan_store.changes.until(is_confirmed, _HAND_OVER_SECONDS)
        await self.plan_store.commit()

    async def _remove(self, plan: Plan, request: api.TaskChange) -> list[str]:
        if active := [task for task in plan.tasks.values() if task.host or task.state in task_states.WAITING]:
            raise FleetError(
                Code.JOB_RUNNING,
                f"{active[0].name} has not ended",
                f"`orca-fleet tasks cancel {plan.name}` cancels all.",
            )
        if not request.force and (unsaved := _unsaved(plan, set(request.stored))):
            raise FleetError(
                Code.UNSAVED_WORK,
                f"only the controller has the results of {some(unsaved)}",
                f"`orca-fleet pull {plan.name}` in its repository brings them home; --force discards them.",
            )
        notices: list[str] = []
        jobs = [
            entry.record.id
            for entry in self.catalog.replicas
            if entry.record.task.startswith(f"{plan.name}.")
        ]
        if jobs:
            removed = await self.control.remove(
                RemoveRequest(request_id=self.requests.derive(request.request_id), jobs=jobs)
            )
            notices += filter(None, [*removed.notices, removed.error.message])
        self.plan_store.remove(plan)
        await self.plan_store.commit()
        for project in (plan.spec.code.project, *(each.project for each in plan.spec.code.submodules)):
            with contextlib.suppress(FleetError):
                bare = self.repositories.bare(project)
                await bare.set_refs(dict.fromkeys(await bare.refs(plan.refs)))
        self.repositories.tidy_soon()
        return notices


def _unsaved(plan: Plan, stored: set[str]) -> list[str]:
    """The attempts that made a commit which the user lacks."""
    stored |= {"", *(task.base for task in plan.tasks.values())}
    return [
        dispatch.job
        for task in plan.tasks.values()
        for dispatch in task.dispatches
        if not stored.issuperset([dispatch.commit, *all_commits(dispatch.result)])
    ]
