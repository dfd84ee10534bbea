"""The calls that the dashboard makes in a child process. It may have been started in any folder."""

import hashlib
import os
from dataclasses import dataclass
from typing import Unpack

from orca_fleet.client import checkouts, convert, receipts
from orca_fleet.client.fleet import AsyncFleet
from orca_fleet.client.listing import locate_one
from orca_fleet.client.models.jobs import Job
from orca_fleet.client.models.results import Merge, Unsaved, WorktreeStatus
from orca_fleet.client.starting import RunOptions
from orca_machine.git import work_trees
from orca_machine.git.checkout import Checkout
from orca_proto.errors import Code, FleetError
from orca_proto.v1.code_pb2 import WorktreesRequest


async def start(fleet: AsyncFleet, *, agent: str, host: str | None, **options: Unpack[RunOptions]) -> Job:
    if (folder := options.get("cwd")) is not None:
        # The orca-fleet.toml that applies is that folder's, and not that of the dashboard's.
        here = os.path.expanduser(folder)
        os.chdir(here if os.path.isdir(here) else "/")
    return await fleet.run(agent=agent, host=host, **options)


@dataclass(frozen=True)
class Conflict:
    """A merge has left one in the checkout."""

    error: FleetError
    # Of the checkout at that moment.
    digest: str


async def _digest(checkout: Checkout) -> str:
    changes = await checkout.git.attempt("diff", "--no-ext-diff", "--no-textconv", "--binary", "HEAD")
    return f"{await checkout.git.commit_of('HEAD')} {hashlib.sha256(changes.output).hexdigest()}"


async def _checkout(repo: str) -> Checkout:
    checkout = await checkouts.find(repo)
    assert checkout
    return checkout


async def merge(
    fleet: AsyncFleet,
    *,
    job: str,
    repo: str,
    branch: str | None,
    squash: bool,
    clean: bool,
    verify: bool,
    message: str | None,
) -> Merge | Conflict:
    """Only into the `branch` that the person was shown."""
    checkout = await _checkout(repo)
    if (now := await checkout.git.branch()) != branch:
        raise FleetError(Code.FAILED, f"{repo} is now on {now or 'no branch'}", "Nothing was merged.")
    try:
        return await fleet.merge(job, repo=repo, squash=squash, clean=clean, verify=verify, message=message)
    except FleetError as error:
        if error.code != Code.CONFLICT or not await work_trees.conflicts(checkout.git):
            raise
        return Conflict(FleetError(error.code, error.message, error.hint), await _digest(checkout))


async def undo_merge(_: AsyncFleet, *, repo: str, digest: str) -> None:
    checkout = await _checkout(repo)
    if await _digest(checkout) != digest:
        hint = "It is left as it is. `git reset --merge` there goes back, and drops what you have resolved."
        raise FleetError(Code.FAILED, f"{repo} has changed since the conflict", hint)
    await checkout.git.detached()("reset", "--merge")


async def examine(fleet: AsyncFleet, *, job: str) -> WorktreeStatus:
    """The job's worktree, with what exists nowhere else."""
    connection = fleet.connection
    entry = await locate_one(connection, job)
    await receipts.send_for_names(connection, [job])
    request = WorktreesRequest(host=entry.host, names=[entry.worktree.name], examine=True)
    found = convert.worktrees(await connection.results.ListWorktrees(request))
    for reason in found.uncovered.values():
        raise FleetError(Code.UNREACHABLE, f"{entry.host} does not answer: {reason}")
    if not found.worktrees:
        raise FleetError(Code.NOT_FOUND, "its worktree has been removed")
    if error := found.worktrees[0].error:
        raise FleetError(Code.FAILED, error)
    return found.worktrees[0]


async def remove_with_worktree(fleet: AsyncFleet, *, job: str, losing: list[Unsaved]) -> None:
    """Discards no more than the person was shown: the job may have done more before it stopped."""
    if losing:
        if (await fleet.job(job)).verdict != "exited":
            await fleet.stop(job)
        now = (await examine(fleet, job=job)).unsaved
        shown = [(each.kind, each.count, each.names) for each in losing]
        if any((each.kind, each.count, each.names) not in shown for each in now):
            raise FleetError(Code.FAILED, "its worktree has changed meanwhile", "Nothing was removed.")
    await fleet.remove(job, stop=True, worktree=True, force=bool(losing))
