"""The job that works on an attempt: starting it, sending it back to work, and replacing it after a reboot.

`assignment.job` is the id of the latest such job that the task knows of.
"""

import asyncio
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from orca_machine.files.worker_reports import Reports
from orca_proto.errors import Code, FleetError
from orca_proto.prompts import prompt_id
from orca_proto.v1.code_pb2 import MergeOrder, WorktreeRef
from orca_proto.v1.model_pb2 import RECOVERY_HELD, RECOVERY_PENDING, Intent, JobRecord
from orca_proto.v1.relay_pb2 import StartJobRequest
from orca_relay.agents.delivery.prompt_store import Outcome, PromptStore
from orca_relay.agents.status.agent_state import EXITED_FIRST
from orca_relay.conversations.resuming import Resumer, new_job_id
from orca_relay.jobs import unattended
from orca_relay.jobs.job import Job
from orca_relay.jobs.table import Jobs
from orca_relay.launch.prompts import Prompts
from orca_relay.launch.running_agents import RunningAgents
from orca_relay.launch.starting import Starter
from orca_relay.launch.successors import Successors
from orca_relay.paths import RelayPaths
from orca_relay.reboots import rules
from orca_relay.reboots.recovery import Recovery
from orca_relay.tasks import worker_prompts
from orca_relay.tasks.event_outbox import EventOutbox
from orca_relay.tasks.queued_task import QueuedTask
from orca_relay.tasks.results import TaskResults
from orca_relay.tasks.worker_monitor import REMINDED
from orca_relay.worktrees.merging import Conflicted

# After a disk's error, so that the attempts that the runner skips outlast ten seconds of trouble.
_DISK_PAUSE_SECONDS = 0.5
# In `Assignment.notified`, once an existing job has been given the task.
_BRIEFED = "briefed"
_BEGUN = "You have worked on this before, in a conversation that is lost. What you changed is in this folder."


class Skipped(Exception):
    """Nothing ran, so no attempt is spent."""


def was_rebooted(job: Job) -> bool:
    """A reboot has ended it, and it may still go on."""
    return job.record.recovery in (RECOVERY_PENDING, RECOVERY_HELD)


@dataclass
class Workers:
    paths: RelayPaths
    jobs: Jobs
    starter: Starter
    agents: RunningAgents
    prompts: Prompts
    successors: Successors
    resumer: Resumer
    recovery: Recovery
    outbox: EventOutbox
    results: TaskResults

    async def start(self, queued: QueuedTask) -> None:
        if queued.uses_existing_job:
            queued.assignment.job = await self._prompt_existing_job(queued)
        else:
            await self._start(queued)
            queued.assignment.job = queued.job_id

    async def find(self, queued: QueuedTask) -> Job | None:
        job = self.jobs.find(queued.assignment.job or queued.job_id)
        if job and (job.record.recovery or queued.assignment.fix_prompt):
            job = await self.recovery.latest(job)
            queued.assignment.job = queued.assignment.job and job.record.id
        return job

    async def set_to_work(self, queued: QueuedTask, job: Job) -> Job:
        """Passes on a fix that is due, and replaces a job that has to go on and has exited."""
        assignment = queued.assignment
        if queued.uses_existing_job:
            job = await self._existing_job(job.record.id)
        if assignment.fix_prompt:
            await self._queue_fix(queued, job)
        if job.exited and not queued.uses_existing_job and await self._has_to_go_on(queued, job):
            job = await self._replace(queued, job)
            if REMINDED in assignment.notified:  # the reboot may have kept that from arriving
                assignment.notified.remove(REMINDED)
        if (assignment.job, assignment.fix_prompt) != (job.record.id, ""):
            assignment.job, assignment.fix_prompt = job.record.id, ""
            await self.outbox.save(queued)
        return job

    async def end(self, queued: QueuedTask, job: Job) -> bool:
        """Ends the job's part in the task. Returns whether it had left commands running."""
        if queued.uses_existing_job:
            return False
        if was_rebooted(job):
            await self.recovery.give_up(job)
        return await unattended.end(job)

    def _intent(self, queued: QueuedTask, *more_prompt: str) -> Intent:
        assignment, plan = queued.assignment, queued.plan
        intent = Intent(env=plan.env, task=queued.name, parent=plan.owner)
        intent.MergeFrom(assignment.task.resolver if queued.is_resolving else assignment.task.intent)
        if intent.agent.agent:
            intent.agent.rows.CopyFrom(plan.rows)
            intent.agent.prompt = worker_prompts.first_prompt(
                queued.name, assignment, self.paths.cli, *more_prompt
            )
        return intent

    async def _start(self, queued: QueuedTask) -> None:
        has_worktree = queued.is_resolving or not queued.assignment.task.intent.WhichOneof("workspace")
        worktree = await self.results.new_worktree(queued) if has_worktree else None
        intent = self._intent(queued)
        intent.MergeFrom(Intent(new_worktree=worktree))
        folder = self.paths.jobs / queued.job_id
        if not self.jobs.find(queued.job_id):
            Reports(folder / "reports").open()
        try:
            receipt = await self.starter.start(
                StartJobRequest(
                    job=queued.job_id, name=queued.job_name, group=queued.plan.name, intent=intent
                )
            )
        except FleetError as error:
            if self.jobs.find(queued.job_id):
                return
            if folder.exists():
                shutil.rmtree(folder)
            if is_disk_error := isinstance(error.__cause__, OSError):
                await asyncio.sleep(_DISK_PAUSE_SECONDS)
            if is_disk_error or queued.adopted == queued.job_id or error.code == Code.NAME_TAKEN:
                raise Skipped(error.message) from None
            raise
        queued.assignment.remarks.extend(receipt.notices)

    async def _has_to_go_on(self, queued: QueuedTask, job: Job) -> bool:
        if queued.must_stop or not (was_rebooted(job) or queued.assignment.fix_prompt):
            return False
        has_finished = (
            job.record.agent and not queued.assignment.fix_prompt and Reports(job.folder / "reports").done()
        )
        return not has_finished or await self.recovery.has_work(job)

    async def _replace(self, queued: QueuedTask, job: Job) -> Job:
        """An agent whose conversation cannot be resumed begins a new one, in the same folder."""
        by_hand = job.record.recovery == RECOVERY_HELD
        try:
            receipt = await self.recovery.go_on(job, by_hand=by_hand)
        except FleetError as error:
            if not job.record.agent:
                raise
            store = PromptStore(job.folder)
            owed = [store.text(each.id) for each in self.prompts.kept(job) if each.outcome.owed]
            given = JobRecord(reboots=0 if by_hand else rules.reboots_in_a_row(job.record))
            receipt = await self.successors.start(
                job, self._intent(queued, _BEGUN, *owed), new_job_id(), given
            )
            store.clear()
            queued.assignment.remarks.append(f"it went on in a new conversation, as {error.message}")
        return self.jobs.get(receipt.job.id)

    async def _queue_fix(self, queued: QueuedTask, job: Job) -> None:
        assignment, store = queued.assignment, PromptStore(job.folder)
        fix_id = prompt_id(assignment.id, queued.job_id, str(assignment.number), str(assignment.fixes_used))
        if store.has(fix_id) or store.was_delivered(fix_id):
            return
        Reports((job.folder / "reports").resolve()).reopen()
        try:
            if job.exited:
                raise job.exited_error()
            await self.agents.driver(job).queue(assignment.fix_prompt, fix_id)
        except FleetError:
            await unattended.outlast_shutdown(job)
            if not job.exited:
                raise
            path = store.put(fix_id, assignment.fix_prompt, Outcome(reason=EXITED_FIRST, owed=True))
            await asyncio.to_thread(store.sync, path)

    async def _existing_job(self, job_id: str) -> Job:
        """It comes back after a reboot as any agent does. Its reports were in /tmp, which is emptied."""
        job = self.jobs.get(job_id)
        if (link := job.folder / "reports").is_symlink() and not link.exists():
            Reports(link.resolve()).open()
        job = await self.recovery.settled(job_id)
        return await self.resumer.wake(job) if job.record.hibernated else job

    async def _prompt_existing_job(self, queued: QueuedTask) -> str:
        """Merges the needs' results into the agent's own worktree, and gives it the task. Returns its id."""
        assignment, job = queued.assignment, await self._existing_job(queued.job_id)
        if _BRIEFED in assignment.notified:
            return job.record.id
        driver = self.agents.driver(job)
        if job.record.worktree.project.id == queued.plan.code.project.id and not assignment.HasField(
            "own_conflict"
        ):
            await self._merge_needs(queued, job)
        Reports(self._reports_in_tmp(job)).open()
        assignment.notified.append(_BRIEFED)
        await self.outbox.save(queued)
        await driver.prompt(worker_prompts.first_prompt(queued.name, assignment, self.paths.cli))
        return job.record.id

    async def _merge_needs(self, queued: QueuedTask, job: Job) -> None:
        """With `resolve` they have been joined already, so that there is at most one conflict."""
        assignment, tree = queued.assignment, job.record.worktree
        commits = {need.commit: need.task for need in assignment.needs if need.commit}
        if commits and assignment.task.resolve:
            commits = {await self.results.start_commit(queued): ", ".join(commits.values())}
        for commit, label in commits.items():
            merge = MergeOrder(
                worktree=WorktreeRef(id=tree.id), project=tree.project, commit=commit, label=label
            )
            try:
                await self.jobs.worktrees.merge(merge)
            except Conflicted as error:
                if not assignment.task.resolve:
                    raise
                assignment.own_conflict.CopyFrom(error.conflict)

    def _reports_in_tmp(self, job: Job) -> Path:
        """An agent whose sandbox was set up before the task came can write only to our folders in /tmp."""
        runtime, link = self.paths.runtime, job.folder / "reports"
        for old in runtime.glob("*.reports"):
            if not self.jobs.find(old.stem):
                shutil.rmtree(old, ignore_errors=True)
        if not os.path.lexists(link):
            link.symlink_to(runtime / f"{job.record.id}.reports")
        return link.resolve()
