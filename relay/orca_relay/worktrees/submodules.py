"""The submodules that the user has checked out. Each gets a git folder as the worktree itself does."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from orca_machine.files import no_links
from orca_machine.git.run import Git, readable
from orca_proto.errors import Code, FleetError
from orca_proto.v1.workspace_pb2 import Project, Submodule
from orca_relay.sandbox.folder import Sandbox
from orca_relay.worktrees import git_folders, repositories

# The commit that we checked out in a submodule, which its work is measured from.
PLACED = "refs/orca/placed"
# In its git folder: the project in which its commits travel.
_PROJECT = "orca-project"


async def placed(git: Git, folder: Path, sandbox: Sandbox | None) -> tuple[Project | None, str | None]:
    """Its project, and the commit that we checked out. Both are None for one that the job added."""
    content = git.read(folder / _PROJECT)
    # We write the job's commits to the project that this names.
    is_given = content and (not sandbox or content.hex() in sandbox.policy().submodules)
    return Project.FromString(content) if is_given else None, await git.commit_of(PLACED)


async def place(
    tree: Git,
    sandbox: Sandbox | None,
    submodule: Submodule,
    bare: Git,
    identity: Mapping[str, str],
    notice: Callable[[str], None],
) -> bool:
    """Checks it out from `bare`. Returns False, and leaves it, if someone else has moved it."""
    inner = git_folders.sanitized(tree.at(tree.folder / os.fsdecode(submodule.path)))
    if inner.folder == tree.folder or not no_links.is_plain(tree.folder, inner.folder):
        fault = (
            f"the submodule {readable(os.fsdecode(submodule.path))} is outside the worktree, or behind a link"
        )
        raise FleetError(Code.BAD_INPUT, fault)
    if not (inner.folder / ".git").exists():
        folder, project = inner.folder / ".git", submodule.project
        settings = await repositories.settings_of(bare, project, submodule.settings)
        config = {**identity, **await repositories.large_file_settings(bare, sandboxed=bool(sandbox))}
        if submodule.url and not project.clone:
            config["remote.origin.url"] = submodule.url
            config["remote.origin.fetch"] = "+refs/heads/*:refs/remotes/origin/*"
        await git_folders.create(inner, folder, bare, project, settings, config, {})
        git_folders.install_hooks(folder, settings.hooks, bare.env.get("PATH"), notice)
        (folder / _PROJECT).write_bytes(project.SerializeToString())
    elif await inner.commit_of("HEAD") != await inner.commit_of(PLACED):
        return False
    elif not await inner.present([submodule.commit]):  # a clone of its own, from version 0.1
        fetch = ("fetch", "--quiet", "--update-shallow", str(bare.folder), submodule.commit)
        await inner.using("protocol.file.allow=always")(*fetch)
    git_folders.follow_shallow(await inner.own_folder(), bare)
    await inner("checkout", "--quiet", "--detach", "--no-recurse-submodules", submodule.commit)
    await inner.set_refs({PLACED: submodule.commit})
    # Only so that `git submodule` knows it. This fails for one that .gitmodules omits, which is fine.
    holder = tree.at(inner.folder.parent)
    await holder.attempt("submodule", "--quiet", "init", "--", f":(literal){inner.folder.name}")
    return True
