"""Which of the jobs' branches in a repository are merged, and deleting those.

Work is merged if a branch of the user's own, its upstream or a remote's default branch has it. A branch
that the user has committed to counts only if those very commits were merged.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from orca_fleet.client.merge.branch import FOLDERS, MERGE_RECORDS, PULLED, without_hooks
from orca_machine.git import merges
from orca_machine.git.checkout import Checkout
from orca_machine.git.packs import commit_id
from orca_machine.git.run import Git, readable
from orca_proto.errors import Code, FleetError
from orca_proto.v1.pull_requests_pb2 import Publication

_HEADS = "refs/heads/"
# Where a squash is looked for, besides the current branch and each remote's default one.
_USUAL_BASES = ("main", "master")


class JobBranch(NamedTuple):
    name: str
    tip: str
    # The folder in which it is checked out, if any.
    checked_out: str

    @property
    def job(self) -> str:
        return self.name.partition("/")[2]


def _is_of_a_job(name: str) -> bool:
    folder, slash, _ = name.partition("/")
    return bool(slash) and folder in FOLDERS


@dataclass
class MergedBranches:
    checkout: Checkout
    branches: list[JobBranch]
    # The refs that record what was pulled and merged.
    records: dict[str, str]
    # The tips of the user's branches, and those among them that jobs are likely to be merged into.
    _tips: set[str]
    _bases: set[str]
    # Commits that a forge has merged, each with the words for that.
    merged_elsewhere: dict[str, str] = field(default_factory=dict)

    @property
    def _git(self) -> Git:
        return without_hooks(self.checkout.git)

    @classmethod
    async def read(cls, checkout: Checkout, base_branches: set[str]) -> "MergedBranches":
        git = checkout.git
        shape = "--format=%(refname)%00%(objectname)%00%(upstream)%00%(worktreepath)%00"
        listed = (await git("for-each-ref", shape, _HEADS) + "\n").split("\0\n")[:-1]
        remote = await git.refs("refs/remotes/")
        bases = {tip for name, tip in remote.items() if name.endswith("/HEAD")}
        branches, tips = [], set(bases)
        for ref, tip, upstream, folder in (each.split("\0") for each in listed):
            name = ref.removeprefix(_HEADS)
            if _is_of_a_job(name):
                branches.append(JobBranch(name, tip, folder))
                continue
            is_tracked = upstream in remote and not _is_of_a_job(upstream.split("/", 3)[-1])
            own = {tip, remote[upstream]} if is_tracked else {tip}
            tips |= own
            if folder == str(checkout.top) or name in base_branches or name in _USUAL_BASES:
                bases |= own
        return cls(checkout, branches, await git.refs(PULLED, MERGE_RECORDS), tips, bases)

    async def has(self, commit: str) -> bool:
        """Whether the work of this commit is merged, as it is or in another form."""
        if commit in self.merged_elsewhere or await self._contains(commit):
            return True
        for name, tip in self.records.items():
            folder, _, field_name = name.rpartition("/")
            landed = self.records.get(f"{folder}/in")
            if tip == commit and field_name in ("work", "to") and landed and await self._contains(landed):
                return True
        for tip in self._bases:
            forks = await self._git.merge_bases(tip, commit)
            if len(forks) == 1 and await merges.has_work(self._git, tip, forks[0], commit):
                return True
        return False

    async def note_merged(self, publication: Publication) -> str:
        """Notes the work that a merged pull request held, and returns the words for that."""
        pull, words = publication.pull_request, f"merged in #{publication.pull_request.number}"
        pushes = [each.pushes for each in publication.branches if each.name == publication.route.branch]
        is_merged = False
        # Each push builds on the one before. Somebody else may have added to the last.
        for push in reversed(pushes[0] if pushes else []):
            is_merged = (
                is_merged or push.commit == pull.commit or await self.leads_to(pull.commit, {push.commit})
            )
            if is_merged and push.whole:
                self.merged_elsewhere[push.work] = words
        return words

    async def leads_to(self, tip: str, commits: set[str]) -> bool:
        """False if the repository lacks one of them."""
        wanted = set(map(commit_id, {tip, *commits}))
        return set(await self._git.present(wanted)) == wanted and not await self._git.walk(
            commits, [tip], "-1"
        )

    async def why_kept(self, branch: JobBranch) -> str | None:
        if branch.checked_out:
            return f"it is checked out in {readable(branch.checked_out)}"
        if branch.tip in self.records.values() or branch.tip in self.merged_elsewhere:
            return None if await self.has(branch.tip) else "it is not merged"
        log = await self._git("reflog", "show", "--no-show-signature", "--format=%gs", _HEADS + branch.name)
        if "orca-fleet pull" not in log.splitlines():
            return "no pull made it"
        return None if await self._contains(branch.tip) else "you have added commits to it"

    async def delete(self, branch: JobBranch) -> None:
        """Git itself refuses one that is checked out, or is being rebased or bisected."""
        if await self._git.commit_of(_HEADS + branch.name) != branch.tip:
            raise FleetError(Code.FAILED, "it has changed meanwhile")
        await self._git("branch", "--delete", "--force", "--", branch.name)

    async def _contains(self, commit: str) -> bool:
        return not await self._git.walk([commit], self._tips, "-1")
