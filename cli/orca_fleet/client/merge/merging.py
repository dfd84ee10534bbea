"""Merging a job's work into the checkout.

The outcome is worked out first, away from the checkout and by the user's rules. Whatever can be refused is
refused then. The checkout moves to it in one step, which is undone if it fails or is interrupted.
"""

import contextlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from orca_fleet.client.merge import last_merge, undoable
from orca_fleet.client.merge.branch import USERS_REFS, Branch, MergeRecord, check_untracked, without_hooks
from orca_fleet.client.merge.merge_rules import MergeRules
from orca_machine.git import merges, staging, work_trees
from orca_machine.git.checkout import Checkout
from orca_machine.git.merges import Merged
from orca_machine.git.run import Git, failure, is_true, readable, some
from orca_machine.git.staging import Change
from orca_machine.git.user_rules import Options
from orca_machine.git.work_trees import GITLINK
from orca_proto.errors import Code, FleetError
from orca_proto.names import as_bytes
from orca_proto.v1.code_pb2 import Result


@dataclass(frozen=True)
class Incoming:
    """The work for one repository: the checkout's own, or a submodule."""

    checkout: Checkout
    branch: Branch
    result: Result
    # The result's commit, or the user's own commits on top of that.
    tip: str

    @property
    def prefix(self) -> str:
        """A submodule's path, with a trailing slash."""
        return os.fsdecode(self.result.path + b"/") if self.result.path else ""

    async def pull(self) -> list[str]:
        """Returns the refs of its side commits."""
        kept = await self.branch.keep(self.result.side)
        await self.branch.move(self.tip, self.result.commit)
        return kept


@dataclass(frozen=True)
class Outcome:
    files: int
    conflicts: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Plan:
    head: str
    # The work after the user's rules, and the bases of its merge.
    work: str
    bases: list[str]
    merged: Merged
    # If the user has committed on top of the job's own commit: what the rules make of that.
    job_end: str
    # Git would not find the base by itself.
    has_own_base: bool = False

    def record(self, top: Incoming, landed: str) -> MergeRecord:
        job = top.result.commit if self.job_end else ""
        return MergeRecord(self.bases[0], self.work, top.tip, top.result.base, landed, job, self.job_end)


async def merge(incoming: Sequence[Incoming], options: Options) -> Outcome | None:
    """The checkout's own comes first, then its submodules. None if the checkout has it all."""
    top, *inner = incoming
    async with contextlib.AsyncExitStack() as stack:
        rules = await MergeRules.of(top.checkout, top.result, options, stack)
        git, head = rules.git, await rules.git("rev-parse", "HEAD")
        if not (bases := await git.merge_bases(head, top.tip)):
            message = f"{top.branch.name} has no history in common with HEAD"
            raise FleetError(Code.BAD_INPUT, message, "Is this the right repository?")
        last = await last_merge.find(top.branch, top.result, top.tip, bases[0], head)
        earlier = last.base if last else None
        has_new_uncommitted = bool(last and last.has_new_uncommitted)
        if (last and last.is_same) or (bases == [top.tip] and not has_new_uncommitted):
            await pull_all(incoming)
            return None
        dropped = await _dropped_commits(top, git, options)
        base = top.result.base
        is_rewritten = not await git.is_ancestor(base, top.tip) and await git.is_ancestor(base, head)
        if options.squash and (dropped or is_rewritten):  # git's own base would not give what `diff` shows
            bases, earlier = [base], earlier or base
        if rules.config.get("merge.ff") == "only" and not options.squash and not earlier and bases != [head]:
            raise FleetError(
                Code.FAILED,
                f"merge.ff is `only`, and {options.name} lacks commits of yours",
                f"`orca-fleet sync {options.name} --rebase` puts its work on top of them; or use --squash.",
            )
        if rules.has_hooks:  # they may take minutes, so refuse early
            await _check_changes(git, await work_trees.changed(git, earlier or bases[0], top.tip))
        for each in reversed(inner):
            await _submodule_work(each, options, stack)
        plan = await _plan(top, rules, head, bases, earlier, has_new_uncommitted)
        if not plan:
            await pull_all(incoming)
            return None
        if is_rewritten and not earlier and not options.force:
            await _check_delivered(top, git, plan, options)
        paths = await _check(top, git, plan, options)
        final = await _final_commit(top, rules, options, plan) if plan.merged.clean else None
    if final and (tree := await git.tree_of(final)) != plan.merged.tree:  # a hook has changed files
        paths = await _check(top, git, replace(plan, merged=Merged(tree)), options)
    await pull_all(incoming)
    if not final:
        return await _leave_conflict(top, git, options, plan, paths)
    await _move_checkout(incoming, git, options, plan, final, paths)
    return Outcome(len(paths))


async def _dropped_commits(top: Incoming, git: Git, options: Options) -> list[str]:
    """The commits that the job was given, and that the user has since amended, rebased or taken back."""
    if not options.started_from or not await git.present([options.started_from]):
        return []
    listed = await git.lines("rev-list", options.started_from, "--not", "HEAD", *USERS_REFS, "--")
    outside = set(await git.walk([options.started_from], [top.tip])) if listed else set()
    dropped = [commit for commit in listed if commit not in outside]
    if dropped and not options.squash and not options.force:
        raise FleetError(
            Code.FAILED,
            f"{options.name} builds on commits that your branches no longer have, and would bring them back: "
            + some([commit[:7] for commit in dropped]),
            "--squash takes only its own changes, and --force merges those commits too. Nothing was changed.",
        )
    return dropped


async def _check_delivered(top: Incoming, git: Git, plan: _Plan, options: Options) -> None:
    """Git does not see what a job undid by amending or dropping a commit of the user's."""
    meant = await merges.from_bases(git, [top.result.base], plan.head, plan.work)
    if meant.clean and plan.merged.clean and meant.tree != plan.merged.tree:
        raise FleetError(
            Code.FAILED,
            f"{options.name} has rewritten commits of yours, so a merge would lack its changes to "
            + some(await work_trees.changed(git, plan.merged.tree, meant.tree)),
            "--squash takes what `diff` shows, and --force merges it as git would. Nothing was changed.",
        )


async def pull_all(incoming: Sequence[Incoming]) -> None:
    for each in reversed(incoming):
        await each.pull()


async def _submodule_work(inner: Incoming, options: Options, stack: contextlib.AsyncExitStack) -> None:
    """Puts it through that repository's own rules. The outer commits then pin what it became."""
    rules, result = await MergeRules.of(inner.checkout, inner.result, options, stack), inner.result
    if not options.squash:
        await rules.replay(result.commit)
    elif result.commit != result.base:
        tree = await rules.git.tree_of(await rules.as_one([result.base], result.commit))
        options.rewritten[result.commit] = await rules.commit(tree, [result.base], options.whole_message)


async def _plan(
    top: Incoming,
    rules: MergeRules,
    head: str,
    bases: list[str],
    earlier: str | None,
    has_new_uncommitted: bool,
) -> _Plan | None:
    git, options = rules.git, rules.options
    work = await (rules.as_one(bases, top.tip) if options.squash else rules.replay(top.tip))
    natural = await merges.bases_of(git, head, work)
    if natural == [work] and not has_new_uncommitted:
        return None
    job, job_end = top.result.commit, ""
    if job != top.tip and options.squash:
        job_end = await rules.as_one(await merges.bases_of(git, head, job), job)
    elif job != top.tip:
        job_end = options.rewritten.get(job, job)
    if earlier and (natural == [work] or not await git.is_ancestor(earlier, natural[0])):
        merged = await merges.from_bases(git, [earlier], head, work)
        plan = _Plan(head, work, [earlier], merged, job_end, has_own_base=True)
    elif natural == [head]:
        plan = _Plan(head, work, natural, Merged(await git.tree_of(work)), job_end)
    else:
        (merged,) = await merges.trees(git, [(head, work)])
        plan = _Plan(head, work, natural, merged, job_end)
    adds_nothing = plan.merged.clean and plan.merged.tree == await git.tree_of(head)
    return None if adds_nothing and (options.squash or plan.has_own_base) else plan


async def _final_commit(top: Incoming, rules: MergeRules, options: Options, plan: _Plan) -> str:
    if options.squash:
        return await rules.commit(plan.merged.tree, [plan.head], options.whole_message)
    if plan.has_own_base and await rules.git.is_ancestor(plan.work, plan.head):  # there is nothing to join
        message = options.message or f"Update the work of {options.name}"
        return await rules.commit(plan.merged.tree, [plan.head], message)
    # A message from -m needs a merge commit, unless the snapshot at the tip has taken it.
    tip_is_snapshot = top.tip == top.result.commit and top.tip != top.result.head
    needs_commit = options.message and not tip_is_snapshot
    may_fast_forward = not needs_commit and is_true(rules.config.get("merge.ff", "true"))
    if plan.bases == [plan.head] and not plan.has_own_base and may_fast_forward:
        return plan.work
    return await rules.commit(plan.merged.tree, [plan.head, plan.work], _merge_message(top, options))


def _merge_message(top: Incoming, options: Options) -> str:
    return options.message or f"Merge branch '{top.branch.name}'\n\n{options.summary}"


async def _check(top: Incoming, git: Git, plan: _Plan, options: Options) -> list[str]:
    """Raises if the checkout cannot take the merge. Returns the paths that change."""
    changes = await staging.changes_between(git, plan.head, plan.merged.tree)
    paths = list(dict.fromkeys([*(each.path for each in changes), *plan.merged.conflicts]))
    await _check_changes(git, paths, staged_too=not plan.merged.clean)
    await check_writable(git, changes, top.branch.name)
    if links := [each.path for each in changes if each.mode == GITLINK and not each.before]:
        listed = await git.attempt("config", "-z", "--blob", f"{plan.merged.tree}:.gitmodules", "--list")
        values = {entry.partition("\n")[2] for entry in os.fsdecode(listed.output).split("\0")}
        if (strays := [path for path in links if path not in values]) and not options.force:
            raise FleetError(
                Code.FAILED,
                f"{options.name} has committed {some(strays)} as a repository, without its files",
                "Have the job make it a submodule, or remove its .git and add the files. "
                "--force merges it as it is.",
            )
    return paths


async def _check_changes(git: Git, paths: Sequence[str], *, staged_too: bool = False) -> None:
    """`staged_too` is for a conflict, whose commit would take in whatever is staged."""
    async with work_trees.scratch_index(git) as scratch:
        await work_trees.clear_flags(scratch, (await work_trees.read_index(scratch)).overlooked(git.folder))
        options = ("--porcelain", "--no-renames", "-uno", "--ignore-submodules=all")
        changes = {entry[3:]: entry[0] != " " for entry in await scratch.entries("status", *options)}
    blocked = work_trees.touching(changes, paths)
    if staged_too:
        blocked += [path for path, is_staged in changes.items() if is_staged and path not in blocked]
    if blocked:
        raise FleetError(
            Code.BAD_INPUT,
            f"your uncommitted changes are in the way of the merge: {some(blocked)}",
            "Commit or stash them, then try again. Nothing was changed.",
        )


async def check_writable(git: Git, changes: Sequence[Change], label: str) -> None:
    """Raises if an untracked file is in the way of the changes, or the disk has no room for them."""
    written = [each for each in changes if not each.is_deleted]
    await check_untracked(git, [each.path for each in written], label)
    blobs = [each.blob for each in written if each.mode != GITLINK]
    sizes = await git.lines("cat-file", "--batch-check=%(objectsize)", stdin=blobs) if blobs else []
    if sum(int(size) for size in sizes if size.isdigit()) > shutil.disk_usage(git.folder).free:
        raise FleetError(
            Code.NO_SPACE, f"the disk of {git.folder} has no room for the merged files", "Free some space."
        )


@dataclass(frozen=True)
class _Move:
    git: Git
    pin: str
    paths: list[str]


async def _submodule_moves(
    git: Git, before: str, after: str, options: Options, prefix: str = ""
) -> list[_Move]:
    """The submodules that are checked out where `before` pins them, and that `after` pins elsewhere."""
    moves = []
    for change in await staging.changes_between(git, before, after):
        if change.mode != GITLINK or not change.before or not (git.folder / change.path / ".git").exists():
            continue
        inner, name = without_hooks(Git(git.folder / change.path, git.env)).detached(), prefix + change.path
        try:
            if await inner.commit_of("HEAD") != change.before or not await inner.present([change.blob]):
                raise FleetError(Code.FAILED, "it is at another commit, or lacks the new one")
            paths = await work_trees.changed(inner, change.before, change.blob)
            await _check_changes(inner, paths)
            written = await work_trees.changed(inner, change.before, change.blob, "d")
            await check_untracked(inner, written, name)
        except FleetError as error:
            options.notice(f"the submodule {readable(name)} is left for `git submodule update`: {error}")
            continue
        moves.append(_Move(inner, change.blob, paths))
        moves += await _submodule_moves(inner, change.before, change.blob, options, f"{name}/")
    return moves


async def _move_checkout(
    incoming: Sequence[Incoming], git: Git, options: Options, plan: _Plan, final: str, paths: list[str]
) -> None:
    top, git = incoming[0], git.detached()
    moves = await _submodule_moves(git, plan.head, final, options)

    async def work() -> None:
        if await git("rev-parse", "HEAD") != plan.head:
            raise FleetError(Code.FAILED, "HEAD has moved during the merge", "Try again.")
        action = git.using("merge.verifySignatures=false", GIT_REFLOG_ACTION=f"merge {top.branch.name}")
        await action("merge", "--quiet", "--ff-only", "--no-squash", "--commit", final)
        for move in moves:
            await move.git("checkout", "--quiet", "--detach", move.pin)
        if await git("rev-parse", "HEAD") != final:
            raise FleetError(Code.FAILED, f"git did not move the checkout to the work of {options.name}")
        await _record(top, plan.record(top, final if options.squash else plan.work), options)
        for each in incoming[1:]:
            rewritten = options.rewritten.get(each.result.commit, each.result.commit)
            await _record(each, MergeRecord(each.result.base, rewritten, each.tip, landed=rewritten), options)

    await undoable.change([(git, paths), *((move.git, move.paths) for move in moves)], work)
    for each in (inner for inner in incoming[1:] if inner.result.commit != inner.result.base):
        name = readable(os.fsdecode(each.result.path))
        options.notice(
            f"the submodule {name} has new commits, on {each.branch.name}; push them with this merge"
        )


async def _record(incoming: Incoming, record: MergeRecord, options: Options) -> None:
    branch = incoming.branch
    await branch.record_merge(record)
    # So that git knows it as merged. A submodule's commit may have nothing else to hold it.
    if record.end != incoming.tip and (incoming.result.path or not options.squash):
        await branch.git.detached().attempt("branch", "--force", "--no-track", branch.name, record.end)


async def _leave_conflict(
    top: Incoming, git: Git, options: Options, plan: _Plan, paths: list[str]
) -> Outcome:
    """Leaves the conflict in the checkout as `git merge` would, for the user to resolve and commit."""
    git = git.detached().using(**{f"GITHEAD_{plan.work}": top.branch.name})
    folder = await git.own_folder()

    async def work() -> Sequence[str]:
        if plan.has_own_base:
            await git.attempt("update-index", "-q", "--refresh")
            finished = await git.attempt("merge-recursive", *plan.bases, "--", "HEAD", plan.work)
        else:
            how = ["--squash", "--ff"] if options.squash else ["--no-squash", "--no-ff", "--no-commit"]
            name = top.branch.name if plan.work == top.tip else plan.work
            finished = await git.attempt("merge", "--quiet", "--no-edit", *how, name)
        conflicts = await work_trees.conflicts(git)
        if finished.status > 1 or (finished.status and not conflicts and not (folder / "MERGE_MSG").exists()):
            raise failure("merge", finished)
        if options.squash:
            (folder / "SQUASH_MSG").write_bytes(as_bytes(f"{options.whole_message}\n"))
        else:
            (folder / "MERGE_HEAD").write_text(f"{plan.work}\n")
            (folder / "MERGE_MSG").write_bytes(as_bytes(f"{_merge_message(top, options).strip()}\n"))
        await top.branch.record_merge(plan.record(top, "" if options.squash else plan.work))
        return conflicts or plan.merged.conflicts or paths

    conflicted = await undoable.change([(git, paths)], work)
    return Outcome(len(paths), [readable(path) for path in conflicted])
