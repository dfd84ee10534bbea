"""Putting a worktree's capture where it is needed: in a diff, a fetch, a repository or a new worktree."""

import os
from collections.abc import Iterable

from orca_machine.git import packs
from orca_machine.git.diffs import Compared
from orca_machine.git.run import Git
from orca_proto.side_commits import Side, commits_of, slug
from orca_proto.v1.code_pb2 import Result
from orca_relay.worktrees import capture, git_folders, removal, submodules
from orca_relay.worktrees.capture import Capture
from orca_relay.worktrees.records import Worktree
from orca_relay.worktrees.worktrees import Worktrees


async def take(worktrees: Worktrees, worktree: Worktree, message: str = "") -> Capture:
    """For a caller that has it `locked`. `message` is for the snapshot."""
    bare = await worktrees.repository(worktree.project)
    captured = await capture.capture(worktree, bare, await worktree.git(bare).own_folder(), message=message)
    await _publish(worktree, bare)
    return captured


async def to_compare(worktrees: Worktrees, worktree_id: str) -> tuple[list[Compared], Result]:
    async with worktrees.locked(worktree_id) as worktree:
        captured = await take(worktrees, worktree)
    compared = []
    for each in (captured, *captured.submodules):
        git, base = each.source.git, each.result.base
        if each.files != each.result.commit:  # in the middle of a merge or a rebase
            start = await worktree.base_under(git, each.files) if each is captured else each.source.base
            base = await each.history.base_of(each.files, start)
        if each.files != base:
            compared.append(Compared(git, base, each.files, each.source.prefix))
    return compared, captured.result


async def to_fetch(worktrees: Worktrees, worktree_id: str) -> Result:
    """The worktree's own commits are fetched from its git folder, which avoids copying a large result."""
    async with worktrees.locked(worktree_id) as worktree:
        captured = await take(worktrees, worktree)
        result = captured.result
        result.refs, result.worktree = worktree.results, worktree.id
        await captured.source.git.set_refs({f"{result.refs}/work": result.commit})
        await git_folders.store_large_files(captured.source.git, await worktrees.repository(worktree.project))
        inner = [each for each in captured.submodules if each.has_work]
        await store(worktrees, zip(inner, result.submodules, strict=True), "refs/orca/results/submodule")
        return result


async def store(worktrees: Worktrees, results: Iterable[tuple[Capture, Result]], refs: str) -> None:
    """Copies each to its project's repository, where `refs` then offers it. Nothing there is ever pruned."""
    for captured, result in results:
        bare = await worktrees.repository(result.project)
        commits = [*commits_of(result), result.base]
        await git_folders.store(captured.source.git, bare, commits, captured.source.base)
        result.refs = refs
        await bare.set_refs({f"{refs}/work": result.commit})


def repository_of(worktrees: Worktrees, bare: Git, worktree_id: str) -> Git:
    worktree = worktrees.find(worktree_id)
    if worktree and worktree.git_folder.exists():
        return worktree.git(bare).at(worktree.git_folder, bare=True)
    return bare


async def publish(worktrees: Worktrees, worktree_id: str) -> None:
    async with worktrees.locked(worktree_id) as worktree:
        await _publish(worktree, await worktrees.repository(worktree.project))


async def _publish(worktree: Worktree, bare: Git) -> None:
    """Copies the job's branch to the clone on the host that the job started from, if it did."""
    if not worktree.project.clone or not worktree.git_folder.exists():
        return
    ref = f"refs/heads/{worktree.branch}"
    if (tip := await worktree.git(bare).commit_of(ref)) and tip != await bare.commit_of(ref):
        await git_folders.store(worktree.git(bare), bare, [tip], worktree.base)
        await removal.publish(worktree, bare, tip)


async def restore(tree: Git, result: Result) -> None:
    """Gives a moved job its uncommitted changes, stashes and branches. `tree` is at the result's commit."""
    # All of the work is tracked at this point, so any untracked file comes from `setup`.
    await git_folders.exclude_untracked(tree, "??")
    for each in (*result.submodules, result):
        git = git_folders.sanitized(tree.at(tree.folder / os.fsdecode(each.path)))
        forced = await git.entries("ls-files", "--cached", "--ignored", "--exclude-standard")
        await git("reset", "--quiet", "--mixed", packs.commit_id(each.head))
        if forced:  # an ignored file that was added by force would otherwise drop out of the work
            listed = os.fsencode("\0".join(f":(literal){path}" for path in forced))
            by_list = ("--pathspec-from-file=-", "--pathspec-file-nul")
            await git("add", "--intent-to-add", "--force", *by_list, stdin=listed)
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
