"""Finding the user's repository: the one that they name, or else the one that they are in."""

import os
from collections.abc import Sequence
from pathlib import Path

from orca_machine.git.checkout import Checkout
from orca_proto.errors import Code, FleetError
from orca_proto.v1.code_pb2 import WorktreeEntry

Repository = str | os.PathLike[str] | None


def caller_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise FleetError(
            Code.NOT_FOUND, "the current folder no longer exists", "Change to one that does."
        ) from None


async def _check_git_variables(checkout: Checkout | None) -> None:
    """Refuses them unless they name this checkout, as they do when git runs us from a hook or an alias."""
    found = {"GIT_DIR": await checkout.git.own_folder(), "GIT_WORK_TREE": checkout.top} if checkout else {}
    for name in ("GIT_DIR", "GIT_WORK_TREE"):
        value = os.environ.get(name)
        if value and (name not in found or Path(value).resolve() != found[name].resolve()):
            raise FleetError(
                Code.BAD_INPUT,
                f"{name} names a repository that is not the current folder's, which is not supported",
                f"Unset {name}, or add --repo PATH for a work tree, or --cwd DIR for a plain folder.",
            )


async def find(repo: Repository) -> Checkout | None:
    if repo is None:
        checkout = await Checkout.find(caller_folder())
        await _check_git_variables(checkout)
        return checkout
    folder = Path(repo).resolve()
    if not folder.is_dir():
        raise FleetError(
            Code.NOT_FOUND, f"there is no folder {folder}", "--repo takes a PATH here, or HOST:PATH."
        )
    if checkout := await Checkout.find(folder):
        return checkout
    raise FleetError(
        Code.BAD_INPUT, f"{folder} is not in a git repository", "--cwd DIR runs a job in a plain folder."
    )


async def find_for(repo: Repository, entries: Sequence[WorktreeEntry]) -> Checkout:
    """Refuses a repository that the work of these worktrees cannot belong to."""
    hint = "Run it from the repository that the job was started from, or add --repo PATH."
    if not (checkout := await find(repo)):
        raise outside_a_repository(hint)
    for entry in entries:
        tree = entry.worktree
        same = tree.project.id == checkout.project.id or tree.project.clone
        if not same and not await checkout.git.commit_of(tree.base):
            raise FleetError(Code.BAD_INPUT, f"{tree.name} does not come from {checkout.top}", hint)
    return checkout


def outside_a_repository(hint: str) -> FleetError:
    return FleetError(Code.BAD_INPUT, "the current folder is not in a git repository", hint)
