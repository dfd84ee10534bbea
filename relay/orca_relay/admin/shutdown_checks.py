"""Whether anything would be lost with the relay's files."""

from collections.abc import Iterable

from orca_machine.git.packs import commit_id
from orca_proto.errors import Code, FleetError
from orca_relay.parts import Parts
from orca_relay.tasks import queued_task

_SHOWN = 5


async def check_uninstall(parts: Parts, stored: Iterable[str]) -> None:
    if running := [job.record.name for job in parts.jobs.all() if not job.exited or await job.has_members()]:
        raise FleetError(
            Code.JOB_RUNNING,
            f"{len(running)} job(s) still run there: {', '.join(running[:_SHOWN])}",
            "`orca-fleet stop` stops them.",
        )
    if queued := await queued_task.unfinished(parts.store):
        raise FleetError(
            Code.JOB_RUNNING, f"{queued} task(s) are queued there", "`orca-fleet tasks cancel` cancels them."
        )
    if work := await parts.worktrees.only_here(list(map(commit_id, stored))):
        raise FleetError(
            Code.UNSAVED_WORK,
            f"some work exists only there: {'; '.join(work[:_SHOWN])}",
            "`orca-fleet pull` brings a worktree's work home, `worktrees remove --force` discards it, and "
            "`worktrees prune` empties the trash. In `shell HOST`, git can push or delete a branch.",
        )
    from orca_relay.conversations.logins import Logins  # slow to load, and most relays never need it

    if accounts := await Logins(parts).with_conversations():
        raise FleetError(
            Code.UNSAVED_WORK,
            f"these accounts hold conversations that exist only there: {', '.join(accounts[:_SHOWN])}",
            "`orca-fleet accounts remove --force` deletes an account with its conversations.",
        )
    if len({link.key for link in parts.links if not link.closed}) > 1:
        raise FleetError(Code.FAILED, "another controller is connected to it", "Remove the host there first.")
