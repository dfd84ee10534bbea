"""Diffs that the controller makes itself: of a plan's result, between two jobs, and since a review."""

import asyncio
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass

from orca_controller.hosts.hosts import Hosts
from orca_controller.plans.results import PlanResults
from orca_controller.repos.repositories import Repositories, result_refs
from orca_machine.git import changed_files, diffs, merges, packs, staging, work_trees
from orca_machine.git.diffs import Compared
from orca_machine.git.run import NO_HOOKS, Git
from orca_machine.git.transfer import Say
from orca_proto.errors import Code, FleetError
from orca_proto.v1 import code_pb2 as api
from orca_proto.v1.code_pb2 import Result, WorktreeRef


def _parts(result: Result) -> dict[bytes, Result]:
    return {each.path: each for each in (result, *result.submodules)}


@dataclass
class Comparer:
    hosts: Hosts
    repositories: Repositories
    plan_results: PlanResults

    async def collect(self, worktree: WorktreeRef, say: Say = lambda _: None) -> Result:
        if worktree.host:
            return await self.repositories.fetch_result(
                await self.hosts.reach(worktree.host), worktree.id, say
            )
        return await self.plan_results.collect(worktree.id)

    async def diff(self, request: api.DiffRequest) -> AsyncIterator[api.DiffPart]:
        result, compared, is_since_review = await self._compare(request)
        if request.HasField("since"):
            yield api.DiffPart(result=result, since_review=is_since_review)
        if result.staying:
            yield api.DiffPart(staying=result.staying)
        async for part in diffs.diff(compared, patch=request.patch, paths=request.paths, flow=packs.Flow()):
            yield part

    async def list_changes(self, request: api.DiffRequest) -> api.ChangeListing:
        result, compared, _ = await self._compare(request)
        listing, reviewed = await asyncio.gather(
            changed_files.listing(compared), self._git(result).commit_of(self._review_ref(request.worktree))
        )
        if not request.HasField("other"):
            listing.MergeFrom(api.ChangeListing(result=result, has_review=bool(reviewed)))
        return listing

    async def _compare(self, request: api.DiffRequest) -> tuple[Result, list[Compared], bool]:
        """The work, what to compare in each of its repositories, and whether that is since a review.

        A task's diff is from the plan's base, so the work of its needs is in it.
        """
        result = await self.collect(request.worktree)
        if request.HasField("other"):
            return result, self._between(result, await self.collect(request.other)), False
        parts = _parts(result).values()
        starts = [await self._start(request, each) for each in parts]
        compared = [
            self._compared(each, start or each.base) for each, start in zip(parts, starts, strict=True)
        ]
        return result, compared, request.since == api.START_REVIEW and any(starts)

    async def mark_reviewed(self, mark: api.ReviewMark) -> None:
        ref = self._review_ref(mark.worktree)
        for each in _parts(mark.result).values():
            git, commit = self._git(each), packs.commit_id(each.commit)
            packs.commit_id(each.base)
            specs = diffs.pathspecs(mark.paths, self._compared(each, "").prefix)
            if specs is None:
                continue
            if specs:  # the other files stay as they were last read
                request = api.DiffRequest(worktree=mark.worktree, since=api.START_REVIEW)
                start = await self._start(request, each) or each.base
                read = set(await git.entries("diff-tree", "-r", "--name-only", start, commit, "--", *specs))
                changes = (
                    one for one in await staging.changes_between(git, start, commit) if one.path in read
                )
                tree = await staging.edited(git, start, {one.path: (one.mode, one.blob) for one in changes})
                commit = await work_trees.commit(git, tree, [], "The work as it was reviewed")
            await git.set_refs({ref: commit, f"{ref}-base": each.base})

    def _review_ref(self, worktree: WorktreeRef) -> str:
        """In a folder of refs that goes with the worktree or the plan."""
        folder = (
            result_refs(worktree.host, worktree.id) if worktree.host else self.plan_results.refs(worktree.id)
        )
        return f"{folder}/reviewed-{worktree.id}"

    async def _start(self, request: api.DiffRequest, result: Result) -> str | None:
        git = self._git(result)
        if request.since == api.START_EMPTY:
            return await git("hash-object", "-t", "tree", "--stdin")
        if request.since != api.START_REVIEW:
            return None
        ref = self._review_ref(request.worktree)
        reviewed, base = await git.commit_of(ref), await git.commit_of(f"{ref}-base")
        if not reviewed or not base or base == result.base:
            return reviewed
        # What the job has merged from upstream since is not its work.
        return (await merges.from_bases(git, [base], result.base, reviewed)).tree

    def _between(self, one: Result, other: Result) -> list[Compared]:
        if one.project.id != other.project.id:
            raise FleetError(Code.BAD_INPUT, "those jobs come from different repositories")
        before, after = _parts(one), _parts(other)
        compared = []
        for path, each in (before | after).items():
            start = before[path].commit if path in before else each.base
            compared.append(
                self._compared(each, start)._replace(commit=each.commit if path in after else each.base)
            )
        return compared

    def _compared(self, result: Result, start: str) -> Compared:
        prefix = os.fsdecode(result.path + b"/") if result.path else ""
        return Compared(self._git(result), start, result.commit, prefix, result.project.id)

    def _git(self, result: Result) -> Git:
        return self.repositories.bare(result.project).using(NO_HOOKS)
