"""Pushing a job's work to a branch of a remote, by the user's rules. The client and the controller both do.

- What someone else has done to the branch is never undone, whether they have added commits or dropped some.
  The job gets that before anything is pushed, and again if it has lost it.
- A push only adds commits. Where `may_replace` allows it, a job that has rewritten its history replaces the
  history of a branch that nobody else has pushed to.
- A push is recorded before it is made, so one whose outcome is unknown is never taken for someone else's.
"""

import copy
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from orca_machine.git import merges, outgoing, user_rules, work_trees
from orca_machine.git.packs import commit_id
from orca_machine.git.remotes import RemoteRepository
from orca_machine.git.run import Git, some
from orca_machine.git.user_rules import Rules
from orca_proto.errors import Code, FleetError
from orca_proto.side_commits import DIRTY_START, Side, label
from orca_proto.v1.code_pb2 import MergeOrder, Result
from orca_proto.v1.pull_requests_pb2 import Publication, Push, RemoteBranch
from orca_proto.v1.workspace_pb2 import Remote

# How often in a row someone may get a push in ahead of ours.
TRIES = 3
# Enough to cover a few pushes in a row that fail.
_PUSHES_KEPT = 8
_NOBODY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "orca-fleet"), ("EMAIL", "orca-fleet@localhost"))
}


class Behind(Exception):
    """The job lacks what someone else has done to the branch. Merging these into its worktree mends that."""

    def __init__(self, *orders: MergeOrder) -> None:
        self.orders = orders


def add_push(branch: RemoteBranch, push: Push) -> None:
    """The last confirmed one always stays."""
    others = [each for each in branch.pushes if (each.commit, each.work) != (push.commit, push.work)]
    last = [each for each in others if each.confirmed][-1:]
    kept = [each for each in others if each in last or each in others[1 - _PUSHES_KEPT :]]
    pushes = RemoteBranch(pushes=[*kept, push]).pushes
    branch.ClearField("pushes")
    branch.pushes.extend(pushes)


def find_branch(publication: Publication, remote: Remote, name: str) -> RemoteBranch | None:
    same = (each for each in publication.branches if push_url(each.remote) == push_url(remote))
    return next((each for each in same if each.name == name), None)


def push_url(remote: Remote) -> str:
    return remote.push_url or remote.url


def merge_branch(publication: Publication, given: RemoteBranch) -> None:
    """Records the newest push of `given`. The branch then comes last."""
    branch = RemoteBranch(remote=given.remote, name=given.name)
    if known := find_branch(publication, given.remote, given.name):
        branch.pushes.extend(known.pushes)
        publication.branches.remove(known)
    add_push(branch, given.pushes[-1])
    publication.branches.append(branch)


def last_push(branch: RemoteBranch) -> Push:
    return next((each for each in reversed(branch.pushes) if each.confirmed), Push())


async def free_name(remote: RemoteRepository, wanted: str, worktree_id: str) -> str:
    """For a first push to a branch that the user has not named. An earlier job may have left one."""
    if wanted not in (await remote.heads(wanted)).commits:
        return wanted
    return f"{wanted}-{worktree_id[:6]}"


def check_whole(name: str, result: Result) -> None:
    if result.unfinished:
        hint = f"Finish or abort that there first; `orca-fleet sync {name} --resolve` has its agent do it."
        raise FleetError(Code.CONFLICT, f"{name} is in the middle of a {result.unfinished}", hint)
    if result.stray_pins:
        raise FleetError(
            Code.FAILED,
            f"{name} pins {result.stray_pins[0]} at a commit that only its host has",
            "Have the job remove the folder's .git and add the files.",
        )


@dataclass
class Pusher:
    git: Git
    remote: RemoteRepository
    branch: RemoteBranch
    # The commits of the base branch that are here. What they contain is not the job's work.
    upstream: Sequence[str]
    # Stores `branch`.
    save: Callable[[], Awaitable[object]]
    # A plan's result has no worktree to bring other people's commits into.
    has_worktree: bool
    may_replace: bool

    async def push(self, result: Result, rules_for: Callable[[Result], Rules]) -> bool:
        """Returns whether the branch has changed. After Behind, the caller merges and repeats."""
        git, branch = self.git, self.branch
        for each in (result.commit, result.head, result.base, *result.task_bases):  # they come from a host
            commit_id(each)
        result = await self._with_dirty_start(result)
        arranged = Result(base=result.base, filters=result.filters)
        rules = rules_for(arranged)
        tip = (await self.remote.heads(branch.name)).commits.get(branch.name, "")
        if tip:
            await self.remote.fetch(branch.name, tip)
        last = await self._last(tip)
        await self._check(rules.options.name, result, last, tip)
        theirs = await self._theirs(result, last, tip)
        upstream = [*self.upstream, *result.task_bases]
        arranged.commit, tip_stays = await self._arrange(result, rules, last, tip, upstream, theirs)
        known = [*upstream, result.base, *([tip] if tip_stays else [])]
        commits = await user_rules.log(git, [arranged.commit, "--not", *known])
        rules.options.described = next((each.id for each in reversed(commits) if each.is_snapshot), "")
        commit = await rules.apply(commits, arranged.commit)
        if not tip and not await git.walk([commit], known, "-1"):
            raise _nothing_in(rules.options.name)
        assert not tip_stays or await git.is_ancestor(tip, commit)
        push = Push(head=result.head, work=result.commit, commit=commit, theirs=theirs)
        push.whole = not await work_trees.changed(git, push.work, commit, "D")
        if commit != tip:
            add_push(branch, push)
            await self.save()
            there = [*self.upstream, *([tip] if tip else [])]
            await self.remote.push(commit, branch.name, tip, there, verify=rules.options.verify)
        push.confirmed = True
        add_push(branch, push)
        await self.save()
        return commit != tip

    async def _with_dirty_start(self, result: Result) -> Result:
        """Uncommitted changes that the job started from have not been through the rules either."""
        below = await user_rules.log(
            self.git, [f"--grep=^{DIRTY_START}$", result.base, "--not", *self.upstream]
        )
        if not below:
            return result
        whole = copy.deepcopy(result)
        whole.base = below[0].parents[0]
        return whole

    async def _last(self, tip: str) -> Push | None:
        """The last push that the remote has taken, whether or not that was recorded."""
        for each in reversed(self.branch.pushes):
            if each.confirmed or (tip and await self._has(tip, each)):
                if not await self.git.present([each.work]):
                    message = f"the work that was last pushed to {self.branch.name} is no longer here"
                    raise FleetError(Code.FAILED, message, "Push to a new one, with --branch.")
                return each
        return None

    async def _has(self, tip: str, push: Push) -> bool:
        return bool(await self.git.present([push.commit])) and await self.git.is_ancestor(push.commit, tip)

    async def _check(self, name: str, result: Result, last: Push | None, tip: str) -> None:
        """Refuses a push that would take back what the job has only put aside."""
        git = self.git
        if last and not tip and not self.may_replace:
            message = f"someone has deleted {self.branch.name} on {self.remote.name}"
            raise FleetError(Code.FAILED, message, f"`orca-fleet push {name}` makes it again.")
        if last and not await git.is_ancestor(last.head, result.commit):
            for side in result.side:
                if side.kind == Side.BRANCH and await git.is_ancestor(last.head, commit_id(side.commit)):
                    raise FleetError(
                        Code.FAILED,
                        f"{name} has left its {label(side)}, which has the work that was pushed",
                        "Have it switch back, or delete that branch. Nothing was pushed.",
                    )
        if await git.tree_of(result.commit) == await git.tree_of(result.base):
            raise _nothing_in(name)

    async def _theirs(self, result: Result, last: Push | None, tip: str) -> str:
        """The commit that stands for what others have done to the branch, if any have. Raises Behind."""
        git, name = self.git, f"{self.remote.name}/{self.branch.name}"
        orders = [MergeOrder(commit=last.theirs, label=name)] if last and last.theirs else []
        if tip and not last:
            orders.append(MergeOrder(commit=tip, label=name))
        elif tip and last and tip != last.commit:
            commit = tip
            if not await self._has(tip, last):
                # They have rewritten it. With the pushed work as a parent, a merge drops what they have.
                same_anywhere = work_trees.dated(git.using(**_NOBODY), (await git.commit(tip)).date)
                commit = await work_trees.commit(same_anywhere, f"{tip}^{{tree}}", [tip, last.work], "Merge")
            orders.append(MergeOrder(commit=commit, label=name, merged_work=last.work))
        theirs = orders[-1].commit if orders else ""
        if not tip or not self.has_worktree:
            return theirs
        if lacking := [each for each in orders if not await git.is_ancestor(each.commit, result.commit)]:
            # What they have merged from the base branch is not the job's work.
            forks = await git.merge_bases(theirs, self.upstream[0]) if self.upstream else []
            raise Behind(*lacking, *(MergeOrder(commit=each, label=name, upstream=True) for each in forks))
        return theirs

    async def _arrange(
        self, result: Result, rules: Rules, last: Push | None, tip: str, upstream: list[str], theirs: str
    ) -> tuple[str, bool]:
        """The work as commits that have yet to pass the rules, and whether they are on top of `tip`."""
        git, work, options = rules.git, result.commit, rules.options
        # The user's own commits under the job's, pushed or not. After a sync, its base may be made up.
        upstream = [*upstream, *await git.merge_bases(result.base, work)]
        if last and tip and self.may_replace and not theirs:
            is_same = await git.tree_of(last.work) == await git.tree_of(work) and not options.message
            is_one = is_same and len(await git.walk([tip], upstream)) == 1
            if not await git.is_ancestor(last.head, work) or (options.squash and not is_one):
                tip = ""
        if not tip:
            # Others may have dropped commits that the job's history still has.
            if options.squash or theirs:
                work = await outgoing.as_one(git, options.name, await git.tree_of(work), work, "", upstream)
            return work, False
        if not last:
            if not (forks := await git.merge_bases(tip, work)):
                raise FleetError(
                    Code.BAD_INPUT, f"{self.branch.name} and {options.name} have no history in common"
                )
            last = Push(head=forks[0], work=forks[0], commit=forks[0])
        tree = await self._files(options.name, work, last, tip, theirs)
        # After a rewrite, the job's commits may have in their files what has been dropped.
        if not options.squash and await self._has(tip, last):
            new = await outgoing.continued(git, options.name, tree, work, last, tip, upstream)
            if new:
                return new, True
        return await outgoing.as_one(git, options.name, tree, work, tip, upstream), True

    async def _files(self, name: str, work: str, last: Push, tip: str, theirs: str) -> str:
        """The files of `tip`, with all that the job has changed since the last push."""
        git = self.git
        has_it_all = self.has_worktree and await git.is_ancestor(tip, work)
        if has_it_all or await git.tree_of(tip) == await git.tree_of(last.work):
            return await git.tree_of(work)
        # Where only the rules have changed a file, the job's new version wins, and goes through them again.
        merged = await merges.from_bases(git, [last.work], tip, work)
        if merged.conflicts and theirs and not self.has_worktree:
            raise FleetError(
                Code.CONFLICT,
                f"someone has pushed changes that conflict with {name} in {some(merged.conflicts)}",
                f"`orca-fleet pull {name}` brings the work here, to merge and push with git.",
            )
        return merged.tree


def _nothing_in(name: str) -> FleetError:
    return FleetError(Code.FAILED, f"{name} has changed nothing", f"`orca-fleet show {name}` may say why.")
