"""Whether the relay may stop, and whether uninstalling it would lose anything."""

from collections.abc import Iterable
from dataclasses import dataclass

from orca_machine.git.packs import commit_id
from orca_proto.errors import Code, FleetError
from orca_proto.plurals import count
from orca_relay.alerts import outbox
from orca_relay.conversations.logins import Logins
from orca_relay.jobs.table import Jobs
from orca_relay.link.links import Links
from orca_relay.store.store import Store
from orca_relay.tasks import queued_task
from orca_relay.worktrees.worktrees import Worktrees

_SHOWN = 5


@dataclass
class ShutdownChecks:
    store: Store
    links: Links
    jobs: Jobs
    worktrees: Worktrees
    logins: Logins

    async def is_idle(self) -> bool:
        """Whether it has no task, running job or unsent alert, and only the caller is connected."""
        if await queued_task.unfinished(self.store) or not all(job.exited for job in self.jobs.loaded()):
            return False
        return not await outbox.any_pending(self.store) and len(self.links) == 1

    async def check_uninstall(self, stored_commits: Iterable[str]) -> None:
        jobs = [self.jobs.get(record.id) for record in self.jobs.records()]
        running = [job.record.name for job in jobs if not job.exited or await job.has_processes()]
        if running:
            how_many = count(len(running), "job still runs", "jobs still run")
            message = f"{how_many} there: {', '.join(running[:_SHOWN])}"
            raise FleetError(Code.JOB_RUNNING, message, "`orca-fleet stop` stops them.")
        if queued := await queued_task.unfinished(self.store):
            raise FleetError(
                Code.JOB_RUNNING,
                f"{count(queued, 'task is', 'tasks are')} queued there",
                "`orca-fleet tasks cancel` cancels them.",
            )
        if work := await self.worktrees.only_here(list(map(commit_id, stored_commits))):
            raise FleetError(
                Code.UNSAVED_WORK,
                f"some work exists only there: {'; '.join(work[:_SHOWN])}",
                "`orca-fleet pull` brings a worktree's work home, `worktrees remove --force` discards it, "
                "and `worktrees prune` empties the trash. In `shell HOST`, git can push or delete a branch.",
            )
        if accounts := await self.logins.with_conversations():
            raise FleetError(
                Code.UNSAVED_WORK,
                f"these accounts hold conversations that exist only there: {', '.join(accounts[:_SHOWN])}",
                "`orca-fleet accounts remove --force` deletes an account with its conversations.",
            )
        if len({link.key for link in self.links if not link.closed}) > 1:
            hint = "Remove the host there first."
            raise FleetError(Code.FAILED, "another controller is connected to it", hint)
