"""The one rule for deleting work, and the steps of removing a worktree.

What a receipt names may go. A commit that none names stays in the project's repository, as a branch. Files
that no commit can hold stop the removal or go to the trash, unless a person has said to discard them.
"""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable

from orca_machine.files import deleting
from orca_machine.git.run import NO_HOOKS, Git, some
from orca_proto.errors import Code, FleetError
from orca_proto.loss_kinds import LossKind
from orca_proto.side_commits import Side, slug
from orca_proto.v1 import code_pb2
from orca_proto.v1.code_pb2 import Disposal, Stored
from orca_proto.v1.workspace_pb2 import Project
from orca_relay.worktrees import folders, git_folders, receipts, safety
from orca_relay.worktrees.records import State, Worktree
from orca_relay.worktrees.safety import Findings, Unsaved, Work
from orca_relay.worktrees.trash import Trash

Repository = Callable[[Project], Awaitable[Git]]


async def examine(worktree: Worktree, bare: Git, receipt: Stored | None = None) -> Findings:
    """Finds what a removal would lose. Without a `receipt`, the last one from a user counts."""
    folder = folders.git_folder(bare, worktree)
    if os.path.lexists(worktree.path) and not folders.is_ours(bare, worktree):
        raise FleetError(
            Code.UNSAVED_WORK,
            f"{worktree.path} is no longer the worktree that we made, so what it holds is unknown",
            f"`orca-fleet worktrees remove --force {worktree.name}` forgets it, and leaves the folder.",
        )
    if not folder:
        return Findings()
    try:
        return await safety.examine(worktree, bare, folder, receipt or receipts.read(folder))
    except (OSError, ValueError) as error:
        raise FleetError(
            Code.FAILED,
            f"what {worktree.path} holds cannot be seen: {error}",
            "--force removes it regardless.",
        ) from None


def check(worktree: Worktree, found: Findings, disposal: Disposal.ValueType) -> None:
    """Raises unless the worktree may go."""
    blocking = found.unpulled if disposal == code_pb2.DISPOSAL_TRASH else found.losses
    if disposal == code_pb2.DISPOSAL_DISCARD_IGNORED:
        blocking.names.pop(LossKind.IGNORED, None)
    if blocking:
        hint = f"`orca-fleet worktrees remove --force {worktree.name}` discards all but the commits."
        if found.unpulled or found.side:
            hint = f"`orca-fleet pull {worktree.name}` brings its commits and changes here. {hint}"
        raise FleetError(
            Code.UNSAVED_WORK,
            f"{worktree.path} holds work that exists nowhere else: {blocking.describe()}",
            hint,
        )


async def clear(
    worktree: Worktree,
    repository: Repository,
    disposal: Disposal.ValueType,
    receipt: Stored | None,
    trash: Trash,
) -> list[str]:
    """Saves what has to outlast the worktree, or raises. Safe to repeat. Returns notices."""
    bare = await repository(worktree.project)
    folder = folders.git_folder(bare, worktree)
    if disposal == code_pb2.DISPOSAL_DISCARD:
        if not folder:
            return []
        try:
            found = await safety.examine(worktree, bare, folder, receipts.read(folder))
            for each in found.repositories:
                each.side = [side for side in each.side if side.kind != Side.STAGED]
            return await _keep_commits(worktree, found, repository, handed_over=False)
        except (FleetError, OSError, ValueError) as error:
            place = await asyncio.to_thread(trash.take_git_folder, worktree, folder)
            return [f"its commits could not be listed ({error}), so its git folder is kept in {place}"]
    found = await examine(worktree, bare, receipt)
    check(worktree, found, disposal)
    notices = await _keep_commits(worktree, found, repository, handed_over=receipt is not None)
    if disposal == code_pb2.DISPOSAL_TRASH and folder and found.left:
        place = await asyncio.to_thread(trash.take, worktree, folder, found.left)
        notices.append(f"{place} keeps what a pull cannot carry: {found.left.describe()}")
    return notices


async def _keep_commits(
    worktree: Worktree, found: Findings, repository: Repository, *, handed_over: bool
) -> list[str]:
    notices = []
    for unsaved in found.repositories:
        source = unsaved.capture.source
        bare = await repository(source.project)
        branches = _branches(worktree, unsaved, handed_over=handed_over)
        await git_folders.store(source.git, bare, list(branches.values()), source.base)
        names = [await _add_branch(worktree, bare, name, commit) for name, commit in branches.items()]
        if not source.prefix:
            await _note_own_branch(worktree, bare, unsaved, is_kept=worktree.branch in names)
        if worktree.branch in names:
            names.remove(worktree.branch)
            notices.append(f"the branch {worktree.branch} is not merged, and stays on the host")
        if names:
            notices.append(f"commits that exist nowhere else stay in {bare.folder}, as {some(names)}")
    return notices


def _branches(worktree: Worktree, unsaved: Unsaved, *, handed_over: bool) -> dict[str, str]:
    """The commits that stay, by the names of their branches."""
    captured, own_ref, prefix = unsaved.capture, f"refs/heads/{worktree.branch}", f"orca/{worktree.name}"
    head, is_top = captured.result.head, not captured.source.prefix
    branches = {}
    for side in unsaved.side:
        is_own = is_top and side.name == own_ref.encode()
        branches[worktree.branch if is_own else f"{prefix}-{slug(side)}"] = side.commit
    if head == captured.source.base or unsaved.work in (Work.UNCHANGED, Work.MERGED):
        return branches
    is_on_own_branch = is_top and head == captured.history.refs.get(own_ref)
    if is_on_own_branch and not (handed_over and unsaved.work is Work.PULLED):
        branches[worktree.branch] = head
    elif unsaved.work is Work.ONLY_HERE:
        branches[f"{prefix}-detached-{head[:7]}"] = head
    return branches


async def _add_branch(worktree: Worktree, bare: Git, name: str, commit: str) -> str:
    """Returns the name that it got, which differs if somebody else's branch is in the way."""
    tip = await bare.commit_of(commit)
    if not tip:  # a tag of a file or a folder
        await bare.set_refs({f"refs/tags/{name}": commit})
        return name
    if name == worktree.branch and await publish(worktree, bare, tip):
        return name
    for free in (name if name != worktree.branch else f"{name}-{tip[:7]}", name.replace("/", "-")):
        if await bare.using(NO_HOOKS).succeeds("update-ref", f"refs/heads/{free}", tip):
            return free
    raise FleetError(Code.FAILED, f"no branch can be made in {bare.folder} for the commit {tip[:12]}")


async def publish(worktree: Worktree, bare: Git, tip: str) -> bool:
    """Puts the job's branch in the project's repository, unless somebody has taken it over there."""
    ref, marker = f"refs/heads/{worktree.branch}", f"{worktree.results}/published"
    refs = await bare.refs(ref, marker)
    if refs.get(ref) == tip:
        return True
    if ref in refs and (
        refs[ref] != refs.get(marker) or await bare("for-each-ref", "--format=%(worktreepath)", ref)
    ):
        return False
    try:
        await bare.set_refs({ref: tip, marker: tip})
    except FleetError:  # its name clashes with another, as `orca/x` does with `orca`
        return False
    return True


async def _note_own_branch(worktree: Worktree, bare: Git, unsaved: Unsaved, *, is_kept: bool) -> None:
    """Records whether `unregister` may delete the branch, and whether a later job may rename it."""
    captured = unsaved.capture
    if git_folders.is_private(captured.source.folder):
        tip = await bare.commit_of(f"{worktree.results}/published") if worktree.project.clone else None
    else:
        tip = captured.history.refs.get(f"refs/heads/{worktree.branch}")
    may_be_renamed = is_kept and unsaved.work in (Work.PULLED, Work.PUSHED)
    pulled = captured.result.head if may_be_renamed else None
    await bare.set_refs({worktree.pulled: pulled, f"{worktree.results}/spent": None if is_kept else tip})


def delete_folder(worktree: Worktree, bare: Git) -> list[str]:
    # While it is being made, the proof is that nothing was there before.
    made_by_us = worktree.state is State.CREATING and not worktree.path.is_symlink()
    if made_by_us or folders.is_ours(bare, worktree):
        deleting.delete(worktree.path)
    with contextlib.suppress(OSError):
        worktree.path.rmdir()
    return [f"{worktree.path} is not provably ours, and stays"] if os.path.lexists(worktree.path) else []


async def unregister(worktree: Worktree, bare: Git) -> None:
    """Deletes its git folder, and the refs that the project's repository kept for it."""
    if folder := folders.git_folder(bare, worktree):
        await asyncio.to_thread(deleting.delete, folder)
    if not bare.folder.exists():
        return
    branch = f"refs/heads/{worktree.branch}"
    refs = await bare.refs(worktree.results, f"refs/orca/merged/{worktree.id}", branch)
    tip = refs.pop(branch, None)
    if tip and tip == refs.get(f"{worktree.results}/spent"):
        await bare.using(NO_HOOKS).attempt("branch", "--delete", "--force", "--", worktree.branch)
    await bare.set_refs(dict.fromkeys(name for name in refs if name.startswith("refs/orca/")))
