"""What would be lost with a worktree. A check that fails raises; it never reads as "nothing"."""

import asyncio
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from orca_machine import large_files, work_trees
from orca_machine.git import Git, readable, some
from orca_proto.v1 import code_pb2
from orca_relay.worktrees import byproducts, folders, repositories, results
from orca_relay.worktrees.records import Worktree

# Enough to judge a loss by, and little enough for a listing of many worktrees.
_NAMES_SENT = 50


class Kind(StrEnum):
    COMMITS = "commits"
    CHANGES = "changed files"
    LARGE = "LFS objects"
    BRANCH = "commits that are not checked out"
    STAGED = "staged versions"
    STASHES = "stashes"
    IGNORED = "ignored files"
    REPOSITORIES = "nested repositories"
    SUBMODULE_COMMITS = "submodule commits"
    SUBMODULE_CHANGES = "changes in submodules"


CARRIED_BY_A_PULL = frozenset({Kind.COMMITS, Kind.CHANGES, Kind.LARGE})


class Work(StrEnum):
    UNCHANGED = "unchanged"
    MERGED = "merged"
    PULLED = "pulled"
    PUSHED = "pushed"
    ONLY_HERE = "only here"


@dataclass
class Findings:
    work: Work = Work.UNCHANGED
    # The names are paths from the top of the worktree, or commits as an id and a subject.
    losses: dict[Kind, list[str]] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)

    def add(self, kind: Kind, names: Iterable[str]) -> None:
        for name in names:
            self.losses.setdefault(kind, []).append(name)

    def describe(self, kinds: Iterable[Kind]) -> str:
        return "; ".join(f"{kind} ({some(self.losses[kind])})" for kind in kinds)

    def on_wire(self) -> list[code_pb2.Loss]:
        return [
            code_pb2.Loss(
                kind=kind,
                count=len(names),
                names=map(readable, names[:_NAMES_SENT]),
                sizes=[self.sizes[name] for name in names[:_NAMES_SENT] if kind is Kind.IGNORED],
            )
            for kind, names in self.losses.items()
        ]


async def _commits(git: Git, *revisions: str) -> list[str]:
    return (
        await git("log", "--no-show-signature", "--format=%h %<(40,trunc)%s", *revisions, "--")
    ).splitlines()


async def _only_here(worktree: Worktree, bare: Git, tip: str, *more: str) -> list[str]:
    """The commits under `tip` that came neither from the user nor went to a remote."""
    elsewhere = [worktree.base, "--remotes", "--glob=refs/orca/bases", f"--glob={repositories.UPSTREAM}"]
    return [line.rstrip() for line in await _commits(bare, tip, "--not", *elsewhere, *more)]


async def refs_only_here(bare: Git, skipped: Container[str]) -> list[str]:
    """The branches and stashes with commits that the user lacks, a line each."""
    elsewhere = [
        "--remotes",
        *(f"--glob=refs/orca/{kind}" for kind in ("bases", "sent", "upstream", "pulled")),
    ]
    found = []
    for ref in (await bare("for-each-ref", "--format=%(refname)", "refs/heads", "refs/stash")).splitlines():
        name = ref.removeprefix("refs/heads/")
        if name not in skipped and (
            count := int(await bare("rev-list", "--count", ref, "--not", *elsewhere))
        ):
            found.append(f"{readable(name)} in {bare.folder}: {count} commit(s)")
    return found


async def _advances(worktree: Worktree, bare: Git) -> list[str]:
    """The commits that the base branch is known to have moved on to."""
    refs = [worktree.merged]
    if name := worktree.base_branch:
        refs += [repositories.UPSTREAM + name, f"refs/remotes/*/{name}"]
        refs += [f"refs/heads/{name}"] if worktree.project.clone else []
    tips = set((await bare("for-each-ref", "--format=%(objectname)", *refs)).split())
    return [tip for tip in tips if not await bare.is_ancestor(tip, worktree.base)]


async def is_merged(worktree: Worktree, bare: Git, commit: str) -> bool:
    """Whether the base branch has this work: as it is, squashed, or copied in some other way."""
    if await bare.is_ancestor(commit, worktree.base):
        return True
    base = await results.base_under(worktree, bare, commit)
    for tip in await _advances(worktree, bare):
        if await bare.is_ancestor(commit, tip):
            return True
        # Commits that undo each other change nothing, and are not merged for that.
        if await bare.is_ancestor(tip, base) or (files := await bare.tree_of(commit)) == await bare.tree_of(
            base
        ):
            continue
        if await work_trees.merged_tree(bare, base, tip, commit) == (await bare.tree_of(tip), True):
            return True
        # The branch may have changed those lines again since. Then one of its commits has the same patch.
        squashed = await work_trees.commit(bare, files, [base], "Squashed")
        if (await bare("cherry", tip, squashed, base)).startswith("-"):
            return True
    return False


async def examine(worktree: Worktree, bare: Git, admin: Path) -> Findings:
    found, tree = Findings(), worktree.git(bare)
    changes = await _look(found, tree, "", folders.ready_at(admin))
    if await repositories.target(bare, "refs/stash"):
        await _stashes(found, worktree, tree)
    await _retired_submodules(found, tree, admin)
    await _history(found, worktree, bare, await tree.commit_of("HEAD"), changes)
    return found


async def inner_work(worktree: Worktree, bare: Git) -> list[str]:
    """The repositories inside it that hold work, which no commit of its own can carry."""
    found, tree = Findings(), worktree.git(bare)
    await _submodules(found, tree, "", None)
    changed = (path for paths in found.losses.values() for path in paths)
    return sorted({*changed, *await work_trees.nested_repositories(tree)})


async def examine_branch(worktree: Worktree, bare: Git) -> Findings:
    """For a worktree whose folder has gone."""
    found = Findings()
    await _history(
        found, worktree, bare, await repositories.target(bare, f"refs/heads/{worktree.branch}"), []
    )
    return found


async def _history(
    found: Findings, worktree: Worktree, bare: Git, head: str | None, changes: list[str]
) -> None:
    pulled = await repositories.target(bare, worktree.pulled)
    held = [pulled] if pulled else []
    tip = await repositories.target(bare, f"refs/heads/{worktree.branch}")
    if tip and tip != head and not await is_merged(worktree, bare, tip):
        found.add(Kind.BRANCH, await _only_here(worktree, bare, tip, *held, *filter(None, [head])))
    if head is None:
        found.add(Kind.CHANGES, changes)
    elif changes or head != worktree.base:
        found.work = await _whereabouts(found, worktree, bare, head, changes, pulled)
    if found.losses.keys() & {*CARRIED_BY_A_PULL, Kind.BRANCH}:
        found.work = Work.ONLY_HERE


async def _whereabouts(
    found: Findings, worktree: Worktree, bare: Git, head: str, changes: list[str], pulled: str | None
) -> Work:
    # A snapshot stores every new file, however large, so none is made that could match nothing.
    comparable = not changes or pulled or await _advances(worktree, bare)
    commit = (await results.capture(worktree, bare)).commit if changes and comparable else head
    if (
        pulled
        and await bare.is_ancestor(head, pulled)
        and (not changes or commit == pulled or await bare.tree_of(commit) == await bare.tree_of(pulled))
    ):
        return Work.MERGED if await is_merged(worktree, bare, pulled if changes else head) else Work.PULLED
    if comparable and await is_merged(worktree, bare, commit):
        return Work.MERGED
    found.add(Kind.COMMITS, await _only_here(worktree, bare, head, *filter(None, [pulled])))
    found.add(Kind.CHANGES, changes)
    # Whether a push took these along cannot be known from here.
    large = set(await large_files.named(bare, head, since=await results.base_under(worktree, bare, head)))
    large -= set(await large_files.named(bare, pulled, since=worktree.base) if pulled and large else ())
    found.add(Kind.LARGE, sorted(name[:12] for name in large))
    return Work.PUSHED


async def _look(found: Findings, tree: Git, prefix: str, since: int | None) -> list[str]:
    """Notes what no commit could hold, here and in submodules. Returns the changed files.

    Ignored files count if they are newer than `since`.
    """
    status = await tree.entries(
        *("status", "--porcelain", "--no-renames", "--ignore-submodules=dirty", "--untracked-files=all"),
        "--ignored=no" if since is None else "--ignored=matching",
    )
    changes, spare = [], set(await byproducts.current(tree))
    for code, path in ((entry[:2], entry[3:]) for entry in status):
        if code == "!!" or path in spare or path.endswith("/"):
            size, new, has_history = await asyncio.to_thread(_survey, tree.folder / path, since or 0)
            if new:
                found.add(Kind.REPOSITORIES if has_history else Kind.IGNORED, [prefix + path])
                found.sizes[prefix + path] = size
        else:
            changes.append(prefix + path)
            if code in ("MM", "AM", "AD", "MD"):
                found.add(Kind.STAGED, [prefix + path])
    await _submodules(found, tree, prefix, since)
    return changes


async def _submodules(found: Findings, tree: Git, prefix: str, since: int | None) -> None:
    for path in await work_trees.gitlinks(tree):
        if (tree.folder / path / ".git").exists():
            inner = Git(tree.folder / path, tree.env)
            if await _has_own_commits(inner):
                found.add(Kind.SUBMODULE_COMMITS, [prefix + path])
            if await _look(found, inner, f"{prefix}{path}/", since):
                found.add(Kind.SUBMODULE_CHANGES, [prefix + path])
        elif any(folders.walk(tree.folder / path)):
            found.add(Kind.SUBMODULE_CHANGES, [prefix + path])  # git sees nothing inside an empty submodule


def _survey(top: Path, since: int) -> tuple[int, bool, bool]:
    """Its size, whether anything in it is new, and whether any of that is a repository's."""
    size, new, has_history = 0, False, False
    for path, facts in folders.walk(top):
        size += facts.st_size
        if folders.is_newer(facts, since):
            new, has_history = True, has_history or "/.git/" in f"{path[len(str(top)) :]}/"
    return size, new, has_history


async def _has_own_commits(git: Git) -> bool:
    return bool(await git("rev-list", "-1", "--all", "--not", "--remotes", "--glob=refs/orca"))


async def _retired_submodules(found: Findings, tree: Git, admin: Path) -> None:
    """`git submodule deinit` and `git rm` leave a submodule's commits in the worktree's git folder."""
    for objects in (admin / "modules").glob("**/objects"):
        name = str(objects.parent.relative_to(admin / "modules"))
        known = name in found.losses.get(Kind.SUBMODULE_COMMITS, ())
        inner = Git(objects.parent, tree.env, bare=True).given(GIT_WORK_TREE="/")  # its own may have gone
        if (objects.parent / "HEAD").exists() and not known and await _has_own_commits(inner):
            found.add(Kind.SUBMODULE_COMMITS, [name])


async def _stashes(found: Findings, worktree: Worktree, tree: Git) -> None:
    """All worktrees of a repository share one list. A stash names the branch that it was made on."""
    ours = {worktree.branch, await tree.branch() or "(no branch)"}
    for line in (await tree("stash", "list", "--format=%ct %h %s")).splitlines():
        made_at, name = line.split(" ", 1)
        branch = name.partition(" ")[2].removeprefix("WIP on ").removeprefix("On ").partition(":")[0]
        if branch in ours and int(made_at) >= int(worktree.created_at):
            found.add(Kind.STASHES, [name])
