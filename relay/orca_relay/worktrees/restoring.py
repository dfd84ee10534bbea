"""Restoring a moved job's uncommitted changes, stashes and branches in its new worktree."""

import os

from orca_machine.git import packs
from orca_machine.git.run import Git
from orca_proto.side_commits import Side, slug
from orca_proto.v1.code_pb2 import Result
from orca_relay.worktrees import git_folders, submodules


async def restore(tree: Git, result: Result) -> None:
    """`tree` has the result's commit checked out. What was uncommitted becomes uncommitted again."""
    # All of the work is tracked at this point, so any untracked file comes from `setup`.
    await git_folders.exclude_untracked(tree, "??")
    for each in (*result.submodules, result):
        git = git_folders.sanitized(Git(tree.folder / os.fsdecode(each.path), tree.env))
        await git("reset", "--quiet", "--mixed", packs.commit_id(each.head))
        # In the reflog, our snapshot would count as a commit that the job had made and left.
        await git("reflog", "expire", "--expire=all", "--all")
        if each.path:
            await git.set_refs({submodules.PLACED: packs.commit_id(each.base)})
        for side in reversed(each.side):  # stashes come newest first
            name, commit = os.fsdecode(side.name), packs.commit_id(side.commit)
            if side.kind == Side.STASH:
                await git("update-ref", "--create-reflog", "-m", name or "stash", "refs/stash", commit)
            elif not name.startswith("refs/") or not await git.succeeds("update-ref", name, commit):
                await git.set_refs({f"refs/moved/{slug(side)}": commit})
