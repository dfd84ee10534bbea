"""The client's calls that stop or remove all the jobs that fit."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from orca_fleet.client import cleanup_rules, idempotency, outcomes, receipts
from orca_fleet.client.checkouts import Repository
from orca_fleet.client.jobs import JobCalls
from orca_fleet.client.listing import ListCalls
from orca_fleet.client.models.cleanup import Cleanup
from orca_fleet.client.models.jobs import Job, PartialFailure
from orca_fleet.client.part import Part
from orca_fleet.client.plans import PlanCalls
from orca_fleet.client.pull_merge import PullMergeCalls
from orca_fleet.client.worktrees import WorktreeCalls
from orca_proto import job_variables, request_ids
from orca_proto.errors import Code
from orca_proto.v1.controller_pb2 import RemoveRequest


@dataclass
class CleanupCalls(Part):
    listing: ListCalls
    jobs: JobCalls
    worktrees: WorktreeCalls
    pulling: PullMergeCalls
    plans: PlanCalls

    async def clean(
        self,
        *,
        host: str | None = None,
        repo: Repository = None,
        older_than: float = 0,
        dry_run: bool = False,
        only: Cleanup | None = None,
        request_id: str | None = None,
    ) -> Cleanup:
        """Removes the jobs and plans that are over, with their worktrees and branches, if no work is lost.

        With `only`, which an earlier dry run gave, nothing goes that it did not list.
        """
        from orca_fleet.client.cleaner import Cleaner

        async def work() -> Cleanup:
            cleaner = Cleaner(self, host, repo, older_than, only)
            planned = await cleaner.survey()
            return planned if dry_run else await cleaner.remove()

        request = ("clean", host, repo and str(repo), older_than)
        state = self.connection.paths.state
        return await idempotency.once(state, None if dry_run else request_id, request, Cleanup, work)

    async def stop_all(
        self,
        *,
        host: str | None = None,
        repo: Repository = None,
        grace: float | None = None,
        request_id: str | None = None,
    ) -> list[Job]:
        """Stops every job that has not exited, or is coming back after a reboot. Plans are not cancelled."""

        async def choose() -> list[str]:
            jobs = await self.listing.jobs(host=host, repo=repo)
            running = [job for job in jobs if job.verdict != "exited" or job.recovery == "pending"]
            for plan in dict.fromkeys(filter(None, map(outcomes.plan_of, running))):
                self._notice(f"the plan {plan} may start more jobs; `orca-fleet tasks cancel {plan}` ends it")
            return [job.id for job in running if job.id != os.environ.get(job_variables.JOB)]

        ids = await self._chosen_once(request_id, ("stop", host, repo and str(repo)), choose)
        return await self.jobs.stop(*ids, grace=grace, request_id=request_id) if ids else []

    async def remove_exited(
        self,
        *,
        host: str | None = None,
        repo: Repository = None,
        worktree: bool = False,
        request_id: str | None = None,
    ) -> list[Job]:
        """Removes every job that is over, and with `worktree` its worktree. Notices name those that stay."""

        async def choose() -> list[str]:
            jobs = await self.listing.jobs(all=True, host=host, repo=repo)
            away = {each.name for each in await self.listing.hosts() if each.contact != "connected"}
            tasks = await self.plans.tasks() if any(job.task for job in jobs) else []
            unfinished = {task.name for task in tasks if task.state == "dispatched"}
            ids = []
            for job in (job for job in jobs if job.verdict == "exited"):
                reason = "its task has not ended" if job.task in unfinished else None
                if reason := reason or cleanup_rules.job_stays(job, away):
                    self._notice(f"{job.name} stays: {reason}")
                else:
                    ids.append(job.id)
            return ids

        ids = await self._chosen_once(request_id, ("rm", host, repo and str(repo)), choose)
        if not ids:
            return []
        if worktree:
            await receipts.send_for_host(self.connection, host)
        request = RemoveRequest(
            request_id=request_id or request_ids.generate(), jobs=ids, worktree=worktree, spare_leftovers=True
        )
        try:
            return self._jobs_in(await self.connection.controller.RemoveJobs(request))
        except PartialFailure as error:
            if error.code not in (Code.JOB_RUNNING, Code.UNSAVED_WORK):
                raise
            self._notice(error.message)
            left = {job.id for job in await self.listing.jobs(all=True, host=host)}
            return [job for job in error.jobs if job.id not in left]

    async def _chosen_once(
        self, request_id: str | None, request: object, choose: Callable[[], Awaitable[list[str]]]
    ) -> list[str]:
        """A repeat acts on the same jobs, and on none that has come since."""
        return await idempotency.once(self.connection.paths.state, request_id, request, list[str], choose)
