"""Putting a host's work into the user's repository: onto a branch, and into the checkout.

No hook runs, as hooks run files of the work tree, which that work may have changed. Whatever can be
refused is refused before anything is written.
"""

import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from orca_machine import work_trees
from orca_machine.git import NO_HOOKS, Git, failure, readable, some
from orca_proto.errors import Code, FleetError

# Git would otherwise move a new file to where its folder has gone, which no check here has looked at.
_SETTINGS = (NO_HOOKS, "merge.directoryRenames=false", "merge.autoStash=false", "submodule.recurse=false")


def guarded(git: Git) -> Git:
    return git.given(*_SETTINGS)


@dataclass(frozen=True)
class Branch:
    """The local branch for one worktree's work."""

    git: Git
    name: str
    # Where the last pull left the branch. Whatever else is on it is the user's.
    record: str
    # Holds `from` and `to`: what was last merged without a merge commit, of which git keeps no account.
    taken: str
    notice: Callable[[str], None]

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.name}"

    async def tip_for(self, commit: str, *, may_be_ahead: bool) -> str:
        """Where a pull of `commit` leaves it. Raises if commits made here would be overwritten."""
        tip = await self.git.commit_of(self.ref)
        if (
            tip is None
            or tip == await self.git.commit_of(self.record)
            or await self.git.is_ancestor(tip, commit)
            or await self._is_namesakes(tip)
        ):
            return commit
        if may_be_ahead and await self.git.is_ancestor(commit, tip):
            return tip
        job = self.name.removeprefix("orca/")
        aside = f"`git branch -m {self.name} NEW-NAME` sets them aside"
        send = f"`orca-fleet sync {job} --from {self.name}` sends them to the job; "
        raise FleetError(
            Code.FAILED,
            f"the local branch {self.name} has commits that the job lacks, which a pull would overwrite",
            f"{send if await self.git.commit_of(self.record) else ''}{aside}.",
        )

    async def move(self, tip: str, pulled: str) -> None:
        before = await self.git.commit_of(self.ref)
        if before != tip:
            if before and await self._is_namesakes(before) and not await self.git.is_ancestor(before, tip):
                aside = f"{self.name}-{before[:7]}"
                if await self.git.commit_of(f"refs/heads/{aside}") != before:
                    await self.git("branch", "--no-track", aside, before)
                self.notice(f"the work of an earlier job of that name has moved from {self.name} to {aside}")
            if before and (folder := await self._checked_out()):
                tree = guarded(Git(folder))
                await _check_untracked(tree, await work_trees.changed(tree, before, tip, "d"), self.name)
                await tree("reset", "--quiet", "--keep", tip)
            else:
                await self.git(
                    "update-ref", "--create-reflog", "-m", "orca-fleet pull", self.ref, tip, before or ""
                )
        await self.git("update-ref", self.record, pulled)

    async def ancestor(self, base: str, ours: str) -> str:
        """What to merge from: the work that was last taken if `ours` still has it, and else `base`."""
        git = self.git
        start, end = [await git.commit_of(f"{self.taken}/{name}") for name in ("from", "to")]
        if not start or not end or not await git.is_ancestor(base, end):
            return base
        ours_win, clean = await work_trees.merged_tree(git, start, end, ours)
        if ours_win != await git.tree_of(ours):
            return base
        theirs_win = ours_win if clean else (await work_trees.merged_tree(git, start, ours, end))[0]
        for path in await work_trees.changed(git, ours_win, theirs_win):
            if not await _was_resolved(git, path, end):
                return base
        return end

    async def note_taken(self, start: str, end: str) -> None:
        updates = f"update {self.taken}/from {start}\nupdate {self.taken}/to {end}\n"
        await self.git("update-ref", "--stdin", stdin=updates.encode())

    async def _is_namesakes(self, tip: str) -> bool:
        """Whether the branch is just as the pull of an earlier job of the same name left it."""
        if await self.git.commit_of(self.record) or await self._checked_out():
            return False
        return bool(await self.git("for-each-ref", f"--points-at={tip}", self.record.rpartition("/")[0]))

    async def _checked_out(self) -> Path | None:
        folder = await self.git("for-each-ref", "--format=%(worktreepath)", self.ref)
        return Path(folder) if folder else None


@dataclass(frozen=True)
class Outcome:
    files: int
    conflicts: list[str]


async def _was_resolved(tree: Git, path: str, theirs: str) -> bool:
    """The index remembers a conflict that was resolved, and forgets one that was reset or stashed away."""
    entries = await tree.entries("ls-files", "--resolve-undo", "--", f":(literal){path}")
    versions = {stage: blob for _, blob, stage in (entry.partition("\t")[0].split() for entry in entries)}
    wanted = await tree.optional("rev-parse", "--quiet", "--verify", f"{theirs}:{path}")
    return bool(versions) and versions.get("3") == wanted


async def _check_untracked(tree: Git, written: Sequence[str], label: str) -> None:
    if blocked := await work_trees.in_the_way(tree, written):
        raise FleetError(
            Code.BAD_INPUT,
            f"{label} would overwrite untracked or ignored files here: {some(blocked)}",
            "Move them away, then try again. Nothing was changed.",
        )


async def _check_room(tree: Git, commit: str, written: Sequence[str]) -> None:
    wanted = set(written)
    listed = (entry.partition("\t") for entry in await tree.entries("ls-tree", "-r", "--long", commit))
    needed = sum(int(facts.split()[3].replace("-", "0")) for facts, _, path in listed if path in wanted)
    if needed > shutil.disk_usage(tree.folder).free:
        raise FleetError(
            Code.NO_SPACE, f"the disk of {tree.folder} has no room for the merged files", "Free some space."
        )


async def _changes(tree: Git) -> list[tuple[str, str]]:
    """The status code and the path of each tracked file that has changed."""
    listed = await tree.entries("status", "--porcelain", "--no-renames", "-uno", "--ignore-submodules=all")
    return [(entry[:2], entry[3:]) for entry in listed]


async def merge(branch: Branch, tip: str, pulled: str, squash_message: str | None) -> Outcome | None:
    """An ordinary git merge. None if the checkout has it all."""
    tree = branch.git
    head = await tree("rev-parse", "HEAD")
    if not (fork := await tree.optional("merge-base", head, tip)):
        raise FleetError(
            Code.BAD_INPUT,
            f"{branch.name} has no history in common with HEAD",
            "Is this the right repository?",
        )
    since = await branch.ancestor(fork, head)
    if since != tip and not squash_message:
        since = fork
    incoming, written = (
        await work_trees.changed(tree, since, tip),
        await work_trees.changed(tree, since, tip, "d"),
    )
    changes = await _changes(tree)
    blocked = work_trees.touching((path for _, path in changes), incoming)
    if since != tip and (fork != head or squash_message):  # a commit is made, and would take these in
        blocked += [path for code, path in changes if code[0] != " " and path not in blocked]
    if blocked:
        raise FleetError(
            Code.BAD_INPUT,
            f"your uncommitted changes are in the way of the merge: {some(blocked)}",
            "Commit or stash them, then try again. Nothing was changed.",
        )
    await _check_untracked(tree, written, branch.name)
    await _check_room(tree, tip, written)
    await branch.move(tip, pulled)
    if since == tip:
        return None
    tree = await work_trees.identified(tree)
    how = (
        ["--squash"] if squash_message else ["--no-squash", "--commit", "-m", f"Merge branch '{branch.name}'"]
    )
    if since == fork:
        finished = await tree.attempt("merge", "--quiet", "--ff", "--no-edit", *how, branch.ref)
    else:
        await tree.attempt("update-index", "-q", "--refresh")
        finished = await tree.attempt("merge-recursive", since, "--", "HEAD", branch.ref)
    conflicts = await work_trees.conflicts(tree)
    if finished.status and not conflicts:
        raise failure("merge", finished)
    if squash_message and not conflicts:
        if not await tree("diff-index", "--cached", "--name-only", head):
            (await tree.own_folder() / "SQUASH_MSG").unlink(missing_ok=True)
            return None
        await tree("commit", "--quiet", "--file=-", stdin=squash_message.encode())
    if squash_message:
        await branch.note_taken(since, tip)
    return Outcome(len(incoming), conflicts)


async def apply(branch: Branch, tip: str, pulled: str, base: str) -> Outcome | None:
    """Merges what came after `base` into the working tree as it is. Only conflicts reach the index."""
    tree = branch.git
    async with work_trees.staged(tree) as scratch:
        files = await scratch("write-tree")
        ours = await work_trees.commit(tree, files, [], "The working tree before a merge")
        base = await branch.ancestor(base, ours)
        incoming, written = (
            await work_trees.changed(tree, base, tip),
            await work_trees.changed(tree, base, tip, "d"),
        )
        # A file that the user had given the job is merged, tracked or not. A new one replaces nothing.
        new = set(await work_trees.changed(tree, base, tip, "A")) & set(
            await work_trees.changed(tree, files, tip)
        )
        await _check_untracked(tree, sorted(new), branch.name)
        await _check_untracked(scratch, written, branch.name)
        await _check_room(tree, tip, written)
        await branch.move(tip, pulled)
        labels = {f"GITHEAD_{ours}": "your working tree", f"GITHEAD_{tip}": branch.name}
        finished = await scratch.given(**labels).attempt("merge-recursive", base, "--", ours, tip)
        unmerged = await scratch.entries("ls-files", "--unmerged")
        if finished.status and not unmerged:
            raise failure("merge", finished)
        if not unmerged and await scratch("write-tree") == files:
            return None
    await branch.note_taken(base, tip)
    return Outcome(len(incoming), await _mark_conflicts(tree, unmerged))


async def _mark_conflicts(tree: Git, unmerged: list[str]) -> list[str]:
    """So that `git status` and merge tools know them. A version that only the index holds stays there."""
    paths = list(dict.fromkeys(entry.partition("\t")[2] for entry in unmerged))
    lines = []
    for path in paths:
        stages = [entry for entry in unmerged if entry.partition("\t")[2] == path]
        held = [
            entry.split()[1] for entry in await tree.entries("ls-files", "--stage", "--", f":(literal){path}")
        ]
        committed = await tree.optional("rev-parse", "--quiet", "--verify", f"HEAD:{path}")
        if set(held) <= {committed, *(entry.split()[1] for entry in stages)}:
            lines += [f"0 {stages[0].split()[1]} 0\t{path}", *stages]
    if lines:
        await tree("update-index", "-z", "--index-info", stdin=os.fsencode("\0".join([*lines, ""])))
    return list(map(readable, paths))
