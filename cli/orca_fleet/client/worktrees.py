"""The client's calls about worktrees: listing, making, updating and removing them."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from orca_fleet.client import (
    checkouts,
    convert,
    idempotency,
    job_spec,
    receipts,
    remote_branches,
    sandboxes,
    sources,
)
from orca_fleet.client.checkouts import Repository
from orca_fleet.client.listing import locate, reference
from orca_fleet.client.merge import branch
from orca_fleet.client.models.jobs import Job
from orca_fleet.client.models.results import Trash, WorktreeListing, WorktreeStatus
from orca_fleet.client.part import Part, internal
from orca_machine.git.checkout import Checkout
from orca_proto import request_ids
from orca_proto.errors import Code, FleetError
from orca_proto.loss_kinds import LossKind
from orca_proto.names import check_name
from orca_proto.v1 import code_pb2 as api
from orca_proto.v1.model_pb2 import Intent
from orca_proto.v1.run_pb2 import RunRequest


def _is_prunable(worktree: WorktreeStatus) -> bool:
    saved = worktree.work in ("unchanged", "merged", "pulled")
    only_ignored = all(each.kind == LossKind.IGNORED for each in worktree.unsaved)
    return not worktree.running and (worktree.state == "removing" or (saved and only_ignored))


def raise_all(failures: list[FleetError], done: str) -> None:
    """As one error, if there are any. `done` says what did succeed."""
    if failures:
        lines = filter(None, [*map(str, failures), done])
        raise FleetError(failures[0].code, "\n  ".join(lines), failures[0].hint)


class WorktreeCalls(Part):
    async def worktrees(self, *, host: str | None = None) -> WorktreeListing:
        """Has each host examine its worktrees. `uncovered` has the hosts that could not be asked."""
        await receipts.send_for_host(self.connection, host)
        return await self._examine(api.WorktreesRequest(host=host or ""))

    async def create_worktree(
        self,
        name: str,
        *,
        host: str | None = None,
        labels: Mapping[str, str] | None = None,
        repo: Repository = None,
        base: str | None = None,
        branch: str | None = None,
        dirty: bool = False,
        sandbox: bool | None = None,
        request_id: str | None = None,
    ) -> WorktreeStatus:
        """Makes a worktree and runs its setup, as `run` would for an agent, but starts no job in it."""
        request = RunRequest(
            request_id=request_id or request_ids.generate(), name=check_name(name, "worktree"), labels=labels
        )
        source = await sources.read(self.connection, repo, base, branch, dirty=dirty, new_worktree=True)
        if not source.worktree:
            raise checkouts.outside_a_repository("Run it from one, or add --repo PATH.")
        request.host = source.host(host)
        request.intent.CopyFrom(job_spec.command([], source.env, tty=False))
        wanted = sandboxes.wanted({"sandbox": sandbox}, source.sandbox, by_default=source.sandbox_by_default)
        request.intent.MergeFrom(Intent(new_worktree=source.worktree, sandbox=wanted))
        create = self.connection.results.CreateWorktree
        answer = await sources.start_from(self.connection, source, create, request)
        found = await self._examine(api.WorktreesRequest(host=answer.hosts[0].name, names=[name]))
        if reason := next(iter(found.uncovered.values()), None):
            raise FleetError(Code.UNREACHABLE, f"{name} has been made, and then {reason}")
        if not found.worktrees:
            raise FleetError(Code.NOT_FOUND, f"this request made {name}, which has since been removed")
        return found.worktrees[0]

    async def remove_worktree(
        self, name: str, *, host: str | None = None, force: bool = False, request_id: str | None = None
    ) -> None:
        """Refuses while a job there has not exited, and, without `force`, if work would be lost."""
        await receipts.send_for_names(self.connection, [name], host)
        request = api.RemoveWorktreeRequest(
            request_id=request_id or request_ids.generate(),
            host=host or "",
            name=name,
            disposal=api.DISPOSAL_DISCARD if force else api.DISPOSAL_REFUSE,
        )
        self._jobs_in(await self.connection.results.RemoveWorktree(request))

    async def prune(
        self,
        *,
        host: str | None = None,
        older_than: float = 0,
        confirm: Callable[[WorktreeListing], bool] = lambda _: True,
        request_id: str | None = None,
    ) -> WorktreeListing:
        """Removes idle worktrees whose work is merged or pulled, with their ignored files, and the trash.

        `confirm` is given what would be removed, and may decline. Returns what was removed.
        """

        async def work() -> WorktreeListing:
            found = await self.worktrees(host=host)
            idle = [each for each in found.worktrees if each.idle_seconds >= older_than]
            trash = [each for each in found.trash if each.idle_seconds >= older_than]
            plan = replace(found, worktrees=list(filter(_is_prunable, idle)), trash=trash)
            if not confirm(plan):
                return replace(plan, worktrees=[], trash=[])
            failures = []
            items: list[WorktreeStatus | Trash] = [*plan.worktrees, *plan.trash]
            for each in items:
                try:
                    await self._prune_one(each)
                except FleetError as error:
                    failures.append(error)
            raise_all(failures, f"{len(items) - len(failures)} others were removed")
            return plan

        state = self.connection.paths.state
        return await idempotency.once(state, request_id, ("prune", host, older_than), WorktreeListing, work)

    async def sync(
        self,
        *jobs: str,
        ref: str | None = None,
        rebase: bool = False,
        force: bool = False,
        resolve: bool = False,
        repo: Repository = None,
        request_id: str | None = None,
    ) -> list[Job]:
        """Merges a local `ref`, by default each job's base branch, in their worktrees.

        A conflict stays there, and raises `conflict`. With `resolve` it goes to the job's agent instead.
        """
        entries = await locate(self.connection, *jobs)
        checkout = await checkouts.find_for(repo, entries)
        for entry in entries:
            await branch.inherit(checkout.git, entry.worktree.id, entry.worktree.earlier_ids)
        orders = [await _merge_order(checkout, entry, ref) for entry in entries]
        for order in orders:
            order.rebase, order.force, order.resolve = rebase, force, resolve
        # The receipts only avoid a conflict with a snapshot that was pulled.
        with contextlib.suppress(FleetError):
            await receipts.send(self.connection, [entry for entry in entries if entry.host], checkout)
        request = api.SyncRequest(request_id=request_id or request_ids.generate(), orders=orders)
        merge = partial(self.connection.with_progress, self.connection.results.Sync, request)
        branches = dict.fromkeys(order.base_branch for order in orders if order.base_branch)
        asking = asyncio.gather(*(remote_branches.notice_if_ahead(checkout.git, each) for each in branches))
        try:
            report = await sources.call_with_code(self.connection, merge, checkout, orders)
            with contextlib.suppress(FleetError):
                self.connection.notices(list(filter(None, await asking)))
        finally:
            asking.cancel()
        return self._jobs_in(report.listing)

    async def _examine(self, request: api.WorktreesRequest) -> WorktreeListing:
        request.examine = True
        return convert.worktrees(await self.connection.results.ListWorktrees(request))

    async def _prune_one(self, item: WorktreeStatus | Trash) -> None:
        if isinstance(item, Trash):
            await self.connection.results.EmptyTrash(api.TrashRequest(host=item.host, names=[item.name]))
        else:
            await self.dispose_worktree(item.host, item.id, api.DISPOSAL_DISCARD_IGNORED)

    @internal
    async def dispose_worktree(self, host: str, id: str, disposal: api.Disposal.ValueType) -> None:
        request = api.RemoveWorktreeRequest(
            request_id=request_ids.generate(), host=host, id=id, disposal=disposal
        )
        self._jobs_in(await self.connection.results.RemoveWorktree(request))


async def _merge_order(checkout: Checkout, entry: api.WorktreeEntry, ref: str | None) -> api.MergeOrder:
    from orca_fleet.client.merge import last_merge

    tree = entry.worktree
    base_ref = f"refs/heads/{tree.base_branch}"
    # The name comes from the host, and must not be read as a revision such as `main@{1}`.
    has_base = not (await checkout.git.attempt("show-ref", "--verify", "--quiet", base_ref)).status
    if ref is None and not has_base:
        raise FleetError(
            Code.BAD_INPUT, f"{tree.name} was not started from a branch that is here", "Add --from REF."
        )
    commit, full_name = await checkout.resolve(base_ref if ref is None else ref)
    # What comes from any other local branch, such as review fixes, counts as part of the job's work.
    on_base = has_base and await checkout.git.is_ancestor(commit, base_ref)
    return api.MergeOrder(
        merged_work=await last_merge.work_in(checkout.git, tree.id, commit),
        worktree=reference(entry),
        project=tree.project,
        commit=commit,
        submodules=await checkout.submodules(commit),
        label=ref or tree.base_branch,
        base_branch=tree.base_branch if full_name == base_ref else "",
        upstream=on_base or full_name.startswith("refs/remotes/"),
    )
