"""What would be lost with a worktree: its capture, without what a receipt names."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from orca_machine.git import lfs, merges, packs
from orca_machine.git.run import Git
from orca_proto.loss_kinds import LossKind
from orca_proto.side_commits import Side, label
from orca_proto.v1.code_pb2 import SideCommit, Stored
from orca_relay.worktrees import capture
from orca_relay.worktrees.capture import Capture
from orca_relay.worktrees.losses import Losses
from orca_relay.worktrees.records import Worktree

_KINDS = {Side.STASH: LossKind.STASHES, Side.STAGED: LossKind.STAGED, Side.UNFINISHED: LossKind.CHANGES}


class Work(StrEnum):
    UNCHANGED = "unchanged"
    MERGED = "merged"
    PULLED = "pulled"
    PUSHED = "pushed"
    ONLY_HERE = "only here"


@dataclass
class Unsaved:
    """What the receipt lacks of one repository's capture."""

    capture: Capture
    work: Work = Work.UNCHANGED
    side: list[SideCommit] = field(default_factory=list)


@dataclass
class Findings:
    work: Work = Work.UNCHANGED
    # What is unsaved among the results that a pull brings, the side commits, and the files outside commits.
    unpulled: Losses = field(default_factory=Losses)
    side: Losses = field(default_factory=Losses)
    left: Losses = field(default_factory=Losses)
    # The worktree's own, then its submodules.
    repositories: list[Unsaved] = field(default_factory=list)

    @property
    def losses(self) -> Losses:
        every = Losses()
        for each in (self.unpulled, self.side, self.left):
            every.extend(each)
        return every


async def examine(worktree: Worktree, bare: Git, folder: Path, receipt: Stored) -> Findings:
    tips = await _base_tips(worktree, bare, folder, receipt)
    captured = await capture.capture(worktree, bare, folder, snapshot=bool(receipt.commits or tips))
    found = Findings(left=captured.left)
    for each in (captured, *captured.submodules):
        found.repositories.append(await _unsaved(found, each, receipt, tips if each is captured else []))
    top = found.repositories[0]
    # Submodules and side commits have no say in whether the job's own work is merged.
    found.work = Work.ONLY_HERE if found.unpulled or LossKind.BRANCH in found.side.names else top.work
    return found


async def _base_tips(worktree: Worktree, bare: Git, folder: Path, receipt: Stored) -> list[str]:
    """The commits that the base branch is known to have moved on to."""
    git, tips = worktree.git_without_files(bare, folder), {receipt.base_tip}
    if name := worktree.base_branch:
        tips.update((await git.refs(f"refs/remotes/*/{name}")).values())
        if worktree.project.clone:
            tips.update((await bare.refs(f"refs/heads/{name}")).values())
    tips -= {"", worktree.base}
    return [tip for tip in await git.present(tips) if not await git.is_ancestor(tip, worktree.base)]


async def _unsaved(found: Findings, captured: Capture, receipt: Stored, tips: list[str]) -> Unsaved:
    unsaved, source = Unsaved(captured), captured.source
    if not captured.has_work:
        return unsaved
    git, path = source.git, source.prefix.removesuffix("/")
    held = await git.present(map(packs.commit_id, receipt.commits))
    losses = Losses()
    unsaved.work = await _find_work(losses, captured, held, receipt, tips)
    if losses:
        unsaved.work = Work.ONLY_HERE
    unsaved.side = await _side_commits(captured, held)
    # An amended commit lives on in the one that took its place. It stays on the host, and stops no removal.
    counted = [side for side in unsaved.side if side.kind != Side.REWRITTEN]
    if not path:
        found.unpulled.extend(losses)
        for side in counted:
            found.side.add(_KINDS.get(Side(side.kind), LossKind.BRANCH), [label(side)])
    elif losses:
        kind = LossKind.SUBMODULE_COMMITS if LossKind.COMMITS in losses.names else LossKind.SUBMODULE_CHANGES
        found.unpulled.add(kind, [path])
    elif counted:
        found.side.add(LossKind.SUBMODULE_COMMITS, [path])
    return unsaved


async def _side_commits(captured: Capture, held: list[str]) -> list[SideCommit]:
    git, side = captured.source.git, [each for each in captured.result.side if each.commit not in held]
    if not side or not held:
        return side
    lacking = set(await git.walk((each.commit for each in side), [*held, captured.source.base]))
    unsaved = []
    for each in side:
        is_saved = each.kind != Side.TAG and each.commit not in lacking
        if not is_saved and each.kind in (Side.STAGED, Side.UNFINISHED):  # snapshots of ours
            is_saved = bool(await _with_same_files(git, each.commit, held))
        if not is_saved:
            unsaved.append(each)
    return unsaved


async def _with_same_files(git: Git, commit: str, held: list[str]) -> list[str]:
    """The commits in `held` that differ from this snapshot only in their date or message."""
    asked = (f"{each}^{{tree}}" for each in (commit, *held))
    own, *trees = await git.lines("cat-file", "--batch-check=%(objectname)", stdin=asked)
    same = [each for each, tree in zip(held, trees, strict=True) if tree == own]
    return [each for each in same if not await git.walk([f"{commit}^@"], [each], "-1")]


async def _find_work(
    losses: Losses, captured: Capture, held: list[str], receipt: Stored, tips: list[str]
) -> Work:
    """Says where else the work is, and adds to `losses` what is nowhere else."""
    git, result = captured.source.git, captured.result
    known = [captured.source.base, *captured.history.upstream]
    if not captured.changes and not await git.walk([result.head], known, "-1"):
        return Work.UNCHANGED
    if captured.source.snapshot:
        copies = []
        if result.commit in held or not await git.walk([result.commit], held, "-1"):
            copies = [result.commit]
        elif result.commit != result.head:
            copies = await _with_same_files(git, result.commit, held)
        if set(copies) & set(receipt.merged) or await _is_merged(git, result.base, result.commit, tips):
            return Work.MERGED
        if copies:
            return Work.PULLED
    remotes = [tip for name, tip in captured.history.refs.items() if name.startswith("refs/remotes/")]
    listed = await git.walk([result.head], [*known, *held, *remotes], "--format=%h %<(40,trunc)%s")
    losses.add(LossKind.COMMITS, (line.rstrip() for line in listed if not line.startswith("commit ")))
    losses.add(LossKind.CHANGES, captured.changes)
    # Whether a push took these along cannot be known from here.
    large = await lfs.added(git, [result.head], [*known, *held])
    losses.add(LossKind.LARGE, (name[:12] for name in large))
    return Work.PUSHED


async def _is_merged(git: Git, base: str, commit: str, tips: list[str]) -> bool:
    for tip in tips:
        if await merges.has_work(git, tip, base, commit):
            return True
    return False
