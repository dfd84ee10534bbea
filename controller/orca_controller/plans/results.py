"""The work of a task or a plan, shown to `pull` and `merge` as a worktree on no host."""

from dataclasses import dataclass
from typing import NamedTuple

from orca_controller.plans.model import Plan, Task
from orca_controller.plans.plan_store import PlanStore
from orca_controller.repos.repositories import Repositories
from orca_machine.git import diffs, merges
from orca_machine.git.run import NO_HOOKS, Git
from orca_proto import request_ids, task_states
from orca_proto.errors import Code, FleetError
from orca_proto.v1.code_pb2 import Result, WorktreeEntry
from orca_proto.v1.plans_pb2 import DispatchRecord, LineCount, LineCounts, TasksRequest
from orca_proto.v1.workspace_pb2 import Project, Worktree


class _Found(NamedTuple):
    plan: Plan
    name: str
    # Each result, with its task.
    commits: dict[str, Task]


@dataclass
class PlanResults:
    plan_store: PlanStore
    repositories: Repositories

    def __post_init__(self) -> None:
        # What `locate` has named, by id.
        self._named: dict[str, tuple[Plan, str]] = {}

    def locate(self, text: str, *, is_job: bool) -> WorktreeEntry | None:
        """A plan, a completed task, or PLAN.ID.NUMBER for an attempt that was given up."""
        if not (found := self._find(text, is_job=is_job)):
            return None
        plan, name, _ = found
        tree = Worktree(
            name=name,
            id=request_ids.derive(plan.key, name),
            project=plan.spec.code.project,
            base=plan.spec.code.commit,
            base_branch=plan.spec.code.base_branch,
        )
        self._named[tree.id] = plan, name
        return WorktreeEntry(worktree=tree)

    def tasks_of(self, name: str, worktree_id: str) -> list[Task]:
        """The tasks of a result that `locate` has named. Empty once their plan has gone."""
        for plan in self.plan_store.plans.values():
            if request_ids.derive(plan.key, name) == worktree_id:
                return [each for each in plan.tasks.values() if name in (plan.name, each.name)] or [
                    each for each in plan.tasks.values() if name.rpartition(".")[0] == each.name
                ]
        return []

    def later_attempt(self, text: str) -> str:
        """Until a task has a result, its name is that of its first attempt's job, which may mislead."""
        for task in self.plan_store.matching(text) if "." in text else ():
            if task.dispatches and not task.record.commit and (last := task.dispatches[-1].job) != text:
                return f"{text} is that task's first attempt; its last is {last}"
        return ""

    def refs(self, worktree_id: str) -> str:
        """The folder of refs of the plan that a result belongs to."""
        if worktree_id not in self._named:
            raise FleetError(Code.NOT_FOUND, "that result is no longer known", "Try again.")
        return self._named[worktree_id][0].refs

    def owner(self, worktree_id: str) -> str | None:
        return self._named[worktree_id][0].spec.owner if worktree_id in self._named else None

    async def collect(self, worktree_id: str) -> Result:
        found = worktree_id in self._named and self._find(self._named[worktree_id][1], is_job=False)
        if not found:
            raise FleetError(Code.NOT_FOUND, "that result is no longer known", "Try again.")
        plan, code = found.plan, found.plan.spec.code
        bare, commit = self._repository(code.project), await self._joined(found)
        base = await bare.optional("merge-base", code.commit, commit) or commit
        # The folder has every task's result, so a fetch is offered the one ref that it needs.
        result = Result(project=code.project, commit=commit, head=commit, base=base, refs=f"{plan.refs}/last")
        await bare.set_refs({f"{result.refs}/work": commit})
        before = {each.path: each.commit for each in await self.repositories.submodules_at(code, base)}
        for each in await self.repositories.submodules_at(code, commit):
            pin = each.commit
            result.submodules.add(
                project=each.project, path=each.path, commit=pin, head=pin, base=before.get(each.path, pin)
            )
        _add_records(result, found)
        for inner in list(result.submodules):
            if inner.commit == inner.base and not inner.side:
                result.submodules.remove(inner)
            else:
                inner.refs = result.refs
                await self._repository(inner.project).set_refs({f"{inner.refs}/work": inner.commit})
        return result

    async def count_lines(self, request: TasksRequest) -> LineCounts:
        plan, counts = self.plan_store.plan(request.plan, request.owner), LineCounts()
        starts = {
            task: start for task in plan.tasks.values() if task.record.commit and (start := _start_of(task))
        }
        if starts:
            bare = self._repository(plan.spec.code.project)
            known = set(await bare.present(starts.values()))
            tasks = [task for task in starts if starts[task] in known]
            found = await diffs.count_lines(bare, [(starts[task], task.record.commit) for task in tasks])
            for task, (added, removed) in zip(tasks, found, strict=True):
                counts.tasks[task.spec.id].CopyFrom(LineCount(added=added, removed=removed))
        return counts

    def _repository(self, project: Project) -> Git:
        return self.repositories.bare(project).using(NO_HOOKS)

    async def _joined(self, found: _Found) -> str:
        plan, code = found.plan, found.plan.spec.code
        if len(found.commits) == 1:
            return next(iter(found.commits))
        identity = {"user.name": code.user_name, "user.email": code.user_email}
        bare = self._repository(code.project)
        bare = bare.using(*(f"{key}={value}" for key, value in identity.items() if value))
        commits = {commit: task.spec.id for commit, task in found.commits.items()}
        # Merging the previous answer in makes a plan's second pull a fast-forward of its first.
        if earlier := await bare.commit_of(f"{plan.refs}/all"):
            commits = {earlier: "the work so far"} | commits
        try:
            commit = await merges.join(bare, code.commit, commits)
        except FleetError as error:
            if error.code == Code.CONFLICT:
                error.hint = f"Take its tasks one at a time, with `orca-fleet merge {plan.name}.ID`."
            raise
        await bare.set_refs({f"{plan.refs}/all": commit})
        return commit

    def _find(self, text: str, *, is_job: bool) -> _Found | None:
        if plan := self.plan_store.plans.get(text):
            done: dict[str, Task] = {}
            for task in (each for each in plan.tasks.values() if each.record.commit):
                done.setdefault(task.record.commit, task)  # a later one only passes it on
            if not done:
                raise FleetError(
                    Code.FAILED, f"no task of {text} has a result yet", "`orca-fleet tasks list` shows them."
                )
            return _Found(plan, text, done)
        name, _, number = text.rpartition(".")
        for task in self.plan_store.matching(name) if "." in name else ():
            for dispatch in task.dispatches:
                if str(dispatch.number) == number and dispatch.commit:
                    return _Found(task.plan, text, {dispatch.commit: task})
        if (is_job and "." not in text) or not self.plan_store.matching(text):
            return None
        task = self.plan_store.task(text)
        if not task.record.commit and not is_job:
            state = task_states.word(task.state)
            raise FleetError(
                Code.FAILED, f"{task.name} is {state}, and has no result", f"See `tasks show {task.name}`."
            )
        return _Found(task.plan, task.name, {task.record.commit: task}) if task.record.commit else None


def _start_of(task: Task) -> str:
    """The commit that has its needs' work and none of its own. Empty if that is not known."""
    results = {need.record.commit for need in task.needs} - {""}
    if len(results) > 1:
        return task.dispatches[-1].start if task.dispatches else ""
    return results.pop() if results else task.base


def _add_records(result: Result, found: _Found) -> None:
    """Adds what the tasks' own results hold besides their commits."""
    plan = found.plan
    if is_whole_plan := found.name == plan.name:
        result.incomplete.extend(
            f"{task.spec.id} ({task_states.word(task.state)})"
            for task in plan.tasks.values()
            if task.state != task_states.COMPLETED
        )
    result.task_bases.extend({task.base for task in plan.tasks.values() if task.record.commit})
    inner = {each.path: each for each in result.submodules}
    dispatches: list[tuple[Task, DispatchRecord]] = [
        (task, dispatch)
        for task in (plan.tasks.values() if is_whole_plan else found.commits.values())
        for dispatch in task.dispatches
        if dispatch.commit in found.commits
    ]
    for task, dispatch in dispatches:
        if task.spec.intent.agent.agent and dispatch.reason:
            result.summaries[dispatch.job] = dispatch.reason
        if dispatch.result.staying:
            result.notices.extend(f"{task.name}: {remark}" for remark in dispatch.remarks[-1:])
        for each in (dispatch.result, *dispatch.result.submodules):
            if target := inner.get(each.path) if each.path else result:
                target.side.extend(each.side)
                target.filters.extend(set(each.filters) - set(target.filters))
