"""What `git add` would have done here to files that were added elsewhere: ignore rules and clean filters."""

import contextlib
import os
import shutil
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from orca_machine.files.scratch import scratch_folder
from orca_machine.git import repository_settings, work_trees
from orca_machine.git.run import Git, as_lines, failure, readable
from orca_proto.errors import Code, FleetError

_ABSENT = "000000"


class Change(NamedTuple):
    path: str
    mode: str
    blob: str
    # The path's object in the first parent that has it, or None.
    before: str | None

    @property
    def is_deleted(self) -> bool:
        return self.mode == _ABSENT


def _parsed(entries: Iterable[str]) -> dict[str, list[Change]]:
    """Parses `diff-tree --raw`, by commit. A diff of two trees names none, and has the empty key."""
    changes: list[Change] = []
    found = {"": changes}
    words = iter(entries)
    for word in words:
        if not word.startswith(":"):
            changes = found[word.strip()] = []
            continue
        parents = len(word) - len(word.lstrip(":"))
        facts = word.lstrip(":").split()
        before = next((blob for blob in facts[parents + 1 : 2 * parents + 1] if blob.strip("0")), None)
        changes.append(Change(next(words), facts[parents], facts[2 * parents + 1], before))
    return found


_RAW = ("-r", "--raw", "--no-abbrev", "--no-renames", "--ignore-submodules=none")


async def changes_between(git: Git, before: str, after: str) -> list[Change]:
    return _parsed(await git.entries("diff-tree", *_RAW, before, after))[""]


async def changes_of(git: Git, commits: Sequence[str]) -> dict[str, list[Change]]:
    """The changes of each commit. For a merge, only the paths that differ from every parent."""
    listed = await git("diff-tree", "-z", "--stdin", "--root", "-c", *_RAW, stdin=as_lines(commits))
    found = _parsed(listed.split("\0")[:-1])
    return {commit: found.get(commit, []) for commit in commits}


def added(changes: Sequence[Change]) -> list[str]:
    """A tracked file that has only moved is not new."""
    moved = {change.before for change in changes if change.is_deleted}
    return [change.path for change in changes if not change.before and change.blob not in moved]


@contextlib.asynccontextmanager
async def _with_ignore_files(git: Git, paths: Iterable[str]) -> AsyncIterator[Git]:
    """A scratch work tree with only the checkout's .gitignore files that apply to `paths`."""
    async with work_trees.scratch_work_tree(git) as scratch:
        for folder in {parent for path in paths for parent in Path(path).parents}:
            if (git.folder / folder / ".gitignore").is_file():
                (scratch.folder / folder).mkdir(parents=True, exist_ok=True)
                shutil.copy(git.folder / folder / ".gitignore", scratch.folder / folder)
        yield scratch


async def ignored_in(git: Git, commit: str | None, paths: Collection[str]) -> set[str]:
    """The paths that the commit's rules ignore, or for None the checkout's."""
    if not paths:
        return set()
    tree = work_trees.with_rules_of(git, commit, ".gitignore") if commit else _with_ignore_files(git, paths)
    async with tree as rules:
        asked = os.fsencode("".join(f"./{path}\0" for path in paths))
        finished = await rules.attempt("check-ignore", "--no-index", "-z", "--stdin", stdin=asked)
    if finished.status > 1:
        raise failure("check-ignore", finished)
    return {path.removeprefix("./") for path in os.fsdecode(finished.output).split("\0")[:-1]}


async def ignored(git: Git, paths: Collection[str], commit: str, base: str) -> set[str]:
    """The paths ignored by the user's private rules, the commit's, or the checkout's since `base`."""
    by_commit = await ignored_in(git, commit, paths)
    by_checkout = await ignored_in(git, None, paths) - by_commit
    return by_commit | (by_checkout - await ignored_in(git, base, by_checkout))


class Filters:
    """The clean filters that this repository has and the job's lacked."""

    def __init__(self, git: Git, config: Mapping[str, str], applied: Collection[str]) -> None:
        names = repository_settings.clean_filters(config)
        self._names = names - set(applied)
        self._smudging = {
            name for name in names if config.keys() & {f"filter.{name}.smudge", f"filter.{name}.process"}
        }
        self._git = git

    async def are_used(self, changes: Sequence[Change], commit: str) -> bool:
        """One check for a whole history, so that most histories need none for each commit."""
        if not self._names:
            return False
        paths = {each.path for each in changes}
        async with work_trees.with_rules_of(self._git, commit, ".gitattributes") as rules:
            return bool(await self._filtered(self._git, paths) or await self._filtered(rules, paths))

    async def _filtered(self, git: Git, paths: Collection[str]) -> dict[str, str]:
        """The filter of each path that has one."""
        answer = await git("check-attr", "-z", "--stdin", "filter", stdin=os.fsencode("\0".join(paths)))
        words = answer.split("\0")
        named = zip(words[::3], words[2::3], strict=False)
        return {path: name for path, name in named if name in self._names}

    async def clean(self, changes: Sequence[Change], commit: str) -> dict[str, str]:
        """The blob that `git add` would have stored, for each path where that differs.

        The checkout's attributes count, and so does a rule that the commit has added.
        """
        files = {each.path: each for each in changes if each.mode.startswith("100")}
        if not self._names or not files:
            return {}
        cleaned = await self._clean_by(self._git, files, commit)
        async with work_trees.with_rules_of(self._git, commit, ".gitattributes") as rules:
            rest = {path: change for path, change in files.items() if path not in cleaned}
            cleaned |= await self._clean_by(rules, rest, commit)
        return {path: blob for path, blob in cleaned.items() if blob != files[path].blob}

    async def _clean_by(self, git: Git, files: Mapping[str, Change], commit: str) -> dict[str, str]:
        if not (filtered := await self._filtered(git, files)):
            return {}
        earlier = await git.attempt("ls-tree", "-r", f"{commit}^")
        known = set(earlier.output.decode(errors="replace").split())
        return {path: await self._clean(git, name, files[path], known) for path, name in filtered.items()}

    async def _clean(self, git: Git, name: str, change: Change, known: set[str]) -> str:
        """The job saw filtered files as they are committed, so what it made of one may be in that form."""
        strict = git.using(f"filter.{name}.required=true")

        async def smudged(blob: str) -> bytes | None:
            finished = await strict.attempt("cat-file", "--filters", f"--path={change.path}", blob)
            return None if finished.status else finished.output

        content = (await git.attempt("cat-file", "blob", change.blob)).output
        if name in self._smudging and name != "lfs":  # whose clean filter knows its own pointers
            old, was_unreadable = b"", False
            if change.before:
                old = (await git.attempt("cat-file", "blob", change.before)).output
                was_unreadable = await smudged(change.before) != old
            if was_unreadable or change.blob in known or b"\0" in content:
                readable_form = await smudged(change.blob)
                if readable_form is None and was_unreadable and old and content[:8] == old[:8]:
                    raise FleetError(
                        Code.FAILED,
                        f"the job has damaged {readable(change.path)}, as it lacked the filter {name}",
                        "Have it put that file back as it was. Nothing was changed.",
                    )
                content = content if readable_form is None else readable_form
        return await strict("hash-object", "-w", "--stdin", f"--path={change.path}", stdin=content)


async def edited(git: Git, commit: str, entries: Mapping[str, tuple[str, str] | None]) -> str:
    """The commit's tree with these modes and objects. None takes a path out."""
    if not entries:
        return await git.tree_of(commit)
    with scratch_folder("orca-fleet-index-") as folder:
        scratch = git.using(*work_trees.PLAIN_INDEX, GIT_INDEX_FILE=str(folder / "index"))
        await scratch("read-tree", commit)
        gone = (_ABSENT, "0" * len(commit))
        await work_trees.set_entries(scratch, {path: entry or gone for path, entry in entries.items()})
        return await scratch("write-tree")
