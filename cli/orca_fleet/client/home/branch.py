"""The local branch for one worktree's work, and the refs that record what became of that work."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from orca_machine import work_trees
from orca_machine.git import NO_HOOKS, Git, some
from orca_proto.errors import Code, FleetError
from orca_proto.side_commits import slug
from orca_proto.v1.code_pb2 import SideCommit

# By a worktree's id: the commit that was last pulled.
PULLED = "refs/orca/pulled/"
# By a worktree's id, a folder that tells of the last merge:
#   work   the commit as it was pulled
#   to     that commit as the user's rules left it, and `from` what it was measured from
#   in     the commit by which a branch of the user's has it
#   job    if `work` has commits of the user's on top: the job's own, and `job-to` that as the rules left it
TAKEN = "refs/orca/taken/"
# By a job's name, a folder of its side commits.
KEPT = "refs/orca/kept/"
# The second serves where a branch is in the way of the first, as one named `orca` is.
FOLDERS = ("orca", "orca-fleet")
# For `rev-list`: every branch and tag but those of jobs.
USERS_REFS = (
    *(*(f"--exclude={folder}/*" for folder in FOLDERS), "--branches"),
    *(*(f"--exclude=*/{folder}/*" for folder in FOLDERS), "--remotes", "--tags"),
)


def guarded(git: Git) -> Git:
    """Hooks run files of the work tree, which a job may have changed."""
    return git.given(NO_HOOKS, "merge.autoStash=false", "submodule.recurse=false")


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
                return cls(guarded(git), f"{folder}/{job}", job, worktree_id, notice)
        raise FleetError(
            Code.BAD_INPUT,
            f"git can have no branch orca/{job} beside {some([ref.split('/', 2)[2] for ref in refs])}",
            "Rename that with `git branch -m`.",
        )

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.name}"

    @property
    def record(self) -> str:
        return PULLED + self.worktree_id

    async def taken(self) -> dict[str, str]:
        refs = await self.git.refs(TAKEN + self.worktree_id)
        return {name.rpartition("/")[2]: commit for name, commit in refs.items()}

    async def tip_for(self, commit: str, *, may_be_ahead: bool) -> str:
        """Where a pull of `commit` leaves it. Raises if commits made here would be overwritten."""
        tip = await self.git.commit_of(self.ref)
        if (
            tip in (None, commit)
            or tip in (await self.git.commit_of(self.record), (await self.taken()).get("to"))
            or await self.git.is_ancestor(str(tip), commit)
            or await self._is_namesakes(str(tip))
        ):
            return commit
        if may_be_ahead and await self.git.is_ancestor(commit, str(tip)):
            return str(tip)
        aside = f"`git branch -m {self.name} NEW-NAME` sets them aside"
        send = f"`orca-fleet sync {self.job} --from {self.name}` sends them to the job; "
        raise FleetError(
            Code.FAILED,
            f"the local branch {self.name} has commits that the job lacks, which a pull would overwrite",
            f"{send if await self.git.commit_of(self.record) else ''}{aside}.",
        )

    async def move(self, tip: str, pulled: str) -> None:
        before = await self.git.commit_of(self.ref)
        taken = await self.taken() if before not in (None, tip) else {}
        if (before, tip) == (taken.get("to"), taken.get("work")):
            return  # it has this very work, as it was merged
        if before != tip:
            if before and await self._is_namesakes(before) and not await self.git.is_ancestor(before, tip):
                aside = f"{self.name}-{before[:7]}"
                if await self.git.commit_of(f"refs/heads/{aside}") != before:
                    await self.git("branch", "--no-track", aside, before)
                self.notice(f"the work of an earlier job of that name has moved from {self.name} to {aside}")
            if before and (folder := await self._checked_out()):
                tree = guarded(Git(folder)).detached()
                await check_untracked(tree, await work_trees.changed(tree, before, tip, "d"), self.name)
                await tree("reset", "--quiet", "--keep", tip)
            else:
                await self.git(
                    "update-ref", "--create-reflog", "-m", "orca-fleet pull", self.ref, tip, before or ""
                )
        await self.git.set_refs({self.record: pulled})

    async def keep(self, side: Iterable[SideCommit]) -> list[str]:
        """Returns their refs."""
        refs = {f"{KEPT}{self.job}/{slug(each)}": each.commit for each in side}
        await self.git.set_refs(refs)
        return list(refs)

    async def note_taken(
        self, work: str, start: str, end: str, landed: str | None, own: tuple[str, str] | None = None
    ) -> None:
        """`own` is `job` and `job-to`."""
        job, job_to = own or (None, None)
        refs = {"work": work, "from": start, "to": end, "in": landed, "job": job, "job-to": job_to}
        await self.git.set_refs({f"{TAKEN}{self.worktree_id}/{name}": new for name, new in refs.items()})

    async def _is_namesakes(self, tip: str) -> bool:
        """Whether the branch is just as the pull or merge of an earlier job of the same name left it."""
        if await self.git.commit_of(self.record) or await self._checked_out():
            return False
        return bool(await self.git("for-each-ref", f"--points-at={tip}", PULLED, TAKEN))

    async def _checked_out(self) -> Path | None:
        folder = await self.git("for-each-ref", "--format=%(worktreepath)", self.ref)
        return Path(folder) if folder else None


async def inherit(git: Git, worktree_id: str, earlier_ids: Sequence[str]) -> None:
    """A job that has moved has a new worktree, which takes over the records of its last one."""
    if not earlier_ids:
        return
    refs = await git.refs(
        *(folder + each for folder in (PULLED, TAKEN) for each in (worktree_id, *earlier_ids))
    )
    last = next((each for each in (worktree_id, *earlier_ids) if PULLED + each in refs), worktree_id)
    if last != worktree_id:
        await git.set_refs(
            {name.replace(last, worktree_id): tip for name, tip in refs.items() if last in name}
        )


async def check_untracked(tree: Git, written: Sequence[str], label: str) -> None:
    if blocked := await work_trees.in_the_way(tree, written):
        raise FleetError(
            Code.BAD_INPUT,
            f"{label} would overwrite untracked or ignored files here: {some(blocked)}",
            "Move them away, then try again. Nothing was changed.",
        )
