"""The operations on a worktree that depend on the jobs inside it: removing, listing, checks and syncs."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from orca_machine.daemon.service import Tasks
from orca_machine.git import packs
from orca_machine.git.run import Git, readable, some
from orca_proto.errors import Code, FleetError
from orca_proto.names import shown
from orca_proto.v1 import code_pb2 as api
from orca_proto.v1.agents_pb2 import STATE_BLOCKED, STATE_DONE, STATE_WAITING, STATE_WORKING
from orca_proto.v1.code_pb2 import DISPOSAL_DISCARD, DISPOSAL_REFUSE, Disposal, Stored
from orca_proto.v1.model_pb2 import PHASE_EXITED, Conflict, JobRecord
from orca_proto.v1.relay_pb2 import RemoveJobRequest
from orca_relay.jobs.job import Job
from orca_relay.jobs.open_conflicts import OpenConflicts
from orca_relay.worktrees import (
    check_artifacts,
    folders,
    git_folders,
    history,
    kept_refs,
    merging,
    receipts,
    removal,
    repositories,
    results,
)
from orca_relay.worktrees.records import State, Worktree
from orca_relay.worktrees.safety import Work
from orca_relay.worktrees.worktrees import Worktrees

log = logging.getLogger(__name__)

# How long an exited job's leftover processes get before SIGKILL.
LEFTOVER_GRACE = 2.0
# Examining one walks a whole tree and runs git, on a machine that has jobs to run.
_EXAMINED_AT_ONCE = 4
_AT_REST = (STATE_DONE, STATE_WAITING, STATE_BLOCKED)


async def _if_present(git: Git, commit: str) -> str | None:
    return commit if commit and await git.present([packs.commit_id(commit)]) else None


def _last_set_to_work(record: JobRecord) -> float:
    """When it last began something that may write files. An agent that is only started writes none."""
    turns = [change.at for change in record.status.history if change.state == STATE_WORKING]
    return max([*turns, 0 if record.agent else record.started_at])


@dataclass
class JobWorktrees:
    worktrees: Worktrees
    tasks: Tasks
    records: Callable[[], list[JobRecord]]
    get_job: Callable[[str], Job]
    _examining: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_EXAMINED_AT_ONCE))

    def __post_init__(self) -> None:
        self.conflicts = OpenConflicts(self.worktrees, self.records, self.get_job)

    def _jobs_inside(self, worktree: Worktree) -> list[Job]:
        """The jobs that run or ran there."""
        folder = f"{worktree.on_wire().path}/"
        return [
            self.get_job(record.id)
            for record in self.records()
            if worktree.id in (record.id, record.worktree.id)
            or (record.phase != PHASE_EXITED and f"{record.cwd}/".startswith(folder))
        ]

    def _update_records(self, worktree_id: str, worktree: Worktree | None) -> None:
        for record in self.records():
            if record.worktree.id == worktree_id:
                job = self.get_job(record.id)
                if worktree:
                    job.record.worktree.CopyFrom(worktree.on_wire())
                else:
                    job.record.former_project.CopyFrom(job.record.worktree.project)
                    job.record.ClearField("worktree")
                    job.record.ClearField("conflict")
                job.publish()

    async def remove(
        self, worktree_id: str, disposal: Disposal.ValueType, handed_over: Stored | None = None
    ) -> list[str]:
        """Returns notices. It is no error if the worktree has already gone."""
        try:
            async with self.worktrees.locked(worktree_id, ready=False) as worktree:
                await self._check_unused(worktree)
                notices = await self.worktrees.remove(worktree, disposal, handed_over)
        except FleetError as error:
            if error.code == Code.NOT_FOUND and not self.worktrees.find(worktree_id):
                return []
            raise
        self._update_records(worktree_id, None)
        return notices

    async def tidy(
        self, worktree_id: str, disposal: Disposal.ValueType, handed_over: Stored | None = None
    ) -> list[str]:
        """Removes it automatically. Nobody would ask again, so once begun the removal is retried."""
        remove = partial(self.remove, worktree_id, disposal, handed_over)
        try:
            return await remove()
        except (FleetError, OSError):
            if (left := self.worktrees.find(worktree_id)) and left.state is State.REMOVING:
                self.tasks.retry(f"removing the worktree {left.name}", remove)
            raise

    async def undo_start(self, job: Job, *, keep_work: bool) -> None:
        """Removes the worktree that was made for a start that failed."""
        if not self.worktrees.find(job.record.id):
            return
        try:
            async with self.worktrees.locked(job.record.id, ready=False) as worktree:
                await self.worktrees.remove(worktree, DISPOSAL_REFUSE if keep_work else DISPOSAL_DISCARD)
        except FleetError as error:
            if error.code != Code.UNSAVED_WORK:
                raise

    async def job_removed(self, job: Job, request: RemoveJobRequest) -> list[str]:
        """Removes the job's worktree too, if the request says so. Returns notices."""
        worktree = self.worktrees.find(job.record.worktree.id)
        if not worktree:
            return []
        if not request.worktree:
            return [f"the worktree of {job.record.name} stays at {worktree.path}"]
        return await self.remove(worktree.id, DISPOSAL_DISCARD if request.force else DISPOSAL_REFUSE)

    async def rename(self, job: Job, name: str, *, check_removable: bool) -> None:
        found = self.worktrees.find(job.record.id)
        if not found or found.name == name:
            return
        async with self.worktrees.locked(found.id, ready=False) as worktree:
            if check_removable:
                await job.stop(LEFTOVER_GRACE)
                await self._check_unused(worktree)
                findings = await removal.examine(worktree, await self.worktrees.repository(worktree.project))
                removal.check(worktree, findings, DISPOSAL_REFUSE)
            self._update_records(worktree.id, await self.worktrees.rename(worktree, name))

    async def _check_unused(self, worktree: Worktree) -> None:
        for job in self._jobs_inside(worktree):
            name = job.record.name
            if not job.exited or await job.has_processes():
                who = f"processes that {name} started still run" if job.exited else f"{name} has not exited"
                raise FleetError(
                    Code.JOB_RUNNING, f"{who}, in {worktree.path}", f"`orca-fleet stop {name}` stops that."
                )

    async def after_exit(self, job: Job) -> None:
        """Removes an unnamed job's worktree if it is unchanged. Otherwise a clone gets the job's branch."""
        if job.record.unnamed and job.record.HasField("worktree") and not job.record.recovery:
            try:
                if worktree := self.worktrees.find(job.record.id):
                    found = await removal.examine(worktree, await self.worktrees.repository(worktree.project))
                    if found.work is not Work.UNCHANGED:
                        raise FleetError(Code.UNSAVED_WORK, "something in it has changed")
                    await self.tidy(worktree.id, DISPOSAL_REFUSE)
                return
            except FleetError as error:
                log.info("%s keeps its worktree: %s", job.record.name, error)
        if job.record.worktree.project.clone:
            try:
                await results.publish(self.worktrees, job.record.worktree.id)
            except FleetError as error:
                log.info("the clone lacks the branch of %s: %s", job.record.name, error)

    async def listing(self, request: api.WorktreesRequest) -> api.WorktreeListing:
        chosen = [each for each in self.worktrees.all() if not request.names or each.name in request.names]
        entries = await asyncio.gather(*(self._entry(each, request.examine) for each in chosen))
        trash = await asyncio.to_thread(self.worktrees.trash.entries) if request.examine else []
        listing = api.WorktreeListing(worktrees=entries, trash=trash)
        for bare in await self.worktrees.own_repositories() if request.kept else ():
            listing.kept.add(project_id=bare.folder.stem, commits=await kept_refs.commits(bare))
        return listing

    async def _entry(self, worktree: Worktree, examine: bool) -> api.WorktreeEntry:
        jobs = self._jobs_inside(worktree)
        entry = api.WorktreeEntry(
            worktree=worktree.on_wire(),
            state=worktree.state,
            jobs=[job.record.name for job in jobs if not job.record.shell],
            running=[job.record.name for job in jobs if not job.exited],
        )
        if not examine:
            return entry
        try:
            async with self._examining:
                entry.size, changed_at = await asyncio.to_thread(folders.measure, worktree.path)
                last = max(changed_at, worktree.created_at, *(job.record.exited_at for job in jobs))
                entry.idle_seconds = max(0, time.time() - last)
                if worktree.state is State.READY:
                    async with self.worktrees.locked(worktree.id, ready=False) as held:
                        found = await removal.examine(held, await self.worktrees.repository(held.project))
                    entry.work = found.work
                    entry.losses.extend(found.losses.on_wire())
        except (FleetError, OSError) as error:
            entry.error = readable(str(error))
        return entry

    async def confirm(self, receipt: Stored) -> None:
        """Stores a receipt, unless its worktree has been removed meanwhile."""
        for commit in (*receipt.commits, *receipt.merged):
            packs.commit_id(commit)
        if receipt.base_tip:
            await self.worktrees.check_code(receipt.project, packs.commit_id(receipt.base_tip), [])
        if worktree := self.worktrees.find(receipt.worktree.id):
            bare = await self.worktrees.repository(worktree.project)
            # Looked up again, as a new file would keep a removal from emptying the git folder.
            now = self.worktrees.find(worktree.id)
            if now and now.state is State.READY and (folder := folders.git_folder(bare, now)):
                receipts.write(folder, receipt)

    async def mark_check(self, check: api.CheckMark) -> None:
        """New files are the check's only if no job can have made them meanwhile."""
        async with self.worktrees.locked(check.worktree.id) as worktree:
            tree = worktree.git(await self.worktrees.repository(worktree.project))
            inside = [job.record for job in self._jobs_inside(worktree)]
            records = [each for each in inside if each.agent or not (each.shell or each.check_of)]
            if check.ended or check.by_host:
                await check_artifacts.end(tree, max(map(_last_set_to_work, records), default=0))
            if not check.ended:
                is_quiet = all(
                    each.phase == PHASE_EXITED or each.status.state in _AT_REST for each in records
                )
                await check_artifacts.begin(tree, is_quiet=is_quiet)

    async def conclude(self, worktree_id: str, conflict: Conflict) -> str:
        """Finishes a merge or a rebase whose conflict an agent has worked on. Returns what is still wrong."""
        async with self.worktrees.locked(worktree_id) as worktree:
            tree = worktree.git(await self.worktrees.repository(worktree.project))
            fault = await merging.conclude(tree, conflict)
            await self._settled(worktree)
            await self.conflicts.refresh(worktree)
            return fault

    async def merge(self, order: api.MergeOrder) -> list[str]:
        """Returns notices. A conflict raises, and stays in the worktree."""
        await self.worktrees.check_code(order.project, order.commit, order.submodules)
        async with self.worktrees.locked(order.worktree.id) as held:
            worktree = await self._settled(held)
            self._check_idle(worktree, order.force)
            bare = await self.worktrees.repository(worktree.project)
            tree = worktree.git(bare)
            folder = await tree.own_folder()
            git_folders.follow_shallow(folder, bare)
            if not worktree.project.clone:
                for key, value in (
                    await repositories.large_file_settings(bare, sandboxed=bool(worktree.sandbox))
                ).items():
                    await tree("config", key, value)
            # A linked worktree of a clone shares the branch with the clone's owner.
            if order.base_branch and (git_folders.is_private(folder) or not worktree.project.clone):
                await git_folders.follow_branch(tree, folder, order.base_branch, order.commit)
            pulled = await _if_present(tree, next(iter(receipts.read(folder).commits), ""))
            landed = await _if_present(tree, order.merged_work)
            await self.conflicts.refresh(worktree)
            merged = await merging.merge_into(tree, order, pulled, landed)
            if order.upstream:
                next_base = await history.base_after(bare, worktree.base, order.commit)
                worktree = replace(worktree, synced=order.commit, next_base=next_base)
                await self._settled(await self.worktrees.save(worktree))
            name = worktree.name
            if merged.conflicts:
                await self.conflicts.begin(worktree, order.label)
                verb = "rebase" if order.rebase else "merge"
                raise merging.Conflicted(
                    f"{order.label} conflicts with {name} in {some(merged.conflicts)}",
                    f"The {verb} is left under way in {worktree.path}. `sync --resolve` hands it to the "
                    f"agent, and `git {verb} --abort` there goes back.",
                    await merging.describe(tree, order, merged.conflicts),
                )
            notices = [f"{name} {'now has' if merged.changed else 'already had'} {order.label}"]
            if merged.committed_work:
                notices.append(f"the uncommitted work of {name} was in the way, and has been committed")
            return notices + await self._follow_submodules(worktree, order)

    async def _follow_submodules(self, worktree: Worktree, order: api.MergeOrder) -> list[str]:
        """Checks out the submodules whose pins the merge has moved to the incoming commits."""
        notices: list[str] = []
        tree = worktree.git(await self.worktrees.repository(worktree.project))
        config = await tree.config() if order.submodules else {}
        identity = {key: config.get(key, "") for key in ("user.name", "user.email")}
        for each in order.submodules:
            folder = worktree.path / os.fsdecode(each.path)
            pinned = await tree.at(folder.parent).attempt("rev-parse", f"HEAD:./{folder.name}")
            if pinned.output.strip() != each.commit.encode():
                continue
            if await self.worktrees.place_submodules(worktree, [each], identity, notices.append):
                notices.append(f"{worktree.name} has moved its submodule {shown(each.path)}, which stays so")
        return notices

    async def _settled(self, worktree: Worktree) -> Worktree:
        """Makes `next_base` the base, if the last sync has been completed."""
        bare = await self.worktrees.repository(worktree.project)
        base = await worktree.base_under(worktree.git(bare), "HEAD")
        if base != worktree.base:
            await bare.set_refs({f"{worktree.results}/base": base})
            worktree = await self.worktrees.save(replace(worktree, base=base, synced="", next_base=""))
            self._update_records(worktree.id, worktree)
        return worktree

    def _check_idle(self, worktree: Worktree, force: bool) -> None:
        for job in self._jobs_inside(worktree):
            if not force and not job.exited and job.record.status.state == STATE_WORKING:
                name = job.record.name
                raise FleetError(
                    Code.JOB_RUNNING,
                    f"{name} is working, and its files would change under it",
                    f"`orca-fleet wait {name}` waits for its turn to end; --force goes ahead.",
                )
