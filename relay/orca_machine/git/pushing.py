"""Pushing a job's work to a branch of a remote, by the user's rules. The client and the controller both do.

- A commit that someone else has pushed is never overwritten. The job gets it before anything is pushed.
- A push only adds commits. Where `may_replace` allows it, a job that has rewritten its history replaces the
  history of a branch that nobody else has pushed to.
- A push is recorded before it is made, so one whose outcome is unknown is never taken for someone else's.
"""

import copy
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from orca_machine.git import outgoing, user_rules
from orca_machine.git.packs import commit_id
from orca_machine.git.remotes import RemoteRepository
from orca_machine.git.run import Git, some
from orca_machine.git.user_rules import Rules
from orca_proto.errors import Code, FleetError
from orca_proto.side_commits import DIRTY_START
from orca_proto.v1.code_pb2 import Result
from orca_proto.v1.pull_requests_pb2 import Publication, Push, RemoteBranch
from orca_proto.v1.workspace_pb2 import Remote

# How often in a row someone may get a push in ahead of ours.
TRIES = 3
# Enough to cover a few pushes in a row that fail.
_PUSHES_KEPT = 8


class Behind(Exception):
    """The branch has someone else's commits, up to `commit`. Those include the job's `work`, in some form."""

    def __init__(self, commit: str, work: str) -> None:
        self.commit, self.work = commit, work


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
    branch = RemoteBranch(remote=given.remote, name=given.name, shared=given.shared)
    if known := find_branch(publication, given.remote, given.name):
        branch.MergeFrom(RemoteBranch(pushes=known.pushes, shared=known.shared))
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
        git, branch, work = self.git, self.branch, result.commit
        for each in (work, result.head, result.base, *result.task_bases):  # they come from a host
            commit_id(each)
        tip = (await self.remote.heads(branch.name)).commits.get(branch.name, "")
        if tip:
            await self.remote.fetch(branch.name, tip)
        last = await self._last(tip) if tip else None
        if tip and not any(each.commit == tip for each in branch.pushes):
            branch.shared = True
            if self.has_worktree and not await git.is_ancestor(tip, work):
                raise Behind(tip, last.work if last else "")
        result = await self._with_dirty_start(result)
        arranged = Result(base=result.base, filters=result.filters)
        rules = rules_for(arranged)
        upstream = [*self.upstream, *result.task_bases]
        arranged.commit, tip_stays = await self._arrange(result, rules, last, tip, upstream)
        known = [*upstream, result.base, *([tip] if tip_stays else [])]
        commits = await user_rules.log(git, [arranged.commit, "--not", *known])
        rules.options.described = next((each.id for each in reversed(commits) if each.is_snapshot), "")
        commit = await rules.apply(commits, arranged.commit)
        if not tip and not await git.walk([commit], known, "-1"):
            name = rules.options.name
            raise FleetError(
                Code.FAILED, f"{name} has changed nothing", f"`orca-fleet show {name}` may say why."
            )
        assert not tip_stays or await git.is_ancestor(tip, commit)
        push = Push(head=result.head, work=work, commit=commit)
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
        """The newest push that the branch has. If someone has rewritten that, their commits stand for it."""
        here = set(
            await self.git.present(
                commit for each in self.branch.pushes for commit in (each.commit, each.work)
            )
        )
        pushes = [each for each in reversed(self.branch.pushes) if each.work in here]
        for each in pushes:
            if each.commit in here and await self.git.is_ancestor(each.commit, tip):
                return each
        confirmed = next((each for each in pushes if each.confirmed), None)
        return confirmed and Push(head=confirmed.head, work=confirmed.work, commit=tip)

    async def _arrange(
        self, result: Result, rules: Rules, last: Push | None, tip: str, upstream: list[str]
    ) -> tuple[str, bool]:
        """The work as commits that have yet to pass the rules, and whether they are on top of `tip`."""
        git, work, name, squash = rules.git, result.commit, rules.options.name, rules.options.squash
        # The user's own commits under the job's, pushed or not. After a sync, its base may be made up.
        upstream = [*upstream, *await git.merge_bases(result.base, work)]
        is_rewritten = last and not await git.is_ancestor(last.head, work)
        if is_rewritten and self.may_replace and not self.branch.shared:
            last, tip = None, ""
        if tip and not last and not await git.is_ancestor(tip, work):
            fork = (await git.merge_bases(tip, work) or [""])[0]
            if not fork:
                raise FleetError(Code.BAD_INPUT, f"{self.branch.name} and {name} have no history in common")
            last = Push(head=fork, work=fork, commit=fork)
        if last:
            tree, conflicts = await outgoing.files(git, work, last, tip)
            # Otherwise only the rules have changed those files, and the job's new versions go through them.
            if conflicts and (tip != last.commit or (self.branch.shared and not self.has_worktree)):
                raise FleetError(
                    Code.CONFLICT,
                    f"someone has pushed changes that conflict with {name} in {some(conflicts)}",
                    f"`orca-fleet pull {name}` brings the work here, to merge and push with git.",
                )
            if not squash and (
                grafted := await outgoing.continued(git, name, tree, work, last, tip, upstream)
            ):
                return grafted, True
            return await outgoing.as_one(git, name, tree, work, tip, upstream), True
        if squash:
            work = await outgoing.as_one(git, name, await git.tree_of(work), work, tip, upstream)
        return work, bool(tip)
