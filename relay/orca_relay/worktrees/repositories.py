"""The bare repository that the relay keeps for each project, and what a worktree takes over from it."""

import os
from collections.abc import Mapping
from pathlib import Path

from orca_machine.git import packs, repository_settings
from orca_machine.git.checkout import PROJECT_FILE, Checkout
from orca_machine.git.run import Git
from orca_proto.errors import Code, FleetError
from orca_proto.names import shown
from orca_proto.v1.code_pb2 import Clone, CloneRequest
from orca_proto.v1.workspace_pb2 import NewWorktree, Project, RepositorySettings

# The same limit as on the user's own machine.
_PROJECT_FILE_BYTES = 1 << 20


async def read_clone(request: CloneRequest, env: Mapping[str, str]) -> Clone:
    """Reads a clone on this host, as the client reads the user's checkout."""
    folder = Path.home() / os.path.expanduser(os.fsdecode(request.path))
    checkout = await Checkout.find(folder, env) if folder.is_dir() else None
    if not checkout:
        raise FleetError(
            Code.NOT_FOUND,
            f"{shown(bytes(folder))} is not a folder in a git repository",
            "--repo HOST:PATH takes a clone with a work tree, and --cwd DIR a plain folder.",
        )
    clone = Clone()
    wanted = await checkout.new_worktree(
        request.base or None,
        request.branch or None,
        dirty=request.dirty,
        notice=clone.notices.append,
        stays=True,
    )
    if not request.base and not request.dirty and await checkout.is_dirty():
        clone.notices.append("the clone's uncommitted changes stay there; --dirty takes them along")
    wanted.project.id = packs.CLONE + wanted.project.id
    wanted.project.clone, wanted.copy_from = bytes(checkout.common_folder), bytes(checkout.top)
    wanted.ClearField("remotes")  # it has them already
    for submodule in wanted.submodules:
        inner = await Checkout.find(checkout.top / os.fsdecode(submodule.path), env)
        submodule.project.clone = bytes(inner.common_folder) if inner else b""
    clone.worktree.CopyFrom(wanted)
    if (file := checkout.top / PROJECT_FILE).is_file():
        if file.stat().st_size > _PROJECT_FILE_BYTES:
            raise FleetError(Code.BAD_INPUT, f"{file} is larger than 1 MiB", "Is it the right file?")
        clone.project_file = file.read_bytes()
    return clone


async def settings_of(bare: Git, project: Project, name: str) -> RepositorySettings:
    """A clone on the host is read as it is now, with its branches too."""
    if project.clone:
        return await repository_settings.read(bare, bare.folder, await bare.config(), "refs/heads")
    return repository_settings.unpacked(repository_settings.load(bare, name))


async def large_file_settings(bare: Git, *, sandboxed: bool) -> dict[str, str]:
    """What `git lfs install` would set, if LFS objects have come to this repository.

    A sandbox has a store of its own, and git-lfs finds the project's beside the objects that it borrows.
    """
    if not (bare.folder / "lfs").exists():
        return {}
    if not await bare.succeeds("lfs", "version"):
        raise FleetError(
            Code.FAILED,
            "the repository uses Git LFS, and git-lfs is not installed",
            "Install it on the host.",
        )
    return {
        "lfs.storage": "lfs" if sandboxed else str(bare.folder / "lfs"),
        "filter.lfs.process": "git-lfs filter-process",
        "filter.lfs.clean": "git-lfs clean -- %f",
        "filter.lfs.smudge": "git-lfs smudge -- %f",
        "filter.lfs.required": "true",
        # An object that the user has not fetched either stays a pointer.
        "lfs.skipdownloaderrors": "true",
    }


def identity(wanted: NewWorktree) -> dict[str, str]:
    return {"user.name": wanted.user_name, "user.email": wanted.user_email}


async def config_for(bare: Git, wanted: NewWorktree, *, sandboxed: bool) -> dict[str, str]:
    """The user's remotes and identity, so that `git commit` and `git push` work in a job."""
    config = identity(wanted) | {"lfs.storage": "lfs" if sandboxed else str(bare.folder / "lfs")}
    if not wanted.project.clone:
        config |= {"push.default": "current", "push.autoSetupRemote": "true"}
    if sandboxed or not wanted.project.clone:  # a sandbox cannot read the clone's config
        config |= await large_file_settings(bare, sandboxed=sandboxed)
    for remote in (each for each in wanted.remotes if each.url):
        config[f"remote.{remote.name}.url"] = remote.url
        config[f"remote.{remote.name}.pushurl"] = remote.push_url
        config[f"remote.{remote.name}.fetch"] = f"+refs/heads/*:refs/remotes/{remote.name}/*"
    return config
