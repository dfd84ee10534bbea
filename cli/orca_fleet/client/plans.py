"""The client's calls about plans, their tasks and the inbox."""

import asyncio
import contextlib
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_args

from orca_fleet.client import convert, job_spec
from orca_fleet.client.models.plans import MESSAGE_TYPES, Dispatch, Message, Task, TaskState
from orca_fleet.client.results import ResultCalls
from orca_fleet.client.sources import Repository, Source
from orca_proto import request_ids, rpc, task_states
from orca_proto.errors import Code, FleetError, unknown
from orca_proto.prompts import check_prompt
from orca_proto.side_commits import all_commits
from orca_proto.v1 import plans_pb2 as api
from orca_proto.v1.plans_pb2_grpc import PlansStub
from orca_proto.v1.workspace_pb2 import NewWorktree

if TYPE_CHECKING:
    from orca_proto.v1.plans_pb2_grpc import PlansAsyncStub

_Answer = TypeVar("_Answer")


def _dispatch(wire: Any) -> Dispatch:
    return Dispatch(
        number=wire.number,
        host=wire.host,
        job=wire.job,
        outcome=wire.outcome,
        reason=wire.reason or None,
        commit=wire.commit or None,
        started_at=convert.time(wire.started_at),
        ended_at=convert.time(wire.ended_at),
    )


def task_from(wire: api.TaskView) -> Task:
    return Task(
        id=wire.id,
        plan=wire.plan,
        state=convert.word(api.TaskState.Name(wire.state)),
        reason=wire.reason or None,
        host=wire.host or None,
        job=wire.dispatches[-1].job if wire.dispatches else None,
        attempts=len(wire.dispatches),
        branch=f"orca/{wire.plan}.{wire.id}" if wire.has_worktree or wire.commit else None,
        needs=list(wire.needs),
        agent=wire.agent or None,
        gate=wire.gate or None,
        summary=wire.summary or None,
        commit=wire.commit or None,
        needs_controller=wire.needs_controller,
        dispatches=list(map(_dispatch, wire.dispatches)),
        remarks=[
            remark for each in wire.dispatches if each.outcome == "completed" for remark in each.remarks
        ],
    )


def message_from(wire: api.InboxMessage) -> Message:
    return Message(
        id=wire.id,
        at=convert.time(wire.at),
        type=wire.type,
        plan=wire.plan,
        task=wire.task,
        host=wire.host or None,
        text=wire.text,
    )


class PlanCalls(ResultCalls):
    async def dispatch(
        self,
        plan: str | os.PathLike[str],
        *,
        dry_run: bool = False,
        repo: Repository = None,
        request_id: str | None = None,
    ) -> list[Task]:
        """Takes a plan file, and returns once the hosts hold their queues. `dry_run` stores nothing."""
        from orca_fleet.client import plan_file

        read = plan_file.read(path := Path(plan))
        request = api.DispatchRequest(request_id=request_id or request_ids.generate(), dry_run=dry_run)
        request.plan.CopyFrom(api.PlanSpec(name=read.name, max_parallel=read.max_parallel, tasks=read.tasks))
        try:
            return await self._submit(request, read.base, repo)
        except FleetError as error:
            raise (
                plan_file.in_file(path, error) if error.code in (Code.BAD_INPUT, Code.NOT_FOUND) else error
            ) from None

    async def add_task(
        self, /, plan: str, id: str, *, repo: Repository = None, request_id: str | None = None, **keys: object
    ) -> Task:
        """Takes the keys of a task in a plan file. If there is no such plan yet, this makes one."""
        from orca_fleet.client import plan_file

        request = api.DispatchRequest(request_id=request_id or request_ids.generate(), add=True)
        request.plan.name = plan
        request.plan.tasks.extend(plan_file.Reader(job_spec.caller_folder()).tasks([{**keys, "id": id}], {}))
        return (await self._submit(request, "", repo))[0]

    async def tasks(self, *, plan: str | None = None, state: TaskState | None = None) -> list[Task]:
        """Each after its needs."""
        if state is not None and state not in get_args(TaskState):
            raise unknown("state", state, get_args(TaskState), f"They are {', '.join(get_args(TaskState))}.")
        return [
            task
            for task in await self._list(api.TasksRequest(plan=plan or ""))
            if state in (None, task.state)
        ]

    async def task(self, task: str) -> Task:
        """By PLAN.ID, or by an ID that is unique."""
        return (await self._list(api.TasksRequest(task=task or " ")))[0]

    async def follow_plan(self, plan: str) -> AsyncGenerator[list[Task], None]:
        """All its tasks, and then those that change, until none can go on. One that waits at a gate can."""
        request = api.TasksRequest(plan=plan or " ", follow=True)
        while True:
            with contextlib.suppress(rpc.ConnectionLost):
                async with self.connection.using():
                    call = PlansStub(self.connection.channel).ListTasks(request)
                    try:
                        async for part in call:
                            yield self._tasks(part)
                    finally:
                        call.cancel()
                return
            await asyncio.sleep(0.1)

    async def wait_for_plan(
        self,
        plan: str,
        *,
        timeout: float | None = None,
        progress: Callable[[list[Task]], None] = lambda _: None,
    ) -> list[Task]:
        """Returns its tasks once none can go on. `progress` is given them all, and then those that change."""
        found: dict[str, Task] = {}
        try:
            async with asyncio.timeout(timeout), contextlib.aclosing(self.follow_plan(plan)) as changes:
                async for changed in changes:
                    found |= {task.id: task for task in changed}
                    progress(changed)
        except TimeoutError:
            hint = f"It goes on; `orca-fleet tasks wait {plan}` waits again."
            raise FleetError(
                Code.TIMEOUT, f"waiting for {plan} timed out after {timeout:g} s", hint
            ) from None
        return list(found.values())

    async def approve(self, task: str, *, request_id: str | None = None) -> list[Task]:
        """Opens a gate. Here and below, a plan's name means each of its tasks that the verb suits."""
        return await self._change(api.TaskChange(verb=api.TaskChange.APPROVE, task=task), request_id)

    async def reject(self, task: str, *, request_id: str | None = None) -> list[Task]:
        """Cancels a task at its gate."""
        return await self._change(api.TaskChange(verb=api.TaskChange.REJECT, task=task), request_id)

    async def cancel(self, task: str, *, request_id: str | None = None) -> list[Task]:
        """Stops its job, if it has one. Its worktree stays, and its dependants are blocked."""
        return await self._change(api.TaskChange(verb=api.TaskChange.CANCEL, task=task), request_id)

    async def abandon(self, task: str, *, request_id: str | None = None) -> list[Task]:
        """Lets a task start elsewhere, though its host may still be running it."""
        return await self._change(api.TaskChange(verb=api.TaskChange.ABANDON, task=task), request_id)

    async def retry(
        self,
        task: str,
        *,
        base: str | None = None,
        allow_stale_base: bool = False,
        repo: Repository = None,
        request_id: str | None = None,
    ) -> list[Task]:
        """Gives a task that has stopped all its attempts again, or one that waits another base."""
        change = api.TaskChange(verb=api.TaskChange.RETRY, task=task, allow_stale_base=allow_stale_base)
        if base is None:
            return await self._change(change, request_id)
        source = await self._local_source(repo, base)
        change.base.MergeFrom(source.worktree or NewWorktree())
        return await self._supplied(lambda: self._change(change, request_id), source.checkout, [change.base])

    async def remove_plan(self, plan: str, *, force: bool = False, request_id: str | None = None) -> None:
        """Forgets a plan that has ended, with its jobs. Only `force` drops results that are not here."""
        change = api.TaskChange(verb=api.TaskChange.REMOVE, task=plan, force=force)
        with contextlib.suppress(FleetError):  # it has no result, or the removal says what is wrong
            if not force:
                change.stored.extend(await self._stored_results(plan))
        await self._change(change, request_id)

    async def _stored_results(self, plan: str) -> set[str]:
        async def commits(stub: "PlansAsyncStub") -> list[str]:
            return [
                commit
                async for part in stub.ListTasks(api.TasksRequest(plan=plan or " "))
                for task in part.tasks
                for dispatch in task.dispatches
                for commit in (dispatch.commit, *all_commits(dispatch.result))
                if commit
            ]

        results = await self._plans(commits)
        project = (await self._locate_one(plan, None)).worktree.project
        return await self._held_at_home([project.id], results)

    async def inbox(
        self, *, types: Collection[str] = (), wait: bool = False, timeout: float | None = None
    ) -> list[Message]:
        """The messages that have not been acknowledged. `wait` lasts until there is one."""
        for strange in set(types) - set(MESSAGE_TYPES):
            raise unknown("message type", strange, MESSAGE_TYPES, f"They are {', '.join(MESSAGE_TYPES)}.")
        request = api.InboxRequest(types=types, wait=wait)
        try:
            async with asyncio.timeout(timeout):
                listing = await self._plans(lambda stub: stub.ReadInbox(request))
        except TimeoutError:
            raise FleetError(Code.TIMEOUT, f"no message came within {timeout:g} s") from None
        for notice in listing.notices:
            self._notice(notice)
        return list(map(message_from, listing.messages))

    async def acknowledge(self, *messages: int) -> None:
        if messages:
            await self._plans(lambda stub: stub.ReadInbox(api.InboxRequest(acknowledge=messages)))

    async def reply(self, message: int, text: str, *, request_id: str | None = None) -> Message:
        """Answers a worker, and acknowledges its message."""
        if len(check_prompt(text, "reply").encode()) > task_states.SUMMARY_LIMIT:
            raise FleetError(Code.BAD_INPUT, f"a reply has at most {task_states.SUMMARY_LIMIT} bytes")
        request = api.InboxReply(request_id=request_id or request_ids.generate(), text=text)
        request.message = message if 0 < message < 1 << 63 else 0
        return message_from((await self._plans(lambda stub: stub.Reply(request))).messages[0])

    async def _local_source(self, repo: Repository, base: str) -> Source:
        source = await self._source(repo and Path(repo), base or None, None, dirty=False, new_worktree=True)
        if source.checkout and source.head_only and await source.checkout.is_dirty():
            self._notice("uncommitted changes stay here: tasks start from HEAD")
        return source

    async def _submit(self, request: api.DispatchRequest, base: str, repo: Repository) -> list[Task]:
        plan, source = request.plan, await self._local_source(repo, base)
        plan.caller_folder = bytes(job_spec.caller_folder())
        plan.env.extend(job_spec.command([], source.env, tty=False, size=None).env)
        if any(task.intent.agent.agent for task in plan.tasks):
            plan.rows.CopyFrom(self._own_rows())
        if source.worktree:
            plan.code.CopyFrom(source.worktree)
        commits = await _resolve_bases(plan.tasks, source)
        for task in (each for each in plan.tasks if not (each.host or each.labels or each.job)):
            task.host = source.host(None)

        async def submit() -> list[Task]:
            return self._tasks(await self._plans(lambda stub: stub.Dispatch(request)))

        return await self._supplied(submit, source.checkout, [plan.code, *commits])

    async def _change(self, change: api.TaskChange, request_id: str | None) -> list[Task]:
        change.request_id = request_id or request_ids.generate()
        return self._tasks(await self._plans(lambda stub: stub.ChangeTask(change)))

    async def _list(self, request: api.TasksRequest) -> list[Task]:
        async def collect(stub: "PlansAsyncStub") -> list[Task]:
            return [task async for part in stub.ListTasks(request) for task in self._tasks(part)]

        return await self._plans(collect)

    async def _plans(self, call: Callable[["PlansAsyncStub"], Awaitable[_Answer]]) -> _Answer:
        return await self.connection.ask(lambda channel: call(PlansStub(channel)))

    def _tasks(self, listing: api.TaskListing) -> list[Task]:
        for notice in listing.notices:
            self._notice(notice)
        return list(map(task_from, listing.tasks))


async def _resolve_bases(tasks: Sequence[api.TaskSpec], source: Source) -> list[NewWorktree]:
    """Puts commits in the place of revisions."""
    commits: dict[str, NewWorktree] = {}
    for task in (each for each in tasks if each.base):
        try:
            if not source.checkout:
                raise FleetError(Code.BAD_INPUT, "it has a base, and the plan is not in a git repository")
            if task.base not in commits:
                commit, _ = await source.checkout.resolve(task.base)
                commits[task.base] = NewWorktree(
                    project=source.checkout.project,
                    commit=commit,
                    submodules=await source.checkout.submodules(commit),
                )
        except FleetError as error:
            raise FleetError(Code.BAD_INPUT, f"task {task.id}: {error.message}", error.hint) from None
        task.base = commits[task.base].commit
    return list(commits.values())
