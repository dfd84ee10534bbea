"""The client's calls about plans, their tasks and the inbox."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import get_args

from orca_fleet.client import checkouts, convert, job_spec, receipts, sources
from orca_fleet.client.checkouts import Repository
from orca_fleet.client.jobs import within
from orca_fleet.client.listing import locate_one
from orca_fleet.client.models.plans import MESSAGE_TYPES, Message, Task, TaskState
from orca_fleet.client.part import Part
from orca_fleet.client.sources import Source
from orca_proto import capabilities, request_ids, task_states
from orca_proto.errors import Code, FleetError, unknown
from orca_proto.prompts import check_prompt
from orca_proto.side_commits import all_commits
from orca_proto.v1 import plans_pb2 as api
from orca_proto.v1.workspace_pb2 import NewWorktree

# In a request an empty name means all, so it is replaced with this one, which matches nothing.
_NO_MATCH = " "


def _fill_in_sandbox(task: api.TaskSpec, source: Source) -> None:
    """A job that exists already has its sandbox, or none."""
    by_default = source.sandbox_by_default and not task.unconfined and not task.job
    if task.intent.HasField("sandbox") or (by_default and task.intent.agent.agent):
        task.intent.sandbox.CopyFrom(source.sandbox)
    if by_default and task.resolver.agent.agent:
        task.resolver.sandbox.CopyFrom(source.sandbox)


class PlanCalls(Part):
    async def dispatch(
        self,
        plan: str | os.PathLike[str],
        *,
        dry_run: bool = False,
        repo: Repository = None,
        request_id: str | None = None,
    ) -> list[Task]:
        """Submits a plan file, and returns once the hosts hold their queues. `dry_run` stores nothing."""
        from orca_fleet.client import plan_file

        path = Path(plan)
        read = plan_file.read(path)
        request = api.DispatchRequest(request_id=request_id or request_ids.generate(), dry_run=dry_run)
        request.plan.CopyFrom(api.PlanSpec(name=read.name, max_parallel=read.max_parallel, tasks=read.tasks))
        try:
            return await self._submit(request, read.base, repo)
        except FleetError as error:
            if error.code in (Code.BAD_INPUT, Code.NOT_FOUND):
                raise plan_file.in_file(path, error) from None
            raise

    async def add_task(
        self, /, plan: str, id: str, *, repo: Repository = None, request_id: str | None = None, **keys: object
    ) -> Task:
        """Takes the keys of a task in a plan file. If there is no such plan yet, this makes one."""
        from orca_fleet.client import plan_file

        request = api.DispatchRequest(request_id=request_id or request_ids.generate(), add=True)
        request.plan.name = plan
        request.plan.tasks.extend(plan_file.Reader(checkouts.caller_folder()).tasks([{**keys, "id": id}], {}))
        return (await self._submit(request, "", repo))[0]

    async def tasks(self, *, plan: str | None = None, state: TaskState | None = None) -> list[Task]:
        """Each task is listed after those that it needs."""
        if state is not None and state not in get_args(TaskState):
            raise unknown("state", state, get_args(TaskState), f"They are {', '.join(get_args(TaskState))}.")
        tasks = await self._list(api.TasksRequest(plan=plan or ""))
        return [task for task in tasks if state is None or task.state == state]

    async def task(self, task: str) -> Task:
        """Finds a task by PLAN.ID, or by an ID that is unique."""
        return (await self._list(api.TasksRequest(task=task or _NO_MATCH)))[0]

    async def wait_for_plan(
        self,
        plan: str,
        *,
        timeout: float | None = None,
        progress: Callable[[list[Task]], None] = lambda _: None,
    ) -> list[Task]:
        """Returns the tasks once none can advance. `progress` is given all, and then those that change."""
        found: dict[str, Task] = {}
        request = api.TasksRequest(plan=plan or _NO_MATCH, follow=True)
        hint = f"It goes on; `orca-fleet tasks wait {plan}` waits again."
        async with (
            within(timeout, plan, hint),
            self.connection.follow(self.connection.plans.ListTasks, request) as parts,
        ):
            async for part in parts:
                changed = self._tasks(part)
                found |= {task.id: task for task in changed}
                progress(changed)
        return list(found.values())

    async def approve(self, task: str, *, request_id: str | None = None) -> list[Task]:
        """Opens a gate. Here, as in the other changes of tasks, a plan's name means all that apply."""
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
        keep_work: bool = False,
        resolve: bool = False,
        repo: Repository = None,
        request_id: str | None = None,
    ) -> list[Task]:
        """Restarts a stopped task with all its attempts, or gives a waiting task another `base`.

        With `keep_work`, it starts from what its last attempt left. With `resolve`, an agent resolves the
        conflict that has blocked it.
        """
        change = api.TaskChange(
            verb=api.TaskChange.RETRY,
            task=task,
            allow_stale_base=allow_stale_base,
            keep_work=keep_work,
            resolve=resolve,
        )
        if base is None:
            return await self._change(change, request_id)
        source = await self._local_source(repo, base)
        change.base.MergeFrom(source.worktree or NewWorktree())
        return await sources.call_with_code(
            self.connection, lambda: self._change(change, request_id), source.checkout, [change.base]
        )

    async def remove_plan(self, plan: str, *, force: bool = False, request_id: str | None = None) -> None:
        """Forgets a plan that has ended, with its jobs. Results that you have not pulled need `force`."""
        change = api.TaskChange(verb=api.TaskChange.REMOVE, task=plan, force=force)
        if not force:
            with contextlib.suppress(FleetError):  # it has no result, or the removal says what is wrong
                change.stored.extend(await self._stored_results(plan))
        await self._change(change, request_id)

    async def _stored_results(self, plan: str) -> set[str]:
        request = api.TasksRequest(plan=plan or _NO_MATCH)
        parts = await self.connection.collect(self.connection.plans.ListTasks, request)
        dispatches = [each for part in parts for task in part.tasks for each in task.dispatches]
        commits = [
            commit for each in dispatches for commit in (each.commit, *all_commits(each.result)) if commit
        ]
        project = (await locate_one(self.connection, plan)).worktree.project
        return await receipts.stored_commits(self.connection, [project.id], commits)

    async def inbox(
        self, *, types: Collection[str] = (), wait: bool = False, timeout: float | None = None
    ) -> list[Message]:
        """The messages that have not been acknowledged. `wait` lasts until there is one."""
        if others := set(types) - set(MESSAGE_TYPES):
            raise unknown("message type", min(others), MESSAGE_TYPES, f"They are {', '.join(MESSAGE_TYPES)}.")
        request = api.InboxRequest(types=types, wait=wait)
        try:
            async with asyncio.timeout(timeout):
                listing = await self.connection.plans.ReadInbox(request)
        except TimeoutError:
            raise FleetError(Code.TIMEOUT, f"no message came within {timeout:g} s") from None
        self.connection.notices(listing.notices)
        return list(map(convert.message, listing.messages))

    async def acknowledge(self, *messages: int) -> None:
        if messages:
            await self.connection.plans.ReadInbox(api.InboxRequest(acknowledge=messages))

    async def reply(self, message: int, text: str, *, request_id: str | None = None) -> Message:
        """Answers a worker, and acknowledges its message."""
        if len(check_prompt(text, "reply").encode()) > task_states.SUMMARY_LIMIT:
            raise FleetError(Code.BAD_INPUT, f"a reply has at most {task_states.SUMMARY_LIMIT} bytes")
        request = api.InboxReply(request_id=request_id or request_ids.generate(), text=text)
        request.message = message if 0 < message < 1 << 63 else 0  # no message has the id 0
        return convert.message((await self.connection.plans.Reply(request)).messages[0])

    async def _local_source(self, repo: Repository, base: str) -> Source:
        source = await sources.read(
            self.connection, repo and Path(repo), base or None, None, dirty=False, new_worktree=True
        )
        if await source.leaves_changes_behind():
            self._notice("uncommitted changes stay here: tasks start from HEAD")
        return source

    async def _submit(self, request: api.DispatchRequest, base: str, repo: Repository) -> list[Task]:
        plan, source = request.plan, await self._local_source(repo, base)
        plan.caller_folder = bytes(checkouts.caller_folder())
        plan.env.extend(job_spec.command([], source.env, tty=False).env)
        if any(task.intent.agent.agent for task in plan.tasks):
            plan.rows.CopyFrom(self.connection.agents_file.rows())
        if source.worktree:
            plan.code.CopyFrom(source.worktree)
        commits = await _resolve_bases(plan.tasks, source)
        await self._read_issues(plan, source)
        for task in plan.tasks:
            if not (task.host or task.labels or task.job):
                task.host = source.host(None)
            _fill_in_sandbox(task, source)
        intents = (intent for task in plan.tasks for intent in (task.intent, task.resolver))
        await sources.check_controller(self.connection, capabilities.needed_by(intents))

        if not (request.add or request.dry_run) and any(task.needs or task.gate for task in plan.tasks):
            with contextlib.suppress(FleetError):  # the dispatch itself says what is wrong
                preview = await self.connection.plans.Dispatch(api.DispatchRequest(plan=plan, dry_run=True))
                self.connection.notices(preview.notices)

        async def submit() -> list[Task]:
            return self._tasks(await self.connection.plans.Dispatch(request))

        return await sources.call_with_code(self.connection, submit, source.checkout, [plan.code, *commits])

    async def _read_issues(self, plan: api.PlanSpec, source: Source) -> None:
        """Makes each task's issue its prompt."""
        if not (tasks := [task for task in plan.tasks if task.HasField("issue")]):
            return
        from orca_fleet.client import plan_file
        from orca_fleet.client.issues import IssueReader

        reader = IssueReader(source.checkout, self._notice)
        for task in tasks:
            try:
                link, prompt = await reader.read(task.issue.url, task.intent.agent.prompt)
                task.intent.agent.prompt = check_prompt(prompt)
            except FleetError as error:
                raise FleetError(error.code, f"task {task.id}: {error.message}", error.hint) from None
            task.issue.CopyFrom(link)
        if plan.ByteSize() > plan_file.PLAN_LIMIT:
            fault = f"with its issues, the plan is larger than {plan_file.PLAN_LIMIT >> 20} MiB"
            raise FleetError(Code.BAD_INPUT, fault, "Split it.")

    async def _change(self, change: api.TaskChange, request_id: str | None) -> list[Task]:
        change.request_id = request_id or request_ids.generate()
        return self._tasks(await self.connection.plans.ChangeTask(change))

    async def _list(self, request: api.TasksRequest) -> list[Task]:
        parts = await self.connection.collect(self.connection.plans.ListTasks, request)
        return [task for part in parts for task in self._tasks(part)]

    def _tasks(self, listing: api.TaskListing) -> list[Task]:
        self.connection.notices(listing.notices)
        return list(map(convert.task, listing.tasks))


async def _resolve_bases(tasks: Sequence[api.TaskSpec], source: Source) -> list[NewWorktree]:
    """Replaces each task's base revision with its commit. Returns the commits to send."""
    commits: dict[str, NewWorktree] = {}
    for task in tasks:
        if not task.base:
            continue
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
