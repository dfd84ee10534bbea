"""The client's calls about worktrees: finding, making, updating and removing them."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Unpack

from orca_fleet.client import idempotency, job_spec
from orca_fleet.client.conversations import ConversationCalls
from orca_fleet.client.hosts import LoginOptions
from orca_fleet.client.merge import branch
from orca_fleet.client.models.hosts import Host
from orca_fleet.client.models.jobs import Job
from orca_fleet.client.models.results import Trash, Unsaved, WorktreeListing, WorktreeStatus
from orca_fleet.client.sources import Repository
from orca_machine.git.checkout import Checkout
from orca_proto import request_ids
from orca_proto.errors import Code, FleetError
from orca_proto.names import check_name, is_job_id
from orca_proto.v1 import code_pb2 as api
from orca_proto.v1.controller_pb2 import RemoveRequest
from orca_proto.v1.host_admin_pb2 import HostRequest
from orca_proto.v1.run_pb2 import RunRequest


def reference(entry: api.WorktreeEntry) -> api.WorktreeRef:
    return api.WorktreeRef(host=entry.host, id=entry.worktree.id)


def _status(entry: api.WorktreeEntry) -> WorktreeStatus:
    tree = entry.worktree
    return WorktreeStatus(
        name=tree.name,
        id=tree.id,
        host=entry.host,
        path=tree.path,
        branch=tree.branch,
        base=tree.base,
        state=entry.state,
        job=entry.jobs[-1] if entry.jobs else None,
        running=list(entry.running),
        size=entry.size,
        idle_seconds=entry.idle_seconds,
        work=entry.work or None,
        unsaved=[
            Unsaved(kind=each.kind, count=each.count, names=list(each.names), sizes=list(each.sizes))
            for each in entry.losses
        ],
        error=entry.error or None,
    )


def is_prunable(worktree: WorktreeStatus) -> bool:
    saved = worktree.work in ("unchanged", "merged", "pulled")
    only_ignored = all(each.kind == "ignored files" for each in worktree.unsaved)
    return not worktree.running and (worktree.state == "removing" or (saved and only_ignored))


class WorktreeCalls(ConversationCalls):
    async def worktrees(self, *, host: str | None = None) -> WorktreeListing:
        """Asks the hosts. `uncovered` has those that could not be asked."""
        await self._send_receipts_for(None, host)
        return await self._examine(api.WorktreesRequest(host=host or ""))

    async def remove(
        self,
        *jobs: str,
        stop: bool = False,
        worktree: bool = False,
        force: bool = False,
        request_id: str | None = None,
    ) -> list[Job]:
        """Removes exited jobs and their logs. `worktree` removes that too; `force`, even with work in it."""
        if worktree:
            await self._send_receipts_for(jobs)
        request = RemoveRequest(
            request_id=request_id or request_ids.generate(),
            jobs=jobs,
            stop=stop,
            worktree=worktree,
            force=force,
        )
        return self._jobs(await self.connection.call(lambda stub: stub.RemoveJobs(request)))

    async def remove_host(
        self, name: str, *, uninstall: bool = False, **options: Unpack[LoginOptions]
    ) -> Host:
        """Forgets the host. Its jobs and files stay there, unless `uninstall` finds that nothing is lost."""
        request = HostRequest(name=name, uninstall=uninstall)
        if uninstall and name in [host.name for host in await self.hosts()]:  # a repeat finds it gone
            await self._send_receipts_for(None, name)
            asking = api.WorktreesRequest(host=name, kept=True)
            kept = (await self._results(lambda stub: stub.ListWorktrees(asking))).kept
            commits = [commit for each in kept for commit in each.commits]
            request.stored.extend(await self._held_at_home([each.project_id for each in kept], commits))
        return await self._change_host("RemoveHost", request, options)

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
        request_id: str | None = None,
    ) -> WorktreeStatus:
        """Makes one as `run` would, setup and all, and starts nothing in it."""
        request = RunRequest(
            request_id=request_id or request_ids.generate(), name=check_name(name, "worktree"), labels=labels
        )
        source = await self._source(repo, base, branch, dirty=dirty, new_worktree=True)
        if not source.worktree:
            raise _outside_a_repository("Run it from one, or add --repo PATH.")
        request.host = source.host(host)
        request.intent.CopyFrom(job_spec.command([], source.env, tty=False, size=None))
        request.intent.new_worktree.CopyFrom(source.worktree)
        answer = await self._from_source(lambda stub: stub.CreateWorktree(request), source)
        found = await self._examine(api.WorktreesRequest(host=answer.hosts[0].name, names=[name]))
        for reason in found.uncovered.values():
            raise FleetError(Code.UNREACHABLE, f"{name} has been made, and then {reason}")
        if not found.worktrees:
            raise FleetError(Code.NOT_FOUND, f"this request made {name}, which has since been removed")
        return found.worktrees[0]

    async def remove_worktree(
        self, name: str, *, host: str | None = None, force: bool = False, request_id: str | None = None
    ) -> None:
        """Refuses while a job there has not exited, and, without `force`, if work would be lost."""
        await self._send_receipts_for([name], host)
        request = api.RemoveWorktreeRequest(
            request_id=request_id or request_ids.generate(),
            host=host or "",
            name=name,
            disposal=api.DISPOSAL_DISCARD if force else api.DISPOSAL_REFUSE,
        )
        self._jobs(await self._results(lambda stub: stub.RemoveWorktree(request)))

    async def prune(
        self,
        *,
        host: str | None = None,
        older_than: float = 0,
        confirm: Callable[[WorktreeListing], bool] = lambda _: True,
        request_id: str | None = None,
    ) -> WorktreeListing:
        """Removes idle worktrees whose work is merged or pulled, with their ignored files, and the trash.

        `confirm` is shown what would go, and may decline. Returns what went.
        """

        async def work() -> WorktreeListing:
            found = await self.worktrees(host=host)
            plan = replace(
                found,
                worktrees=[
                    each for each in found.worktrees if is_prunable(each) and each.idle_seconds >= older_than
                ],
                trash=[each for each in found.trash if each.idle_seconds >= older_than],
            )
            if not confirm(plan):
                return replace(plan, worktrees=[], trash=[])
            failures = []
            items: list[WorktreeStatus | Trash] = [*plan.worktrees, *plan.trash]
            for each in items:
                try:
                    await self._prune_one(each)
                except FleetError as error:
                    failures.append(error)
            if failures:
                went = f"{len(items) - len(failures)} others were removed"
                raise FleetError(failures[0].code, "\n  ".join([*map(str, failures), went]), failures[0].hint)
            return plan

        state = self.connection.paths.state
        return await idempotency.once(state, request_id, ("prune", host, older_than), WorktreeListing, work)

    async def sync(
        self,
        *jobs: str,
        ref: str | None = None,
        rebase: bool = False,
        force: bool = False,
        repo: Repository = None,
        request_id: str | None = None,
    ) -> list[Job]:
        """Merges a local `ref`, by default each job's base branch, in their worktrees.

        A conflict stays there, and raises `conflict`.
        """
        entries = await self._locate(*jobs)
        checkout = await self._checkout(repo, entries)
        for entry in entries:
            await branch.inherit(checkout.git, entry.worktree.id, entry.worktree.earlier_ids)
        orders = [await _merge_order(checkout, entry, ref) for entry in entries]
        for order in orders:
            order.rebase, order.force = rebase, force
            order.submodules.extend(await checkout.submodules(order.commit))
        with contextlib.suppress(FleetError):  # it only spares a conflict with a snapshot that was pulled
            await self._send_receipts([entry for entry in entries if entry.host], checkout)
        request = api.SyncRequest(request_id=request_id or request_ids.generate(), orders=orders)
        return self._jobs((await self._with_code(lambda stub: stub.Sync(request), checkout, orders)).listing)

    async def _examine(self, request: api.WorktreesRequest) -> WorktreeListing:
        request.examine = True
        listing = await self._results(lambda stub: stub.ListWorktrees(request))
        return WorktreeListing(
            worktrees=list(map(_status, listing.worktrees)),
            trash=[
                Trash(
                    name=each.name,
                    host=each.host,
                    path=each.path,
                    size=each.size,
                    idle_seconds=each.idle_seconds,
                )
                for each in listing.trash
            ],
            uncovered=dict(sorted(listing.uncovered.items())),
        )

    async def _prune_one(self, item: WorktreeStatus | Trash) -> None:
        if isinstance(item, Trash):
            await self._results(
                lambda stub: stub.EmptyTrash(api.TrashRequest(host=item.host, names=[item.name]))
            )
        else:
            await self._dispose(api.WorktreeRef(host=item.host, id=item.id), api.DISPOSAL_DISCARD_IGNORED)

    async def _dispose(self, worktree: api.WorktreeRef, disposal: api.Disposal.ValueType) -> None:
        request = api.RemoveWorktreeRequest(
            request_id=request_ids.generate(), host=worktree.host, id=worktree.id, disposal=disposal
        )
        self._jobs(await self._results(lambda stub: stub.RemoveWorktree(request)))

    async def _locate(self, *names: str, host: str | None = None) -> list[api.WorktreeEntry]:
        request = api.WorktreesRequest(names=names, host=host or "")
        entries = list((await self._results(lambda stub: stub.Locate(request))).worktrees)
        for entry in entries:  # both become parts of the names of refs here
            check_name(entry.worktree.name, "worktree")
            if not all(map(is_job_id, (entry.worktree.id, *entry.worktree.earlier_ids))):
                raise FleetError(
                    Code.FAILED, f"{entry.host} gave {entry.worktree.name} an id that is not one"
                )
        return entries

    async def _locate_one(self, name: str, host: str | None) -> api.WorktreeEntry:
        first, *others = entries = await self._locate(name, host=host)
        if others:
            which = ", ".join(each.worktree.name for each in entries[:5])
            raise FleetError(Code.BAD_INPUT, f"{name} is a group", f"Name one of its jobs: {which}.")
        return first

    async def _checkout(self, repo: Repository, entries: Sequence[api.WorktreeEntry]) -> Checkout:
        """The local repository, if it is one that these worktrees' work can belong to."""
        hint = "Run it from the repository that the job was started from, or add --repo PATH."
        if not (checkout := await job_spec.find_checkout(repo)):
            raise _outside_a_repository(hint)
        for tree in (entry.worktree for entry in entries):
            same = tree.project.id == checkout.project.id or tree.project.clone
            if not same and not await checkout.git.commit_of(tree.base):
                raise FleetError(Code.BAD_INPUT, f"{tree.name} does not come from {checkout.top}", hint)
        return checkout


def _outside_a_repository(hint: str) -> FleetError:
    return FleetError(Code.BAD_INPUT, "the current folder is not in a git repository", hint)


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
        label=ref or tree.base_branch,
        base_branch=tree.base_branch if full_name == base_ref else "",
        upstream=on_base or full_name.startswith("refs/remotes/"),
    )
