"""Telling a job's own commits from those that it was given or has fetched, wherever it has put them."""

import asyncio
import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orca_machine.files import globbing
from orca_machine.git import merges, work_trees
from orca_machine.git.run import Git
from orca_proto.side_commits import Side
from orca_proto.v1.code_pb2 import SideCommit
from orca_relay.worktrees import git_folders

# Where git keeps uncommitted changes during a rebase or a merge.
_AUTOSTASHES = ("rebase-merge/autostash", "rebase-apply/autostash", "MERGE_AUTOSTASH")
_NOT_THE_JOBS = re.compile(r"refs/(orca/|remotes/|stash$|prefetch/)")
_LOG = ("log", "--no-show-signature", "--walk-reflogs")


@dataclass(frozen=True)
class History:
    git: Git
    folder: Path
    # The branch that was made for the job. Empty in a submodule.
    branch: str
    refs: dict[str, str]
    given: dict[str, str]
    # The tips of the history that the job was given or has fetched.
    upstream: list[str]

    @classmethod
    async def read(cls, git: Git, folder: Path, branch: str) -> "History":
        refs, given, common = await git.refs(), git_folders.given_refs(folder), await git.common_folder()
        fetched = (
            _before_any_push(git.read(common / "logs" / name), tip)
            for name, tip in refs.items()
            if name.startswith("refs/remotes/") and tip != given.get(name)
            if not (branch and name.endswith(f"/{branch}"))
        )
        return cls(git, folder, branch, refs, given, list({*given.values(), *filter(None, fetched)}))

    async def base_of(self, commit: str, base: str) -> str:
        """The commit to diff `commit` against: `base`, merged with all that the job took from upstream."""
        if commit == base:
            return base
        listed = await self.git.walk([commit], [base, *self.upstream], "--boundary")
        forks = [line[1:] for line in listed if line.startswith("-")] if listed else [commit]
        if forks in ([], [base]):
            return base
        of_forks = await self._merged(forks)
        if base in forks or await self.git.is_ancestor(base, of_forks):
            return of_forks
        # The base is not in the job's history: it switched branches, or rewrote the base.
        # Which of the two it was shows in the smaller diff.
        options = [await self._merged([base, *forks]), of_forks]
        sizes = [len(await work_trees.changed(self.git, each, commit)) for each in options]
        return options[sizes.index(min(sizes))]

    async def _merged(self, commits: Sequence[str]) -> str:
        first, *others = sorted((await self.git("merge-base", "--independent", *commits)).split())
        for other in others:
            first = await base_after(self.git, first, other)
        return first

    async def side_commits(self, work: Sequence[str], since: float) -> list[SideCommit]:
        """The job's commits that `work` does not contain. The job began at the time `since`."""
        private = git_folders.is_private(self.folder)
        named = self._own_refs(private) + await self._stashes(private, since)
        tips = [*(side.commit for side in named), *await self._logged(private)]
        listed = await self.git.walk(tips, [*work, *self.upstream], "--parents", "--ignore-missing")
        own = {commit: parents for commit, *parents in map(str.split, listed)}
        # A new tag counts even on a commit that the result has.
        tags = await self._own_tags([side.commit for side in named if side.kind == Side.TAG], work[-1])
        found = [side for side in named if side.commit in (tags if side.kind == Side.TAG else own)]
        covered = {parent for parents in own.values() for parent in parents}
        covered |= {*(side.commit for side in found), *tags.values()}
        if loose := [commit for commit in own if commit not in covered]:
            rewritten = await self._rewritten()
            for tip in loose:
                found.append(
                    SideCommit(kind=Side.REWRITTEN if tip in rewritten else Side.DETACHED, commit=tip)
                )
        return found

    async def _own_tags(self, tags: list[str], base: str) -> dict[str, str]:
        """The object that each new tag names, without the tags that a fetch brought with their commits."""
        if not tags:
            return {}
        peeled = await self.git.lines("cat-file", "--batch-check", stdin=(f"{tag}^{{}}" for tag in tags))
        commits = {line.split()[0] for line in peeled if " commit " in line}
        fetched: set[str] = set()
        if commits and (self.folder / "FETCH_HEAD").exists():
            fetched = commits - set(await self.git.walk(commits, [base, *self.upstream]))
        targets = {tag: line.split()[0] for tag, line in zip(tags, peeled, strict=True)}
        return {tag: target for tag, target in targets.items() if target not in fetched}

    def _own_refs(self, private: bool) -> list[SideCommit]:
        found = []
        for name, tip in self.refs.items():
            if private:
                own = self.given.get(name) != tip and not _NOT_THE_JOBS.match(name)
            else:  # all others are shared, and outlast this worktree
                own = name == f"refs/heads/{self.branch}"
            if own:
                kind = {"heads": Side.BRANCH, "tags": Side.TAG}.get(name.split("/")[1], Side.REF)
                if name.startswith(f"refs/moved/{Side.REWRITTEN}-"):
                    kind = Side.REWRITTEN
                found.append(SideCommit(kind=kind, name=os.fsencode(name), commit=tip))
        return found

    async def _stashes(self, private: bool, since: float) -> list[SideCommit]:
        """The newest first."""
        found = [
            SideCommit(kind=Side.STASH, name=b"autostash", commit=commit)
            for name in _AUTOSTASHES
            if (commit := self.git.read(self.folder / name).decode(errors="replace").strip())
        ]
        if "refs/stash" not in self.refs:
            return found
        for line in await self.git.lines(*_LOG, "--format=%H %ct %gs", "refs/stash"):
            commit, made_at, message = line.split(" ", 2)
            # Linked worktrees share one list. A stash names the branch that it was made on.
            branch = message.removeprefix("WIP on ").removeprefix("On ").partition(":")[0]
            if private or (branch in (self.branch, "(no branch)") and int(made_at) >= int(since)):
                found.append(SideCommit(kind=Side.STASH, name=os.fsencode(message), commit=commit))
        return found

    async def _logged(self, private: bool) -> set[str]:
        """Every commit that a HEAD or a branch has been at, in worktrees that the job has added too."""
        if not private:
            logged = await self.git.attempt(*_LOG, "--format=%H", "HEAD")  # fails on a branch with no commit
            return set(logged.output.decode().split())
        patterns = ("logs/HEAD", "logs/refs/heads/**/*", "worktrees/*/logs/HEAD", "worktrees/*/HEAD")
        paths = [path for pattern in patterns for path in globbing.glob(self.folder, pattern)]
        contents = await asyncio.to_thread(lambda: list(map(self.git.read, paths)))
        words = {word for text in contents for line in text.split(b"\n") for word in line.split(b" ")[:2]}
        ids = (word.decode() for word in words if re.fullmatch(rb"[0-9a-f]{40,64}", word))
        return {each for each in ids if each.strip("0")}

    async def _rewritten(self) -> set[str]:
        logged = await self.git.attempt(*_LOG, "--format=%H %gs", "HEAD")
        entries = [line.partition(" ") for line in os.fsdecode(logged.output).split("\n")]
        return {
            before
            for (_, _, action), (before, _, _) in itertools.pairwise(entries)
            if re.match(r"commit \(amend\)|rebase|pull.* \((start|fixup|squash)\)", action)
        }


def _before_any_push(log: bytes, tip: str) -> str | None:
    """Where a remote-tracking branch was before the job put commits of its own on it."""
    for line in log.split(b"\n"):
        if line.endswith(b"\tupdate by push"):
            before = line.split(b" ")[0].decode()
            return before if before.strip("0") else None
    return tip


async def base_after(git: Git, base: str, commit: str) -> str:
    """The base of a job into whose work `commit` has been merged: the old base, merged with it too."""
    forks = await git.merge_bases(base, commit)
    if forks == [base]:
        return commit
    if forks in ([], [commit]):
        return base
    merged = await merges.from_bases(git, forks, base, commit)
    date = await git("log", "-1", "--no-show-signature", "--format=%ct", base, commit)
    dated = work_trees.dated(git, date)
    return await work_trees.commit(dated, merged.tree, [base, commit], "The base after a sync")
