"""The steps of removing a worktree: seeing that nothing is lost, its folder, and git's record of it."""

import asyncio
import contextlib
import os

from orca_machine.git import NO_HOOKS, Git
from orca_proto.errors import Code, FleetError
from orca_proto.v1 import code_pb2
from orca_proto.v1.code_pb2 import Disposal
from orca_relay.worktrees import folders, repositories, safety
from orca_relay.worktrees.records import State, Worktree
from orca_relay.worktrees.safety import CARRIED_BY_A_PULL, Findings, Kind
from orca_relay.worktrees.trash import Trash

_MAY_GO = {
    code_pb2.DISPOSAL_DISCARD_IGNORED: {Kind.IGNORED},
    code_pb2.DISPOSAL_TRASH: set(Kind) - CARRIED_BY_A_PULL,
}


async def examine(worktree: Worktree, bare: Git) -> Findings:
    if not os.path.lexists(worktree.path):
        return await safety.examine_branch(worktree, bare) if bare.folder.exists() else Findings()
    admin = folders.admin(bare, worktree)
    if not admin or not folders.is_ours(bare, worktree):
        raise FleetError(
            Code.UNSAVED_WORK,
            f"{worktree.path} is no longer the worktree that we made, so what it holds is unknown",
            f"`orca-fleet worktrees remove --force {worktree.name}` forgets it, and leaves the folder.",
        )
    try:
        return await safety.examine(worktree, bare, admin)
    except OSError as error:
        raise FleetError(
            Code.FAILED,
            f"what {worktree.path} holds cannot be seen: {error}",
            "--force removes it regardless.",
        ) from None


async def clear(worktree: Worktree, bare: Git, disposal: Disposal.ValueType, trash: Trash) -> list[str]:
    """Raises unless the worktree may go."""
    if disposal == code_pb2.DISPOSAL_DISCARD:
        return []
    found = await examine(worktree, bare)
    if kinds := [kind for kind in found.losses if kind not in _MAY_GO.get(disposal, ())]:
        pull = f"`orca-fleet pull {worktree.name}` brings its commits and changes here. "
        raise FleetError(
            Code.UNSAVED_WORK,
            f"{worktree.path} holds work that exists nowhere else: {found.describe(kinds)}",
            pull * bool(CARRIED_BY_A_PULL.intersection(kinds)) + "--force discards all but the commits.",
        )
    admin = folders.admin(bare, worktree)
    if disposal == code_pb2.DISPOSAL_TRASH and admin and (kinds := list(found.losses.keys() - {Kind.BRANCH})):
        place = await trash.take(worktree, worktree.git(bare), admin, found)
        return [f"{place} keeps what a pull cannot carry: {found.describe(sorted(kinds))}"]
    return []


def delete_folder(worktree: Worktree, bare: Git) -> list[str]:
    # While it is being made, the proof is that nothing was there before.
    made_by_us = worktree.state is State.CREATING and not worktree.path.is_symlink()
    if made_by_us or folders.is_ours(bare, worktree):
        folders.delete(worktree.path)
    with contextlib.suppress(OSError):
        worktree.path.rmdir()
    return [f"{worktree.path} is not provably ours, and stays"] * os.path.lexists(worktree.path)


async def unregister(worktree: Worktree, bare: Git) -> list[str]:
    """No commit becomes unreachable, and the branch goes only if it is merged."""
    bare, notices = bare.given(NO_HOOKS), []
    if admin := folders.admin(bare, worktree):
        head = (
            None if worktree.state is State.CREATING else await bare.commit_of(f"worktrees/{admin.name}/HEAD")
        )
        others = ("--branches", "--remotes", f"--glob={worktree.pulled}*", "--glob=refs/orca/bases")
        if (
            head
            and head != worktree.base
            and await bare("rev-list", "-1", head, "--not", worktree.base, *others)
        ):
            rescue = f"orca/{worktree.name}-detached-{head[:7]}"
            await bare("branch", "--", rescue, head)
            notices.append(f"commits that were on no branch stay on the host, as {rescue}")
        await asyncio.to_thread(folders.delete, admin)
    ref = f"refs/heads/{worktree.branch}"
    if worktree.state is State.CREATING:
        (bare.folder / f"{ref}.lock").unlink(missing_ok=True)  # from a git that was killed
    spent = [f"{worktree.results}/work", f"{worktree.results}/base", worktree.merged]
    tip = await repositories.target(bare, ref)
    unused = admin and worktree.state is State.CREATING
    if tip and not unused and not await safety.is_merged(worktree, bare, tip):
        notices.append(f"the branch {worktree.branch} is not merged, and stays on the host")
    else:
        await bare.attempt("branch", "--delete", "--force", "--", worktree.branch)
        spent.append(worktree.pulled)
    await bare.attempt("update-ref", "--stdin", stdin="".join(f"delete {ref}\n" for ref in spent).encode())
    return notices
