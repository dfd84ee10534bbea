"""The client's call that cleans up."""

from collections.abc import Callable
from dataclasses import dataclass

from orca_fleet.client import idempotency
from orca_fleet.client.checkouts import Repository
from orca_fleet.client.jobs import JobCalls
from orca_fleet.client.listing import ListCalls
from orca_fleet.client.models.cleanup import Cleanup
from orca_fleet.client.part import Part
from orca_fleet.client.plans import PlanCalls
from orca_fleet.client.pull_merge import PullMergeCalls
from orca_fleet.client.worktrees import WorktreeCalls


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
        confirm: Callable[[Cleanup], bool] = lambda _: True,
        request_id: str | None = None,
    ) -> Cleanup:
        """Removes the jobs and plans that are over, with their worktrees and branches, if no work is lost.

        `confirm` is given what would be removed, and may decline. With `only`, which an earlier dry run
        gave, nothing goes that it did not list.
        """
        from orca_fleet.client.cleaner import Cleaner

        async def work() -> Cleanup:
            cleaner = Cleaner(self, host, repo, older_than, only)
            planned = await cleaner.plan()
            if dry_run:
                return planned
            return await cleaner.remove() if confirm(planned) else cleaner.declined()

        request = ("clean", host, repo and str(repo), older_than)
        state = self.connection.paths.state
        return await idempotency.once(state, None if dry_run else request_id, request, Cleanup, work)
