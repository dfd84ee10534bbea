"""The requests about plans, each at most once."""

import asyncio
import contextlib
import copy
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable

from orca_controller.parts import Parts
from orca_controller.plans.accepting import Acceptor
from orca_controller.plans.model import Plan, Task
from orca_controller.plans.plan_store import Book
from orca_controller.plans.scheduler_loop import Scheduler
from orca_controller.plans.verbs import VERBS
from orca_controller.store.requests import Placement
from orca_machine.git import packs, repository_settings
from orca_machine.git.run import NO_HOOKS, some
from orca_proto import task_states
from orca_proto.errors import Code, FleetError
from orca_proto.side_commits import all_commits
from orca_proto.v1 import plans_pb2 as api
from orca_proto.v1.controller_pb2 import Listing, RemoveRequest
from orca_proto.v1.plans_pb2_grpc import RelayQueueStub

# For the hosts to take their queues. A large repository on a slow link takes longer, and goes on.
_HAND_OVER_SECONDS = 300.0
# For a host to confirm that it has stopped a task.
_REVOKE_SECONDS = 15.0
_TASKS_A_MESSAGE = 500
# Changes that come thick go to a follower together.
_GATHER_SECONDS = 0.1


def listing(tasks: Iterable[Task], notices: Iterable[str] = ()) -> api.TaskListing:
    return api.TaskListing(tasks=[task.view() for task in tasks], notices=notices)


def _answer(plan: Plan, tasks: list[Task], notices: Iterable[str] = ()) -> Listing:
    views = [api.TaskView(plan=plan.name, id=task.spec.id, state=task.state) for task in tasks]
    return Listing(notices=notices, other=api.PlanAnswer(key=plan.key, tasks=views).SerializeToString())


def _of_removed(name: str, answer: api.PlanAnswer) -> api.TaskListing:
    if not answer.tasks:
        raise FleetError(Code.NOT_FOUND, f"this request made {name}, which has since been removed")
    return api.TaskListing(tasks=answer.tasks, notices=[f"{name} has been removed since this was done"])


class PlanControl:
    def __init__(self, parts: Parts, book: Book, scheduler: Scheduler) -> None:
        self._parts = parts
        self._book = book
        self._scheduler = scheduler
        self._acceptor = Acceptor(parts, book, scheduler)

    async def dispatch(self, request: api.DispatchRequest) -> api.TaskListing:
        if request.dry_run:
            return self._acceptor.preview(*await self._acceptor.checked(request))
        ids, given = {task.id for task in request.plan.tasks}, api.DispatchRequest()
        given.CopyFrom(request)

        async def work(_: str) -> Listing:
            added = await self._acceptor.store(given, *await self._acceptor.checked(given))
            return _answer(added[0].plan, added)

        answer, _ = await self._once(request, lambda: "", work)
        if not (plan := self._still_there(request.plan.name, answer.key)):
            return _of_removed(request.plan.name, answer)
        tasks = [task for task_id, task in plan.tasks.items() if task_id in ids]
        await self._handed_over(tasks)
        return listing(tasks)

    async def follow(self, request: api.TasksRequest) -> AsyncGenerator[api.TaskListing, None]:
        book = self._book
        await self._parts.hosts.wake()
        await self._mail_read()
        plans = [book.plan(request.plan, request.owner)] if request.plan else book.visible(request.owner)
        every = (task for plan in plans for task in plan.tasks.values())
        changed = dict.fromkeys([book.task(request.task, request.owner)] if request.task else every)
        book.followers.append(changed)
        try:
            while True:
                ended = not request.follow or self._is_over(plans[0])
                tasks = [task for task in changed if task.plan in plans]
                changed.clear()
                for start in range(0, len(tasks), _TASKS_A_MESSAGE):
                    yield listing(tasks[start : start + _TASKS_A_MESSAGE])
                if ended:
                    return
                await asyncio.sleep(_GATHER_SECONDS * (len(tasks) > 1))
                await book.changes.until(lambda: changed or plans[0].name not in book.plans)
        finally:
            book.followers[:] = [each for each in book.followers if each is not changed]

    async def change(self, request: api.TaskChange) -> api.TaskListing:
        book, is_removal = self._book, request.verb == api.TaskChange.REMOVE

        async def work(key: str) -> Listing:
            if is_removal and not self._still_there(request.task, key):  # a crash came before the answer
                return Listing()
            tasks = self._named(request)
            plan = tasks[0].plan
            if key not in ("", plan.key):
                raise FleetError(Code.NOT_FOUND, "the plan that this request was for has been removed")
            notices = await (self._remove(plan, request) if is_removal else self._apply(tasks, request))
            return _answer(plan, tasks, notices)

        answer, notices = await self._once(request, lambda: self._named(request)[0].plan.key, work)
        if is_removal:
            return api.TaskListing(tasks=answer.tasks, notices=notices)
        if not answer.tasks:  # as version 0.1 stored it
            tasks = self._named(request)
        elif plan := self._still_there(answer.tasks[0].plan, answer.key):
            tasks = [plan.tasks[each.id] for each in answer.tasks]
        else:
            return _of_removed(answer.tasks[0].plan, answer)
        await self._handed_over(tasks)
        await book.changes.until(lambda: not any(map(self._is_stopping, tasks)), _REVOKE_SECONDS)
        stopping = {
            old.host
            for task in tasks
            for old in task.record.given_up
            if old.revocation == api.REVOCATION_STOP
        }
        return listing(
            tasks,
            notices
            + [f"{host} has not confirmed the stop; it is sent when that answers" for host in stopping],
        )

    async def note_tip(self, tip: api.BranchTip) -> None:
        plan = self._book.plan(tip.plan)
        bare = packs.repository(self._parts.repositories, plan.spec.code.project).using(NO_HOOKS)
        await bare("update-ref", f"{plan.refs}/tip", packs.commit_id(tip.commit))
        plan.tip = tip.commit
        self._book.put(plan)
        await self._scheduler.measure(plan)
        self._scheduler.round()

    async def inbox(self, request: api.InboxRequest) -> api.InboxListing:
        book = self._book

        def unread() -> list[api.InboxMessage]:
            plans = {plan.name for plan in book.visible(request.owner)}
            messages = (each for each in book.inbox.values() if not each.acknowledged and each.plan in plans)
            return [each for each in messages if not request.types or each.type in request.types]

        if request.acknowledge:
            for message in (each for each in unread() if each.id in request.acknowledge):
                book.mark_read(message)
            await book.commit()
            return api.InboxListing()
        await self._parts.hosts.wake()
        await self._mail_read()
        await book.changes.until(lambda: not request.wait or unread())
        plans = {plan.name for plan in book.visible(request.owner)}
        notices = [
            f"{each.plan}.{each.task} still waits for `orca-fleet reply {each.id}`: {each.text}"
            for each in book.inbox.values()
            if each.unanswered and each.plan in plans
        ]
        return api.InboxListing(messages=unread()[:_TASKS_A_MESSAGE], notices=notices[:_TASKS_A_MESSAGE])

    async def reply(self, request: api.InboxReply) -> api.InboxListing:
        book = self._book

        async def work(_: str) -> Listing:
            message = self._replied_to(request)
            session = await self._parts.hosts.get(message.host).reach()
            reply = api.WorkerReply(
                controller=self._parts.store.controller_id,
                assignment=message.assignment,
                key=message.key,
                text=request.text,
            )
            with session.calling():
                await RelayQueueStub(session.channel).PassReply(reply, metadata=session.metadata)
            book.acknowledge(message)
            await book.commit()
            answer = api.PlanAnswer(message=message)
            answer.message.ClearField("text")
            return Listing(other=answer.SerializeToString())

        answer, _ = await self._once(request, lambda: book.plan(self._replied_to(request).plan).key, work)
        now = book.inbox.get(request.message)
        is_same = now and (not answer.HasField("message") or now.at == answer.message.at)
        return api.InboxListing(messages=[now if now and is_same else answer.message])

    def _replied_to(self, request: api.InboxReply) -> api.InboxMessage:
        message = self._book.inbox.get(request.message)
        if message is None or message.plan not in {plan.name for plan in self._book.visible(request.owner)}:
            raise FleetError(
                Code.NOT_FOUND, f"there is no message {request.message}", "`orca-fleet inbox` lists them."
            )
        if not message.assignment or message.type == "waiting":
            verb = {"gate": "tasks approve", "waiting": "answer"}.get(message.type, "tasks retry")
            raise FleetError(
                Code.BAD_INPUT,
                f"no worker waits for a reply to message {message.id}",
                f"Use `orca-fleet {verb}`.",
            )
        return message

    def _named(self, request: api.TaskChange) -> list[Task]:
        book = self._book
        if request.task in book.plans or request.verb == api.TaskChange.REMOVE:
            return list(book.plan(request.task, request.owner).tasks.values())
        return [book.task(request.task, request.owner)]

    def _still_there(self, name: str, key: str) -> Plan | None:
        plan = self._book.plans.get(name)
        return plan if plan and key in ("", plan.key) else None

    async def _apply(self, tasks: list[Task], request: api.TaskChange) -> list[str]:
        plan = tasks[0].plan
        if request.base.commit:
            if request.base.project.id != plan.spec.code.project.id:
                raise FleetError(
                    Code.BAD_INPUT, f"{plan.name} is about another repository", "Run it from there."
                )
            await self._acceptor.keep_base(plan, request.base.commit)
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
        await self._scheduler.measure(plan)
        await self._book.commit()
        return list(filter(None, notices))

    async def _pay_for_retries(self, tasks: list[Task], request: api.TaskChange) -> None:
        """The gate has taken one from the caller's budget, and each task that would run again costs one."""
        paid = 1
        while (due := sum(task.state in task_states.STOPPED for task in tasks if task.dispatches)) > paid:
            await self._parts.grants.spend(request.owner, request.request_id, due)
            paid = due

    async def _once(
        self,
        request: api.DispatchRequest | api.TaskChange | api.InboxReply,
        find_key: Callable[[], str],
        work: Callable[[str], Awaitable[Listing]],
    ) -> tuple[api.PlanAnswer, list[str]]:
        """Only the first call looks for the plan's key. Returns the answer, and its notices."""

        async def place() -> Placement:
            return [("", find_key())]

        # What the user's repository holds at the moment does not make it another request.
        payload = copy.deepcopy(request)
        if isinstance(payload, api.DispatchRequest):
            repository_settings.leave_out(payload.plan.code)
        elif isinstance(payload, api.TaskChange):
            repository_settings.leave_out(payload.base)
            del payload.stored[:]
        answer = await self._parts.requests.once(
            request.request_id, payload, place, lambda placed: work(placed[0][1] if placed else "")
        )
        return api.PlanAnswer.FromString(answer.other), list(answer.notices)

    def _is_connected(self, host: str) -> bool:
        return bool((found := self._parts.hosts.find(host)) and found.session)

    def _is_stopping(self, task: Task) -> bool:
        return any(
            old.revocation == api.REVOCATION_STOP and self._is_connected(old.host)
            for old in task.record.given_up
        )

    def _is_over(self, plan: Plan) -> bool:
        if plan.name not in self._book.plans:
            return True
        if plan.can_go_on:
            return False
        self._scheduler.round()  # a task may have become ready since the last
        return not plan.can_go_on

    async def _mail_read(self) -> None:
        """A controller that has just started would otherwise answer from before its absence."""
        self._scheduler.round()
        await self._scheduler.caught_up()
        self._scheduler.round()

    async def _handed_over(self, tasks: list[Task]) -> None:
        self._scheduler.round()
        pending = [task for task in tasks if task.host]

        def is_confirmed() -> bool:
            while pending and (
                not pending[-1].host
                or pending[-1].record.placed.confirmed
                or not self._is_connected(pending[-1].host)
            ):
                pending.pop()
            return not pending

        await self._book.changes.until(is_confirmed, _HAND_OVER_SECONDS)
        await self._book.commit()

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
        if jobs := [
            entry.record.id for entry in self._parts.replicas if entry.record.task.startswith(f"{plan.name}.")
        ]:
            removed = await self._parts.control.remove(
                RemoveRequest(request_id=self._parts.requests.derive(request.request_id), jobs=jobs)
            )
            notices += filter(None, [*removed.notices, removed.error.message])
        self._book.remove(plan)
        self._parts.store.erase_removed()
        self._parts.hosts.plans.discard(plan.name)
        await self._book.commit()
        for project in (plan.spec.code.project, *(each.project for each in plan.spec.code.submodules)):
            with contextlib.suppress(FleetError):
                bare = packs.repository(self._parts.repositories, project)
                await bare.set_refs(dict.fromkeys(await bare.refs(plan.refs)))
        self._parts.result_refs.tidy_soon()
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
