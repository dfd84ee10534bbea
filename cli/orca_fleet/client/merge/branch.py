"""The local branch for one worktree's work, and the refs that record what became of that work."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from orca_machine.git import work_trees
from orca_machine.git.run import NO_HOOKS, Git, some
from orca_proto.errors import Code, FleetError
from orca_proto.side_commits import slug
from orca_proto.v1.code_pb2 import SideCommit

# By a worktree's id: the commit that was last pulled.
PULLED = "refs/orca/pulled/"
# By a worktree's id, a folder with a ref for each field of `MergeRecord`.
MERGE_RECORDS = "refs/orca/taken/"
_REF_NAMES = {"start": "from", "end": "to", "landed": "in"}
# By a job's name, a folder of its side commits.
KEPT = "refs/orca/kept/"
# The folders of jobs' branches. The second is used if a branch, such as `orca`, blocks the first.
FOLDERS = ("orca", "orca-fleet")
# Arguments for `rev-list`: the local branches, and all branches and tags, except those of jobs.
USERS_BRANCHES = (*(f"--exclude={folder}/*" for folder in FOLDERS), "--branches")
USERS_REFS = (*USERS_BRANCHES, *(f"--exclude=*/{folder}/*" for folder in FOLDERS), "--remotes", "--tags")


def without_hooks(git: Git) -> Git:
    """Hooks run files of the work tree, which a job may have changed."""
    return git.using(NO_HOOKS, "merge.autoStash=false", "submodule.recurse=false")


class MergeRecord(NamedTuple):
    """The commits that describe a job's last merge. Version 0.1 recorded only the first two."""

    # `end` is the work after the user's rules, and `start` is the base of its diff.
    start: str
    end: str
    # The work as it was pulled, and the job's base at that time.
    work: str = ""
    base: str = ""
    # The commit that brought it into the user's branch. Empty while it is uncommitted.
    landed: str = ""
    # If the user had committed on top of it: the job's own commit, before and after the rules.
    job: str = ""
    job_end: str = ""

    @classmethod
    async def read(cls, git: Git, worktree_id: str) -> "MergeRecord | None":
        folder = MERGE_RECORDS + worktree_id
        refs = await git.refs(folder)
        names = (f"{folder}/{_REF_NAMES.get(field, field)}" for field in cls._fields)
        return cls(*(refs.get(name, "") for name in names)) if refs else None


@dataclass(frozen=True)
class Branch:
    git: Git
    name: str
    job: str
    worktree_id: str
    notice: Callable[[str], None]

    @classmethod
    async def of(cls, git: Git, job: str, worktree_id: str, notice: Callable[[str], None]) -> "Branch":
        refs = await git.refs(*(f"refs/heads/{folder}" for folder in FOLDERS))
        for folder in FOLDERS:
            below = f"refs/heads/{folder}/{job}/"
            if f"refs/heads/{folder}" not in refs and not any(ref.startswith(below) for ref in refs):
                return cls(without_hooks(git), f"{folder}/{job}", job, worktree_id, notice)
        raise FleetError(
            Code.BAD_INPUT,
            f"git can have no branch orca/{job} beside {some([ref.split('/', 2)[2] for ref in refs])}",
            "Rename that with `git branch -m`.",
        )

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.name}"

    @property
    def pulled_ref(self) -> str:
        return PULLED + self.worktree_id

    async def merge_record(self) -> MergeRecord | None:
        return await MergeRecord.read(self.git, self.worktree_id)

    async def tip_for(self, commit: str, *, may_be_ahead: bool) -> str:
        """The branch's tip after a pull of `commit`. Raises if commits made here would be overwritten."""
        tip = await self.git.commit_of(self.ref)
        if tip is None or tip == commit:
            return commit
        if (
            tip == await self.git.commit_of(self.pulled_ref)
            or await self._is_as_merged(tip)
            or await self.git.is_ancestor(tip, commit)
            or await self._is_from_earlier_job(tip)
        ):
            return commit
        if may_be_ahead and await self.git.is_ancestor(commit, tip):
            return tip
        hint = f"`git branch -m {self.name} NEW-NAME` sets them aside."
        if await self.git.commit_of(self.pulled_ref):
            hint = f"`orca-fleet sync {self.job} --from {self.name}` sends them to the job; {hint}"
        raise FleetError(
            Code.FAILED,
            f"the local branch {self.name} has commits that the job lacks, which a pull would overwrite",
            hint,
        )

    async def move(self, tip: str, pulled: str) -> None:
        before = await self.git.commit_of(self.ref)
        record = await self.merge_record() if before not in (None, tip) else None
        if record and (before, tip) == (record.end, record.work):
            return  # it has this very work, as it was merged
        if before != tip:
            if (
                before
                and await self._is_from_earlier_job(before)
                and not await self.git.is_ancestor(before, tip)
            ):
                aside = f"{self.name}-{before[:7]}"
                if await self.git.commit_of(f"refs/heads/{aside}") != before:
                    await self.git("branch", "--no-track", aside, before)
                self.notice(f"the work of an earlier job of that name has moved from {self.name} to {aside}")
            if before and (folder := await self._checked_out()):
                tree = without_hooks(Git(folder)).detached()
                await check_untracked(tree, await work_trees.changed(tree, before, tip, "d"), self.name)
                await tree("reset", "--quiet", "--keep", tip)
            else:
                logged = ("--create-reflog", "-m", "orca-fleet pull")
                await self.git("update-ref", *logged, self.ref, tip, before or "")
        await self.git.set_refs({self.pulled_ref: pulled})

    async def keep(self, side: Iterable[SideCommit]) -> list[str]:
        """Gives each side commit a ref, and returns the refs."""
        refs = {f"{KEPT}{self.job}/{slug(each)}": each.commit for each in side}
        await self.git.set_refs(refs)
        return list(refs)

    async def record_merge(self, record: MergeRecord) -> None:
        folder, commits = MERGE_RECORDS + self.worktree_id, record._asdict().items()
        await self.git.set_refs({f"{folder}/{_REF_NAMES.get(name, name)}": new for name, new in commits})

    async def _is_as_merged(self, tip: str) -> bool:
        """Whether the last merge left the branch there, and the checkout has what the user added to it."""
        record = await self.merge_record()
        if not record or tip != record.end:
            return False
        return not record.job or await self.git.is_ancestor(tip, "HEAD")

    async def _is_from_earlier_job(self, tip: str) -> bool:
        """Whether the branch is just as the pull or merge of an earlier job of the same name left it."""
        if await self.git.commit_of(self.pulled_ref) or await self._checked_out():
            return False
        return bool(await self.git("for-each-ref", f"--points-at={tip}", PULLED, MERGE_RECORDS))

    async def _checked_out(self) -> Path | None:
        folder = await self.git("for-each-ref", "--format=%(worktreepath)", self.ref)
        return Path(folder) if folder else None


async def inherit(git: Git, worktree_id: str, earlier_ids: Sequence[str]) -> None:
    """A job that has moved has a new worktree, which takes over the records of its last one."""
    if not earlier_ids:
        return
    ids = (worktree_id, *earlier_ids)
    refs = await git.refs(*(folder + each for folder in (PULLED, MERGE_RECORDS) for each in ids))
    last = next((each for each in ids if PULLED + each in refs), worktree_id)
    if last != worktree_id:
        moved = {name.replace(last, worktree_id): tip for name, tip in refs.items() if last in name}
        await git.set_refs(moved)


async def check_untracked(tree: Git, written: Sequence[str], label: str) -> None:
    if blocked := await work_trees.in_the_way(tree, written):
        raise FleetError(
            Code.BAD_INPUT,
            f"{label} would overwrite untracked or ignored files here: {some(blocked)}",
            "Move them away, then try again. Nothing was changed.",
        )
