"""What would be lost with a worktree: its capture, less what a receipt names."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from orca_machine.git import lfs, merges, packs, work_trees
from orca_machine.git.run import Git
from orca_proto.side_commits import Side, label
from orca_proto.v1.code_pb2 import SideCommit, Stored
from orca_relay.worktrees import capture
from orca_relay.worktrees.capture import Capture
from orca_relay.worktrees.losses import Kind, Losses
from orca_relay.worktrees.own_git import OwnGit
from orca_relay.worktrees.records import Worktree

_KINDS = {Side.STASH: Kind.STASHES, Side.STAGED: Kind.STAGED, Side.UNFINISHED: Kind.CHANGES}


class Work(StrEnum):
    UNCHANGED = "unchanged"
    MERGED = "merged"
    PULLED = "pulled"
    PUSHED = "pushed"
    ONLY_HERE = "only here"


@dataclass
class Unheld:
    """What the receipt lacks of one repository's capture."""

    capture: Capture
    work: Work = Work.UNCHANGED
    side: list[SideCommit] = field(default_factory=list)


@dataclass
class Findings:
    work: Work = Work.UNCHANGED
    # Of the results that a pull brings, of the side commits beside them, and of what no commit can hold.
    unpulled: Losses = field(default_factory=Losses)
    side: Losses = field(default_factory=Losses)
    left: Losses = field(default_factory=Losses)
    # The worktree's own, then its submodules.
    repositories: list[Unheld] = field(default_factory=list)

    @property
    def losses(self) -> Losses:
        every = Losses()
        for each in (self.unpulled, self.side, self.left):
            every.extend(each)
        return every


async def examine(worktree: Worktree, bare: Git, folder: Path, receipt: Stored) -> Findings:
    tips = await _base_tips(worktree, bare, folder, receipt)
    taken = await capture.capture(worktree, bare, folder, snapshot=bool(receipt.commits or tips))
    found = Findings(left=taken.left)
    for each in (taken, *taken.submodules):
        found.repositories.append(await _unheld(found, each, receipt, tips if each is taken else []))
    top = found.repositories[0]
    # Submodules and side commits have no say in whether the job's own work is merged.
    found.work = Work.ONLY_HERE if found.unpulled or Kind.BRANCH in found.side.names else top.work
    return found


async def _base_tips(worktree: Worktree, bare: Git, folder: Path, receipt: Stored) -> list[str]:
    """The commits that the base branch is known to have moved on to."""
    git, tips = OwnGit(folder, bare.env, bare=True), {receipt.base_tip}
    if name := worktree.base_branch:
        tips.update((await git.refs(f"refs/remotes/*/{name}")).values())
        if worktree.project.clone:
            tips.update((await bare.refs(f"refs/heads/{name}")).values())
    tips -= {"", worktree.base}
    return [tip for tip in await git.present(tips) if not await git.is_ancestor(tip, worktree.base)]


async def _unheld(found: Findings, taken: Capture, receipt: Stored, tips: list[str]) -> Unheld:
    unheld, source = Unheld(taken), taken.source
    if not taken.has_work:
        return unheld
    git, path = source.git, source.prefix.removesuffix("/")
    held = await git.present(map(packs.commit_id, receipt.commits))
    losses = Losses()
    unheld.work = await _whereabouts(losses, taken, held, receipt, tips)
    if losses:
        unheld.work = Work.ONLY_HERE
    unheld.side = await _side_commits(taken, held)
    # An amended commit lives on in the one that took its place. It stays on the host, and stops no removal.
    counted = [side for side in unheld.side if side.kind != Side.REWRITTEN]
    if not path:
        found.unpulled.extend(losses)
        for side in counted:
            found.side.add(_KINDS.get(Side(side.kind), Kind.BRANCH), [label(side)])
    elif losses:
        found.unpulled.add(
            Kind.SUBMODULE_COMMITS if Kind.COMMITS in losses.names else Kind.SUBMODULE_CHANGES, [path]
        )
    elif counted:
        found.side.add(Kind.SUBMODULE_COMMITS, [path])
    return unheld


async def _side_commits(taken: Capture, held: list[str]) -> list[SideCommit]:
    git, side = taken.source.git, [each for each in taken.result.side if each.commit not in held]
    if not side or not held:
        return side
    lacking = set(await git.walk((each.commit for each in side), [*held, taken.source.base]))
    unheld = []
    for each in side:
        is_ours = each.kind in (Side.STAGED, Side.UNFINISHED)
        if each.kind == Side.TAG or (
            each.commit in lacking and not (is_ours and await _with_same_files(git, each.commit, held))
        ):
            unheld.append(each)
    return unheld


async def _with_same_files(git: Git, commit: str, held: list[str]) -> list[str]:
    """Those of `held` that are this snapshot, but for its date or its message."""
    asked = (f"{each}^{{tree}}" for each in (commit, *held))
    own, *trees = await git.lines("cat-file", "--batch-check=%(objectname)", stdin=asked)
    same = [each for each, tree in zip(held, trees, strict=True) if tree == own]
    return [each for each in same if not await git.walk([f"{commit}^@"], [each], "-1")]


async def _whereabouts(
    losses: Losses, taken: Capture, held: list[str], receipt: Stored, tips: list[str]
) -> Work:
    git, result = taken.source.git, taken.result
    known = [taken.source.base, *taken.history.upstream]
    if not taken.changes and not await git.walk([result.head], known, "-1"):
        return Work.UNCHANGED
    if taken.source.snapshot:
        copies = (
            [result.commit]
            if result.commit in held or not await git.walk([result.commit], held, "-1")
            else []
        )
        if not copies and result.commit != result.head:
            copies = await _with_same_files(git, result.commit, held)
        if set(copies) & set(receipt.merged) or await _is_merged(git, result.base, result.commit, tips):
            return Work.MERGED
        if copies:
            return Work.PULLED
    remotes = [tip for name, tip in taken.history.refs.items() if name.startswith("refs/remotes/")]
    subjects = ("--format=%h %<(40,trunc)%s",)
    listed = await git.walk([result.head], [*known, *held, *remotes], *subjects)
    losses.add(Kind.COMMITS, (line.rstrip() for line in listed if not line.startswith("commit ")))
    losses.add(Kind.CHANGES, taken.changes)
    # Whether a push took these along cannot be known from here.
    large = await lfs.added(git, [result.head], [*known, *held])
    losses.add(Kind.LARGE, (name[:12] for name in large))
    return Work.PUSHED


async def _is_merged(git: Git, base: str, commit: str, tips: list[str]) -> bool:
    """Whether the base branch has this work: as it is, squashed, or copied in some other way."""
    for tip in tips:
        if await git.is_ancestor(commit, tip):
            return True
        # Commits that undo each other change nothing, and are not merged for that.
        files = await git.tree_of(commit)
        if await git.is_ancestor(tip, base) or files == await git.tree_of(base):
            continue
        if await merges.adds_nothing(git, [base], tip, commit):
            return True
        # The branch may have changed those lines again since. Then one of its commits has the same patch.
        squashed = await work_trees.commit(git, files, [base], "Squashed")
        if (await git("cherry", tip, squashed, base)).startswith("-"):
            return True
    return False
