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


class Receipts:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def stored_commits(self, project_ids: Iterable[str], commits: Iterable[str]) -> set[str]:
        """Those of `commits` that the user's repositories of these projects, or their submodules, hold."""
        asked, stored = list(map(commit_id, commits)), set[str]()
        found = {each.top: each for one in project_ids for each in await self._checkouts_for(one)}
        for checkout in found.values():
            stored |= await (await PulledWork.read(checkout)).among(asked)
        return stored

    async def stored_branch_commits(self, host: str) -> set[str]:
        """As `stored_commits`, of the branches on the host that have outlasted their worktrees."""
        kept = (await self._connection.results.ListWorktrees(WorktreesRequest(host=host, kept=True))).kept
        commits = [commit for each in kept for commit in each.commits]
        return await self.stored_commits([each.project_id for each in kept], commits)

    async def send_for_host(self, host: str | None) -> None:
        """For all its worktrees. None means every host."""
        listing = await self._connection.results.ListWorktrees(WorktreesRequest(host=host or ""))
        await self._send_by_host(listing.worktrees)

    async def send_for_names(self, names: Sequence[str], host: str | None = None) -> None:
        """For the worktrees of these jobs, groups or names. What cannot be found needs none."""
        entries: list[WorktreeEntry] = []
        for name in names:
            request = WorktreesRequest(names=[name], host=host or "")
            with contextlib.suppress(FleetError):
                entries += (await self._connection.results.Locate(request)).worktrees
        await self._send_by_host(entries)

    async def send(self, entries: Sequence[WorktreeEntry], checkout: Checkout | None = None) -> None:
        """Says what the user's repositories hold now, and without `checkout`, where base branches are."""
        read: dict[Path, PulledWork] = {}
        for project_id in {entry.worktree.project.id for entry in entries}:
            found = [checkout] if checkout else await self._checkouts_for(project_id)
            for each in found:
                read[each.top] = read.get(each.top) or await PulledWork.read(each)
            own = next((each for each in found if each.project.id == project_id), None)
            tips = await own.git.refs("refs/heads") if own and not checkout else {}
            request, new_bases = Confirmation(), []
            for entry in entries:
                tree = entry.worktree
                if tree.project.id != project_id:
                    continue
                receipt = request.receipts.add(worktree=reference(entry))
                for each in found:
                    read[each.top].add_to(receipt, tree)
                tip = tips.get(f"refs/heads/{tree.base_branch}", tree.base)
                if tip != tree.base and not entry.running:
                    receipt.base_tip = tip
                    receipt.project.CopyFrom(tree.project)
                    new_bases.append(NewWorktree(project=tree.project, commit=tip))
            confirm = partial(self._connection.results.Confirm, request)
            await call_with_code(self._connection, confirm, own, new_bases)

    async def _send_by_host(self, entries: Sequence[WorktreeEntry]) -> None:
        for host in {entry.host for entry in entries if entry.host}:
            try:
                await self.send([entry for entry in entries if entry.host == host])
            except FleetError as error:
                if error.code not in NO_ANSWER:  # the call that follows reports a host that is down
                    raise

    async def _checkouts_for(self, project_id: str) -> list[Checkout]:
        """The repository that the user is in, and the one in which this project was last used."""
        found = [await pulled_work.remembered(self._connection.paths.state, project_id)]
        with contextlib.suppress(FleetError):
            found.insert(0, await checkouts.find(None))
        return list({each.top: each for each in found if each}.values())
