"""One clean-up: first it finds what may go, and then it removes that.

- A worktree goes if its work is merged or it has none. Its host checks again, and keeps ignored files in
  its trash. An idle agent keeps only a worktree with no work, and is stopped before one that is merged goes.
- A job goes if it is over, and only after its worktree. A plan's jobs go with the plan.
- A branch goes if it is merged, and only after the worktree or the plan that it is from.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

from orca_fleet.client import checkouts, outcomes, receipts, repositories
from orca_fleet.client import cleanup_rules as rules
from orca_fleet.client.checkouts import Repository
from orca_fleet.client.listing import locate_one
from orca_fleet.client.merge import pulled_work
from orca_fleet.client.merge.branch import PULLED
from orca_fleet.client.merge.merged_branches import MergedBranches
from orca_fleet.client.models.cleanup import Cleanup, CleanupItem
from orca_fleet.client.models.jobs import Job
from orca_fleet.client.models.plans import Task
from orca_machine.git.checkout import Checkout
from orca_machine.git.run import readable
from orca_proto.errors import Code, FleetError
from orca_proto.v1 import code_pb2 as api
from orca_proto.v1.model_pb2 import Empty
from orca_proto.v1.pull_requests_pb2 import PULL_MERGED, PULL_OPEN, Publication, PullRequest

if TYPE_CHECKING:
    from orca_fleet.client.cleanup import CleanupCalls

# Each removal waits for a round trip and for a host's disk.
_AT_ONCE = 8

_Removal = Callable[[], Awaitable[object]]


@dataclass(eq=False)
class _Step:
    item: CleanupItem
    # None for what stays.
    remove: _Removal | None = None
    # It goes only if these have gone.
    needs: list["_Step"] = field(default_factory=list)

    def keep(self, reason: str) -> None:
        self.item, self.remove = replace(self.item, reason=reason), None

    def follow_needs(self) -> None:
        if self.remove and (need := next((each.item for each in self.needs if not each.remove), None)):
            self.keep(need.reason if need.name == self.item.name else f"{need.name} stays: {need.reason}")


class _Stays(Exception):
    """Its text is the reason."""


def _stay_for(reason: str | None) -> None:
    if reason:
        raise _Stays(reason)


class Cleaner:
    def __init__(
        self,
        calls: "CleanupCalls",
        host: str | None,
        repo: Repository,
        older_than: float,
        only: Cleanup | None,
    ) -> None:
        self._calls, self._connection = calls, calls.connection
        self._host, self._repo, self._older_than = host, repo, older_than
        self._allowed = {(each.kind, each.name, each.id) for each in only.removed} if only else None
        # In the order of their removal.
        self._steps: dict[str, list[_Step]] = {kind: [] for kind in ("worktree", "plan", "job", "branch")}
        self._trash: list[CleanupItem] = []
        self._away: dict[str, str] = {}
        # By a project's id.
        self._repositories: dict[str, MergedBranches] = {}
        self._pull_requests: dict[str, PullRequest] = {}
        # By a project's id and a name: the worktrees and plans that have that name, or that base branch.
        self._owners: defaultdict[tuple[str, str], list[_Step]] = defaultdict(list)
        self._by_path: dict[tuple[str, str], _Step] = {}

    async def survey(self) -> Cleanup:
        calls, results = self._calls, self._connection.results
        await calls.listing.overview(all=False, host=self._host)  # which refuses an unknown host
        is_chosen = await repositories.matcher(self._repo)
        here = await self._here()
        if here and self._repo is not None:  # so that the receipts describe it
            pulled_work.remember(self._connection.paths.state, here.project.id, here)
        await receipts.send_for_host(self._connection, self._host)
        found = await results.ListWorktrees(api.WorktreesRequest(host=self._host or "", examine=True))
        everyone, hosts = await calls.listing.overview(all=True, host=None)
        self._away = {each.name: each.reason or each.contact for each in hosts if each.contact != "connected"}
        self._away |= found.uncovered
        listed = await self._connection.pull_requests.ListPullRequests(Empty())
        self._pull_requests = {each.name: each for each in listed.pull_requests}
        await self._read_repositories(here, {each.worktree.base_branch for each in found.worktrees})

        jobs = [job for job in everyone if self._host in (None, job.host) and is_chosen(job)]
        inside = defaultdict(list)
        for job in everyone:
            inside[job.host, job.worktree and job.worktree.path].append(job)
        plans = await self._judge_plans(everyone, here)
        chosen = {job.id for job in jobs}
        for entry in found.worktrees:
            own = inside[entry.host, entry.worktree.path]
            is_of_repo = here and entry.worktree.project.id == here.project.id
            if self._repo is None or is_of_repo or any(job.id in chosen for job in own):
                await self._judge_worktree(entry, own, plans)
        self._judge_jobs([job for job in jobs if outcomes.plan_of(job) not in plans])
        if not self._host:
            await self._judge_branches(everyone)
        if self._repo is None:
            reason = "`orca-fleet worktrees prune` empties the trash"
            self._trash = [
                CleanupItem(kind="trash", name=each.name, host=each.host, size=each.size, reason=reason)
                for each in found.trash
            ]
        return self._outcome(dry_run=True)

    async def remove(self) -> Cleanup:
        """What fails to go is kept, with the error as its reason."""
        limit = asyncio.Semaphore(_AT_ONCE)

        async def take(step: _Step) -> None:
            step.follow_needs()
            try:
                async with limit:
                    if step.remove:
                        await step.remove()
            except FleetError as error:
                step.keep(error.message)

        for kind, steps in self._steps.items():
            if kind == "job":
                await asyncio.gather(*map(take, steps))
            else:  # these may write to the user's repository
                for step in steps:
                    await take(step)
        return self._outcome(dry_run=False)

    def _outcome(self, *, dry_run: bool) -> Cleanup:
        steps = [step for each in self._steps.values() for step in each]
        return Cleanup(
            removed=[step.item for step in steps if step.remove],
            kept=[step.item for step in steps if not step.remove] + self._trash,
            uncovered={host: why for host, why in self._away.items() if self._host in (None, host)},
            dry_run=dry_run,
        )

    def _add(self, step: _Step) -> _Step:
        item = step.item
        step.follow_needs()
        if step.remove and self._allowed is not None and (item.kind, item.name, item.id) not in self._allowed:
            step.keep("it was not among those to remove")
        self._steps[item.kind].append(step)
        return step

    async def _here(self) -> Checkout | None:
        if repositories.on_a_host(self._repo):
            return None
        return await checkouts.find(self._repo)

    async def _read_repositories(self, here: Checkout | None, base_branches: set[str]) -> None:
        """The one that the user names, or else the current one and all that work has been pulled into."""
        state = self._connection.paths.state
        known = [] if self._repo is not None else await pulled_work.all_remembered(state)
        for checkout in filter(None, (here, *known)):
            if checkout.project.id not in self._repositories:
                self._repositories[checkout.project.id] = await MergedBranches.read(checkout, base_branches)

    def _is_recent(self, times: Iterable[datetime | None]) -> bool:
        now = datetime.now(UTC)
        return bool(self._older_than) and any(
            (now - time).total_seconds() < self._older_than for time in times if time
        )

    async def _judge_worktree(
        self, entry: api.WorktreeEntry, jobs: list[Job], plans: dict[str, _Step]
    ) -> None:
        tree = entry.worktree
        item = CleanupItem(
            kind="worktree", name=tree.name, id=tree.id, host=entry.host, size=entry.size, reason=""
        )
        step = _Step(item, needs=[plans[plan] for job in jobs if (plan := outcomes.plan_of(job)) in plans])
        try:
            _stay_for(rules.worktree_in_use(entry, jobs, self._away))
            _stay_for(rules.TOO_RECENT if entry.idle_seconds < self._older_than else None)
            reason, step.remove = await self._worktree_removal(entry)
            if idle := list(filter(rules.is_idle, jobs)):
                reason += "; its idle agent is stopped"
                step.remove = partial(self._stop_before, idle, step.remove)
            step.item = replace(item, reason="; ".join([reason, *rules.trashed(entry)]))
        except (_Stays, FleetError) as error:
            step.keep(str(error))
        self._by_path[entry.host, tree.path] = self._add(step)
        self._note_owner(entry, step)

    async def _stop_before(self, idle: list[Job], remove: _Removal) -> None:
        for job in idle:
            now = await self._calls.listing.job(job.id)
            if now.state_since != job.state_since or rules.job_stays(now, self._away, unless_idle=True):
                raise FleetError(Code.JOB_RUNNING, f"{job.name} has been given more to do")
            await self._calls.jobs.stop(job.id)
        await remove()

    def _note_owner(self, entry: api.WorktreeEntry, step: _Step) -> None:
        tree = entry.worktree
        for project_id, repository in self._repositories.items():
            if project_id == tree.project.id or PULLED + tree.id in repository.records:
                self._owners[project_id, tree.name].append(step)
                self._owners[project_id, tree.base_branch].append(step)

    async def _worktree_removal(self, entry: api.WorktreeEntry) -> tuple[str, _Removal]:
        """Why it may go, and how. Raises `_Stays`."""
        tree = entry.worktree
        dispose = partial(self._calls.worktrees.dispose_worktree, entry.host, tree.id, api.DISPOSAL_TRASH)
        if entry.state == "removing":
            return "its removal was left half done", dispose
        _stay_for(self._open_pull_request(tree.name) or rules.only_there(entry))
        if entry.work == "unchanged":
            return "unchanged", dispose
        repository = self._repositories.get(tree.project.id)
        merged = await self._note_pull_request(entry, repository)
        if entry.work == "merged":
            return merged, dispose
        # Its host knows only of the base branch. The work may be on a remote's, or on another.
        pulled = repository.records.get(PULLED + tree.id) if repository and entry.work == "pulled" else None
        if not repository or not pulled or not await repository.has(pulled):
            raise _Stays(f"its work is {entry.work}, but not merged")

        async def confirm_and_dispose() -> None:
            await receipts.send(self._connection, [entry], repository.checkout, merged=[pulled])
            await dispose()

        return merged, confirm_and_dispose

    def _open_pull_request(self, name: str) -> str | None:
        pull = self._pull_requests.get(name)
        return f"its pull request #{pull.number} is open" if pull and pull.state == PULL_OPEN else None

    async def _note_pull_request(self, entry: api.WorktreeEntry, repository: MergedBranches | None) -> str:
        """Tells the repository what a forge has merged of this work. Returns the words for that."""
        tree = entry.worktree
        if repository and tree.name in self._pull_requests:
            asked = Publication(host=entry.host, id=tree.id, name=tree.name)
            publication = await self._connection.pull_requests.ReadPublication(asked)
            if publication.pull_request.state == PULL_MERGED:
                return await repository.note_merged(publication)
        return "merged"

    async def _judge_plans(self, jobs: list[Job], here: Checkout | None) -> dict[str, _Step]:
        """Returns each plan's step, by its name. One that was not asked about stays, and is not listed."""
        by_plan, own_jobs = defaultdict(list), defaultdict(list)
        for task in await self._calls.plans.tasks():
            by_plan[task.plan].append(task)
        for job in jobs:
            own_jobs[outcomes.plan_of(job)].append(job)
        steps = {}
        for name, tasks in by_plan.items():
            step = steps[name] = _Step(CleanupItem(kind="plan", name=name, reason="it was not asked about"))
            entry = None
            with contextlib.suppress(FleetError):  # it has no repository
                entry = await locate_one(self._connection, name)
                self._note_owner(entry, step)
                for task in tasks:
                    self._owners[entry.worktree.project.id, task.name].append(step)
            is_of_repo = here and entry and entry.worktree.project.id == here.project.id
            if self._host or not (self._repo is None or is_of_repo):
                continue
            try:
                _stay_for(
                    rules.plan_stays(tasks, own_jobs[name], self._away) or self._open_pull_request(name)
                )
                if self._is_recent(each.ended_at for task in tasks for each in task.dispatches):
                    raise _Stays(rules.TOO_RECENT)
                step.item = replace(step.item, reason=await self._plan_may_go(tasks, entry))
                step.remove = partial(self._calls.plans.remove_plan, name)
            except (_Stays, FleetError) as error:
                step.keep(str(error))
            self._add(step)
        return steps

    async def _plan_may_go(self, tasks: list[Task], entry: api.WorktreeEntry | None) -> str:
        """Why it may go. Raises `_Stays`. The controller checks once more that the user has every result."""
        commits = {task.commit for task in tasks if task.commit} - {entry.worktree.base if entry else ""}
        if not commits:
            return "completed, and changed nothing"
        if entry and (repository := self._repositories.get(entry.worktree.project.id)):
            merged = await self._note_pull_request(entry, repository)
            pulled = repository.records.get(PULLED + entry.worktree.id)
            if pulled and await repository.has(pulled) and await repository.leads_to(pulled, commits):
                return merged
        raise _Stays("its work is not merged")

    def _judge_jobs(self, jobs: list[Job]) -> None:
        for job in jobs:
            over = "idle" if rules.is_idle(job) else "exited"
            item = CleanupItem(kind="job", name=job.name, id=job.id, host=job.host, reason=over)
            step = _Step(item, partial(self._calls.jobs.remove_if_alone, job.id))
            if reason := rules.job_stays(job, self._away, unless_idle=bool(job.worktree)):
                step.keep(reason)
            elif self._is_recent([job.exited_at or job.exited_before]):
                step.keep(rules.TOO_RECENT)
            elif job.worktree and (need := self._by_path.get((job.host, job.worktree.path))):
                step.needs.append(need)
            elif job.worktree:
                step.keep("its worktree could not be examined")
            self._add(step)

    async def _judge_branches(self, jobs: list[Job]) -> None:
        unasked = {job.name: job.host for job in jobs if job.host in self._away}
        for project_id, repository in self._repositories.items():
            for branch in repository.branches:
                item = CleanupItem(
                    kind="branch",
                    name=readable(branch.name),
                    id=branch.tip,
                    repository=readable(str(repository.checkout.top)),
                    reason=repository.merged_elsewhere.get(branch.tip, "merged"),
                )
                needs = self._owners[project_id, branch.job] + self._owners[project_id, branch.name]
                step = _Step(item, partial(repository.delete, branch), needs)
                step.follow_needs()
                if branch.job in unasked:
                    step.keep(f"{unasked[branch.job]} does not answer")
                elif step.remove:
                    try:
                        _stay_for(await repository.why_kept(branch))
                    except (_Stays, FleetError) as error:
                        step.keep(str(error))
                self._add(step)
