"""Receipts tell a host which of a worktree's commits the user has, so that it may delete the worktree."""

import contextlib
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from orca_fleet.client import checkouts
from orca_fleet.client.connection import Connection
from orca_fleet.client.listing import reference
from orca_fleet.client.merge import pulled_work
from orca_fleet.client.merge.pulled_work import PulledWork
from orca_fleet.client.sources import call_with_code
from orca_machine.git.checkout import Checkout
from orca_machine.git.packs import commit_id
from orca_proto.errors import NO_ANSWER, FleetError
from orca_proto.v1.code_pb2 import Confirmation, WorktreeEntry, WorktreesRequest
from orca_proto.v1.workspace_pb2 import NewWorktree


async def stored_commits(
    connection: Connection, project_ids: Iterable[str], commits: Iterable[str]
) -> set[str]:
    """Those of `commits` that the user's repositories of these projects, or their submodules, hold."""
    asked, stored = list(map(commit_id, commits)), set[str]()
    found = {each.top: each for one in project_ids for each in await _checkouts_for(connection, one)}
    for checkout in found.values():
        stored |= await (await PulledWork.read(checkout)).among(asked)
    return stored


async def stored_branch_commits(connection: Connection, host: str) -> set[str]:
    """As `stored_commits`, of the branches on the host that have outlasted their worktrees."""
    kept = (await connection.results.ListWorktrees(WorktreesRequest(host=host, kept=True))).kept
    commits = [commit for each in kept for commit in each.commits]
    return await stored_commits(connection, [each.project_id for each in kept], commits)


async def send_for_host(connection: Connection, host: str | None) -> None:
    """For all its worktrees. None means every host."""
    listing = await connection.results.ListWorktrees(WorktreesRequest(host=host or ""))
    await _send_by_host(connection, listing.worktrees)


async def send_for_names(connection: Connection, names: Sequence[str], host: str | None = None) -> None:
    """For the worktrees of these jobs, groups or names. What cannot be found needs none."""
    entries: list[WorktreeEntry] = []
    for name in names:
        request = WorktreesRequest(names=[name], host=host or "")
        with contextlib.suppress(FleetError):
            entries += (await connection.results.Locate(request)).worktrees
    await _send_by_host(connection, entries)


async def send(
    connection: Connection,
    entries: Sequence[WorktreeEntry],
    checkout: Checkout | None = None,
    *,
    merged: Sequence[str] = (),
) -> None:
    """Says what the user's repositories hold now, and without `checkout`, where base branches are.

    `merged` are commits that the caller knows to be merged, as on a forge.
    """
    read: dict[Path, PulledWork] = {}
    for project_id in {entry.worktree.project.id for entry in entries}:
        found = [checkout] if checkout else await _checkouts_for(connection, project_id)
        for each in found:
            read[each.top] = read.get(each.top) or await PulledWork.read(each)
        own = next((each for each in found if each.project.id == project_id), None)
        tips = await own.git.refs("refs/heads") if own and not checkout else {}
        request, new_bases = Confirmation(), []
        for entry in entries:
            tree = entry.worktree
            if tree.project.id != project_id:
                continue
            receipt = request.receipts.add(worktree=reference(entry), commits=merged, merged=merged)
            for each in found:
                read[each.top].add_to(receipt, tree)
            tip = tips.get(f"refs/heads/{tree.base_branch}", tree.base)
            if tip != tree.base and not entry.running:
                receipt.base_tip = tip
                receipt.project.CopyFrom(tree.project)
                new_bases.append(NewWorktree(project=tree.project, commit=tip))
        confirm = partial(connection.results.Confirm, request)
        await call_with_code(connection, confirm, own, new_bases)


async def _send_by_host(connection: Connection, entries: Sequence[WorktreeEntry]) -> None:
    for host in {entry.host for entry in entries if entry.host}:
        try:
            await send(connection, [entry for entry in entries if entry.host == host])
        except FleetError as error:
            if error.code not in NO_ANSWER:  # the call that follows reports a host that is down
                raise


async def _checkouts_for(connection: Connection, project_id: str) -> list[Checkout]:
    """The repository that the user is in, and the one in which this project was last used."""
    found = [await pulled_work.remembered(connection.paths.state, project_id)]
    with contextlib.suppress(FleetError):
        found.insert(0, await checkouts.find(None))
    return list({each.top: each for each in found if each}.values())
