"""Which of a job's commits the user's repositories have at this moment, for a receipt.

A commit counts only while a ref that the user sees leads to it, or to what a merge made of it.
"""

import contextlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from orca_fleet.client.merge.branch import FOLDERS, KEPT, MERGE_RECORDS, PULLED, USERS_BRANCHES
from orca_machine.git.checkout import Checkout
from orca_machine.git.run import OFFLINE, Git
from orca_proto.errors import FleetError
from orca_proto.names import check_name
from orca_proto.v1.code_pb2 import Stored
from orca_proto.v1.workspace_pb2 import Worktree

_VISIBLE = ("--branches", "--tags", "--remotes", f"--glob={KEPT}*")


def remember(state: Path, project_id: str, checkout: Checkout) -> None:
    """Records where a project's checkout is, for commands that run in another folder."""
    file = state / "checkouts" / check_name(project_id, "project")
    with contextlib.suppress(OSError):  # without it more counts as unsaved, and nothing is lost
        file.parent.mkdir(0o700, exist_ok=True)
        file.write_bytes(bytes(checkout.top))


def remembered_folder(state: Path, project_id: str) -> Path | None:
    with contextlib.suppress(OSError, FleetError):
        folder = Path(os.fsdecode((state / "checkouts" / check_name(project_id, "project")).read_bytes()))
        return folder if folder.is_dir() else None
    return None


async def remembered(state: Path, project_id: str) -> Checkout | None:
    with contextlib.suppress(OSError, FleetError):
        folder = remembered_folder(state, project_id)
        return await Checkout.find(folder) if folder else None
    return None


async def all_remembered(state: Path) -> list[Checkout]:
    found = [await remembered(state, file.name) for file in sorted(state.glob("checkouts/*"))]
    return list(filter(None, found))


async def _among(git: Git, commits: Iterable[str], refs: Iterable[str], more: Iterable[str] = ()) -> set[str]:
    """Those of `commits` that `refs`, HEAD or the commits in `more` lead to."""
    if not (here := await git.present(commits)):
        return set()
    revisions = [*here, *(f"^{commit}" for commit in more)]
    options = ("--stdin", "--ignore-missing", "--not", "HEAD", *refs)
    return set(here) - set(await git.using(**OFFLINE).lines("rev-list", *options, stdin=revisions))


@dataclass(frozen=True)
class _Repository:
    git: Git
    refs: dict[str, str]
    # Commits as they were pulled: those that it holds, and those that are on a branch of the user's own.
    held: set[str]
    merged: set[str]

    @classmethod
    async def read(cls, git: Git) -> "_Repository":
        refs = await git.refs(PULLED, MERGE_RECORDS, KEPT)
        pulled = [commit for name, commit in refs.items() if name.startswith(PULLED)]
        # Each commit as it was pulled, paired with itself and with what a merge made of it.
        forms = [(commit, commit) for commit in pulled]
        for name, work in refs.items():
            if name.startswith(MERGE_RECORDS) and name.endswith("/work"):
                folder = name.removesuffix("work")
                forms += [(work, refs[folder + end]) for end in ("to", "in") if folder + end in refs]
        visible = await _among(git, (form for _, form in forms), _VISIBLE)
        landed = await _among(git, visible, USERS_BRANCHES)
        if (await git.branch() or "").startswith(tuple(f"{folder}/" for folder in FOLDERS)):
            landed = set()  # HEAD is then no branch of the user's own
        held = {work for work, form in forms if form in visible}
        return cls(git, refs, held, {work for work, form in forms if form in landed})


@dataclass(frozen=True)
class PulledWork:
    # A checkout, then its submodules.
    repositories: list[_Repository]

    @classmethod
    async def read(cls, checkout: Checkout) -> "PulledWork":
        every = [checkout, *(await checkout.submodule_checkouts()).values()]
        return cls([await _Repository.read(each.git) for each in every])

    def add_to(self, receipt: Stored, worktree: Worktree) -> None:
        kept = f"{KEPT}{worktree.name}/"
        for each in self.repositories:
            names = (PULLED + worktree.id, f"{MERGE_RECORDS}{worktree.id}/work")
            works = [each.refs[name] for name in names if each.refs.get(name) in each.held]
            receipt.commits.extend(works)
            receipt.commits.extend(tip for name, tip in each.refs.items() if name.startswith(kept))
            receipt.merged.extend(each.merged.intersection(works))

    async def among(self, commits: list[str]) -> set[str]:
        found: set[str] = set()
        for each in self.repositories:
            found |= await _among(each.git, commits, _VISIBLE, each.held)
        return found
