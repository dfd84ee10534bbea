"""Applying the user's ignore rules, filters, hooks and signing to a job's commits, as if made here.

A commit that the rules leave as it is keeps its id. Any other is rewritten, with the same author and place
in the history.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from orca_machine.git import staging, work_trees
from orca_machine.git.run import Git, failure, is_true, readable, repeated, some
from orca_machine.git.staging import Change, Filters
from orca_machine.git.work_trees import GITLINK
from orca_proto.commit_messages import snapshot_message
from orca_proto.errors import Code, FleetError
from orca_proto.names import as_bytes
from orca_proto.side_commits import SAVED_FOR_SYNC, SNAPSHOT
from orca_proto.v1.code_pb2 import Result

UNCHANGED = "Nothing was changed."

Entries = dict[str, tuple[str, str] | None]


class Rejected(Exception):
    """Holds the end of the hook's output."""


class CommitHooks(Protocol):
    def exist(self, *, merging: bool) -> bool: ...

    async def run(
        self, tree: str, parents: Sequence[str], message: str, author: Mapping[str, str], *, merging: bool
    ) -> tuple[str, str]:
        """Returns the tree and the message as the hooks leave them. Raises Rejected."""


@dataclass
class Options:
    """What the user asked of a merge or a push, and what the repositories of one checkout share during it."""

    name: str
    notice: Callable[[str], None]
    squash: bool = False
    message: str = ""
    verify: bool = True
    force: bool = False
    # What agents said of their work, by the names of their jobs.
    summaries: Mapping[str, str] = field(default_factory=dict)
    # The commit of the user's that the job was given, unless that is itself some job's work.
    started_from: str = ""
    # The new id of each commit that has been through the rules. Submodules go first, for their pins.
    rewritten: dict[str, str] = field(default_factory=dict)
    # The uncommitted work that `message` or the summary describes, if that is not at the tip.
    described: str = ""

    @property
    def summary(self) -> str:
        if len(self.summaries) < 2:
            return next(iter(self.summaries.values()), "")
        lines = (f"- {name}: {text.strip().splitlines()[0]}" for name, text in sorted(self.summaries.items()))
        return "\n".join([f"Add the work of {self.name}", "", *lines])

    @property
    def whole_message(self) -> str:
        return self.message or snapshot_message(self.name, self.summary)


@dataclass(frozen=True)
class LoggedCommit:
    id: str
    tree: str
    parents: list[str]
    author: dict[str, str]
    message: str

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0]

    @property
    def is_snapshot(self) -> bool:
        return self.subject.startswith(SNAPSHOT) or self.subject == SAVED_FOR_SYNC

    def __str__(self) -> str:
        return f"{self.id[:7]} ({readable(self.subject[:50])})"


async def log(git: Git, revisions: Sequence[str]) -> list[LoggedCommit]:
    fields = ("%H", "%T", "%P", "%an", "%ae", "%ad", "%B")
    order = ("--reverse", "--topo-order")
    style = ("--no-show-signature", "--no-notes", "--date=raw", "--encoding=UTF-8")
    words = await git.entries("log", *order, *style, "--format=" + "%x00".join(fields), *revisions, "--")
    commits = []
    for start in range(0, len(words), len(fields)):
        commit, tree, parents, name, email, date, message = words[start : start + len(fields)]
        author = {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email, "GIT_AUTHOR_DATE": f"@{date}"}
        commits.append(LoggedCommit(commit, tree, parents.split(), author, message))
    return commits


async def inherited(git: Git, commit: str, old: str, new: str) -> Entries:
    """How the commit's parent `old` differs in its form `new`, in the files that the commit leaves alone."""
    if old == new or not (changes := await staging.changes_between(git, old, new)):
        return {}
    touched = {each.path for each in await staging.changes_between(git, old, commit)}
    kept = (each for each in changes if each.path not in touched)
    return {each.path: None if each.is_deleted else (each.mode, each.blob) for each in kept}


class Rules:
    def __init__(
        self, git: Git, config: Mapping[str, str], result: Result, options: Options, hooks: CommitHooks
    ) -> None:
        self.git, self.config = git, config
        self._result, self.options, self._hooks = result, options, hooks
        self._filters = Filters(git, self.config, result.filters)
        self._signs = is_true(self.config.get("commit.gpgsign"))

    @property
    def has_hooks(self) -> bool:
        return self._hooks.exist(merging=False)

    async def as_one(self, bases: Sequence[str], tip: str, *, drop_ignored: bool = True) -> str:
        """A commit on `bases` with the files of `tip` as `git add` would have them. No hook has seen it."""
        changes = await staging.changes_between(self.git, bases[0], tip)
        whole = await work_trees.commit(self.git, f"{tip}^{{tree}}", bases, "The work")
        entries = self._pins(changes)
        if drop_ignored:
            entries |= self._dropped(await staging.ignored(self.git, staging.added(changes), tip, bases[0]))
        entries |= await self._filtered([each for each in changes if each.path not in entries], whole)
        if not entries:
            return whole
        tree = await staging.edited(self.git, tip, entries)
        return await work_trees.commit(self.git, tree, bases, "The work")

    async def commit(self, tree: str, parents: Sequence[str], message: str) -> str:
        """A commit of our own: a merge, or all the work as one."""
        message = f"{message.strip()}\n"
        try:
            tree, message = await self._hooks.run(tree, parents, message, {}, merging=len(parents) > 1)
        except Rejected as output:
            raise FleetError(
                Code.FAILED,
                f"a commit hook rejected the work of {self.options.name}:\n  {output}",
                f"Have the job mend that, or give a message with -m; --no-verify skips hooks. {UNCHANGED}",
            ) from None
        return await self._write(tree, parents, message, {})

    async def apply(self, commits: Sequence[LoggedCommit], tip: str) -> str:
        """Applies the rules to each commit, parents first, and returns the new id of `tip`."""
        rewritten = self.options.rewritten
        changes = await staging.changes_of(self.git, [each.id for each in commits])
        every = {path for each in changes.values() for path in staging.added(each)}
        suspects = await staging.ignored(self.git, every, tip, self._result.base)
        # What the user has added on the job's branch has been through their filters already.
        theirs = set()
        if tip != self._result.commit:
            theirs = set(await self.git.walk([tip], [self._result.commit]))
        all_changes = [each for listed in changes.values() for each in listed]
        needs_filter = await self._filters.are_used(all_changes, tip)
        for commit in commits:
            own = changes[commit.id]
            entries = await self._inherited(commit) | self._pins(own)
            entries |= await self._check_ignored(commit, suspects.intersection(staging.added(own)))
            if needs_filter and commit.id not in theirs:
                entries |= await self._filtered([each for each in own if each.path not in entries], commit.id)
            rewritten[commit.id] = await self._replay(
                commit, entries, is_tip=commit.id == tip, is_empty=not own
            )
        return rewritten.get(tip, tip)

    async def _replay(self, commit: LoggedCommit, entries: Entries, *, is_tip: bool, is_empty: bool) -> str:
        options = self.options
        parents = list(dict.fromkeys(options.rewritten.get(each, each) for each in commit.parents))
        tree = await staging.edited(self.git, commit.id, entries) if entries else commit.tree
        message, author = commit.message, commit.author
        # A sync of work that has been merged leaves a merge that joins nothing new.
        is_merge = is_empty and len(parents) > 1
        is_idle = is_merge and not await self.git.walk(parents[1:], parents[:1], "-1")
        if is_idle and tree == await self.git.tree_of(parents[0]):
            return parents[0]
        if commit.is_snapshot:
            if len(parents) == 1 and tree == await self.git.tree_of(parents[0]):
                return parents[0]
            job = commit.subject.removeprefix(SNAPSHOT) if commit.subject != SAVED_FOR_SYNC else options.name
            is_last = commit.id in (self._result.commit, options.described)
            summary = options.summaries.get(job, "") if is_last or job != options.name else ""
            chosen = options.message if is_tip or commit.id == options.described else ""
            message = (chosen or snapshot_message(job, summary)).strip() + "\n"
            author = {}
        try:
            tree, message = await self._hooks.run(tree, parents, message, author, merging=is_merge)
        except Rejected as output:
            what = "the uncommitted work" if commit.is_snapshot else f"the commit {commit}"
            raise FleetError(
                Code.FAILED,
                f"a commit hook rejected {what} of {options.name}:\n  {output}",
                "Have the job mend that. --squash puts the work through the hooks as one commit, with the "
                f"message of -m, and --no-verify skips them. {UNCHANGED}",
            ) from None
        if (tree, parents, message) == (commit.tree, commit.parents, commit.message) and not self._signs:
            return commit.id
        return await self._write(tree, parents, message, author)

    async def _inherited(self, commit: LoggedCommit) -> Entries:
        entries: Entries = {}
        for old in commit.parents:
            entries |= await inherited(self.git, commit.id, old, self.options.rewritten.get(old, old))
        return entries

    def _pins(self, changes: Sequence[Change]) -> Entries:
        rewritten = self.options.rewritten
        links = [each for each in changes if each.mode == GITLINK and each.blob in rewritten]
        moved = (each for each in links if rewritten[each.blob] != each.blob)
        return {each.path: (GITLINK, rewritten[each.blob]) for each in moved}

    async def _check_ignored(self, commit: LoggedCommit, suspects: set[str]) -> Entries:
        paths = await staging.ignored(self.git, suspects, commit.id, self._result.base)
        if paths and not commit.is_snapshot:
            raise FleetError(
                Code.FAILED,
                f"{self.options.name} adds files that you ignore, in {commit}: {some(sorted(paths))}",
                f"--squash leaves them out; to keep them, `pull` it and use `git merge`. {UNCHANGED}",
            )
        return self._dropped(paths)

    def _dropped(self, paths: set[str]) -> Entries:
        if paths:
            self.options.notice(f"you ignore these files, so they are left out: {some(sorted(paths))}")
        return dict.fromkeys(paths)

    async def _filtered(self, changes: Sequence[Change], commit: str) -> Entries:
        cleaned = await self._filters.clean(changes, commit)
        return {each.path: (each.mode, cleaned[each.path]) for each in changes if each.path in cleaned}

    async def _write(self, tree: str, parents: Sequence[str], message: str, author: Mapping[str, str]) -> str:
        signing = "--gpg-sign" if self._signs else "--no-gpg-sign"
        arguments = ("commit-tree", *repeated("-p", parents), signing, tree)
        finished = await self.git.using(**author).attempt(*arguments, stdin=as_bytes(message))
        if finished.status:
            error = failure("commit-tree", finished)
            if self._signs and error.code == Code.FAILED:
                error.message = f"the work of {self.options.name} could not be signed: {finished.complaint}"
                error.hint = f"commit.gpgsign is set; see that `git commit` can sign. {UNCHANGED}"
            raise error
        return finished.output.decode().strip()
