"""The work of a task or a plan, shown to `pull` and `merge` as a worktree on no host."""

from collections.abc import AsyncIterator
from pathlib import Path

from orca_controller.plans.book import Book
from orca_controller.plans.model import Plan
from orca_machine import diffs, merges, packs
from orca_machine.git import NO_HOOKS
from orca_proto import request_ids, task_states
from orca_proto.errors import Code, FleetError
from orca_proto.v1.code_pb2 import DiffPart, DiffRequest, Result, WorktreeEntry
from orca_proto.v1.workspace_pb2 import Worktree


class PlanResults:
    def __init__(self, book: Book, repositories: Path) -> None:
        self._book = book
        self._repositories = repositories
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
        )
        self._named[tree.id] = plan, name
        return WorktreeEntry(worktree=tree)

    def owner(self, worktree_id: str) -> str | None:
        return self._named[worktree_id][0].spec.owner if worktree_id in self._named else None

    async def collect(self, worktree_id: str) -> Result:
        found = worktree_id in self._named and self._find(self._named[worktree_id][1], is_job=False)
        if not found:
            raise FleetError(Code.NOT_FOUND, "that result is no longer known", "Try again.")
        plan, _, commits = found
        code, refs = plan.spec.code, f"refs/orca/results/{worktree_id}"
        bare = packs.repository(self._repositories, code.project).given(NO_HOOKS)
        # Merging the last answer in keeps a second pull of a plan a step forward from the first.
        earlier = await bare.commit_of(f"{plan.refs}/all") if len(commits) > 1 else None
        commit = await merges.merged(bare, ({earlier: "the work so far"} if earlier else {}) | commits)
        updates = f"update {refs}/work {commit}\n" + f"update {plan.refs}/all {commit}\n" * (len(commits) > 1)
        await bare("update-ref", "--stdin", stdin=updates.encode())
        base = await bare.optional("merge-base", code.commit, commit) or commit
        return Result(project=code.project, commit=commit, head=commit, base=base, refs=refs)

    async def diff(self, request: DiffRequest) -> AsyncIterator[DiffPart]:
        """From the plan's base, so the work of a task's needs is in it."""
        result = await self.collect(request.worktree.id)
        bare = packs.repository(self._repositories, result.project)
        async for part in diffs.diff(bare, result, patch=request.patch, flow=packs.Flow()):
            yield part

    def _find(self, text: str, *, is_job: bool) -> tuple[Plan, str, dict[str, str]] | None:
        if plan := self._book.plans.get(text):
            done = [task for task in plan.tasks.values() if task.record.commit]
            needed = {need for task in done for need in task.needs}
            if not done:
                raise FleetError(
                    Code.FAILED, f"no task of {text} has a result yet", "`orca-fleet tasks list` shows them."
                )
            return plan, text, {task.record.commit: task.spec.id for task in done if task not in needed}
        name, _, number = text.rpartition(".")
        for task in self._book.matching(name) if "." in name else ():
            for dispatch in task.dispatches:
                if str(dispatch.number) == number and dispatch.commit:
                    return task.plan, text, {dispatch.commit: task.spec.id}
        if (is_job and "." not in text) or not self._book.matching(text):
            return None
        task = self._book.task(text)
        if not task.record.commit and not is_job:
            state = task_states.word(task.state)
            raise FleetError(
                Code.FAILED, f"{task.name} is {state}, and has no result", f"See `tasks show {task.name}`."
            )
        return (task.plan, task.name, {task.record.commit: task.spec.id}) if task.record.commit else None
