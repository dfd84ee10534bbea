"""Removing a job or a plan, and cleaning up. Each first says what would go."""

import asyncio
from collections import Counter
from collections.abc import Coroutine
from functools import partial
from operator import methodcaller
from typing import Any

from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.client.models.cleanup import Cleanup
from orca_fleet.client.models.results import WorktreeStatus
from orca_fleet.render import cleanup_text
from orca_fleet.render.layout import joined
from orca_fleet.top import calls
from orca_fleet.top.asking import Asking, explained
from orca_fleet.top.dialog import FRAME_COLUMNS, Dialog
from orca_fleet.top.operations import Operations
from orca_fleet.views import rows
from orca_machine.git.run import some
from orca_proto.errors import FleetError
from orca_proto.loss_kinds import LossKind
from orca_proto.plurals import count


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


def _cleanup_text(cleanup: Cleanup, width: int) -> str:
    """What goes comes first, as a dialog opens at its top."""
    tables = cleanup_text.summary(cleanup, width).split("\n\n")
    away = [f"{host} is not covered: {reason}" for host, reason in cleanup.uncovered.items()]
    return "\n\n".join([*reversed(tables), *away])


class _Table(Dialog):
    """As wide as the screen."""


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

        if job.work:
            dialog.say(f"{about}\n\nLooking at its worktree\u2026", keys)
        key = await (self._ask_while(dialog, examine()) if job.work else self._asking.ask(dialog))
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

    async def clean_up(self) -> str | None:
        dialog = _Table("Clean up", "Looking for what is finished and merged\u2026")
        planned: Cleanup | None = None

        async def survey() -> None:
            nonlocal planned
            try:
                call = methodcaller("clean", dry_run=True)
                found, _ = await self._operations.run_in_child("Looking for what to clean up", call)
            except FleetError as error:
                dialog.say(explained(error), {})
            else:
                planned = found
                text = _cleanup_text(found, dialog.app.size.width - FRAME_COLUMNS)
                dialog.say(text, {"y": "remove", "n": "leave it"} if found.removed else {})

        if await self._ask_while(dialog, survey()) != "y" or not planned:
            return None
        done, notices = await self._operations.run_in_child(
            "Cleaning up", methodcaller("clean", only=planned)
        )
        counts = Counter(each.kind for each in done.removed)
        said = "Removed " + (
            ", ".join(
                count(number, kind, "branches" if kind == "branch" else "") for kind, number in counts.items()
            )
            or "nothing"
        )
        meant = {(each.kind, each.name, each.id) for each in planned.removed}
        if stayed := [each for each in done.kept if (each.kind, each.name, each.id) in meant]:
            self._asking.tell(said, "\n".join(f"{each.name} stays: {each.reason}" for each in stayed))
            return None
        return joined("\n", said, *notices)

    async def _ask_while(self, dialog: Dialog, filling: Coroutine[Any, Any, None]) -> str | None:
        """The dialog opens at once, so that it has the keys while its text is on the way."""
        task = asyncio.create_task(filling)
        try:
            return await self._asking.ask(dialog)
        finally:
            task.cancel()
