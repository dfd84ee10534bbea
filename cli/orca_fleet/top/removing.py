"""Removing a job or a plan, and cleaning up. Each first says what would go."""

import asyncio
from functools import partial
from operator import methodcaller

from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.client.models.results import WorktreeStatus
from orca_fleet.render.layout import joined
from orca_fleet.top import calls
from orca_fleet.top.asking import Asking
from orca_fleet.top.dialog import Dialog
from orca_fleet.top.operations import Operations
from orca_fleet.views import rows
from orca_machine.git.run import some
from orca_proto.errors import FleetError
from orca_proto.loss_kinds import LossKind


def _losses(found: WorktreeStatus) -> str:
    if not found.unsaved:
        work = "is unchanged" if found.work == "unchanged" else f"has only work that is {found.work}"
        return f"Its worktree {work}, so nothing would be lost with it."
    listed = [f"  {each.kind} ({each.count}): {some(each.names, each.count)}" for each in found.unsaved]
    has_commits = any(each.kind == LossKind.COMMITS for each in found.unsaved)
    return joined(
        "\n",
        "These are only in its worktree, and would go with it:",
        *listed,
        "Its commits would stay on a branch of the host's repository." if has_commits else None,
    )


class Removing:
    def __init__(self, fleet: AsyncFleet, asking: Asking, operations: Operations) -> None:
        self._fleet, self._asking, self._operations = fleet, asking, operations

    async def remove(self, job: rows.JobRow) -> str | None:
        about = joined(
            " ",
            None if job.verdict == "exited" else "It is stopped first.",
            "Its log is deleted.",
            "Its pull request is left as it is." if job.work and job.work.has_pull_request else None,
        )
        keys = {"y": "remove only the job" if job.work else "remove"}
        dialog = Dialog(f"Remove {job.name} on {job.host}?", about, keys)
        found: WorktreeStatus | None = None

        async def examine() -> None:
            nonlocal found
            try:
                call = partial(calls.examine, job=job.id)
                found, _ = await self._operations.run_in_child(f"Looking at {job.name}", call)
            except FleetError as error:
                dialog.say(f"{about}\n\nIts worktree cannot be examined, and stays: {error.message}", keys)
                return
            if others := [each for each in found.running if each not in (job.name, job.id)]:
                dialog.say(f"{about}\n\nIts worktree stays, as {some(others)} runs there.", keys)
            else:
                # Another key, so that habit alone discards nothing.
                more = {"W": "discard its worktree too"} if found.unsaved else {"w": "its worktree too"}
                dialog.say(f"{about}\n\n{_losses(found)}", keys | more)

        looking = None
        if job.work:
            dialog.say(f"{about}\n\nLooking at its worktree\u2026", keys)
            looking = asyncio.create_task(examine())
        try:
            key = await self._asking.ask(dialog)
        finally:
            if looking:
                looking.cancel()
        if not key:
            return None
        title = f"Removing {job.name}"
        if key == "y" or not found:
            await self._operations.run(title, self._fleet.remove(job.id, stop=True))
            return f"Removed {job.name}" + ("; its worktree stays" if job.work else "")
        call = partial(calls.remove_with_worktree, job=job.id, losing=found.unsaved)
        _, notices = await self._operations.run_in_child(title, call)
        return joined("\n", f"Removed {job.name} and its worktree", *notices)

    async def remove_plan(self, plan: str) -> str | None:
        text = "Its tasks and jobs go. It stays if it is running, or has results that you have not pulled."
        if not await self._asking.confirm(f"Remove the plan {plan}?", text, "remove"):
            return None
        await self._operations.run_in_child(f"Removing {plan}", methodcaller("remove_plan", plan))
        return f"Removed {plan}"
