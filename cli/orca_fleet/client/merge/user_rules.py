"""Applying the user's ignore rules, filters, hooks and signing to a job's commits, as if made here.

A commit that the rules leave as it is keeps its id. Any other is rewritten, with the same author and place
in the history, and a file in the git folder maps its old id to the new one.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from orca_fleet.client.merge import staging
from orca_fleet.client.merge.branch import USERS_REFS, without_hooks
from orca_fleet.client.merge.hooks import Hooks, Rejected
from orca_fleet.client.merge.staging import Change, Filters
from orca_machine.git import work_trees
from orca_machine.git.checkout import Checkout
from orca_machine.git.run import Git, failure, is_true, readable, repeated, some
from orca_machine.git.work_trees import GITLINK
from orca_proto import plurals
from orca_proto.commit_messages import snapshot_message
from orca_proto.errors import Code, FleetError
from orca_proto.names import as_bytes
from orca_proto.side_commits import SAVED_FOR_SYNC, SNAPSHOT
from orca_proto.v1.code_pb2 import Result

_UNCHANGED = "Nothing was changed."

Entries = dict[str, tuple[str, str] | None]


@dataclass
class Options:
    """What the user asked of a merge, and what the repositories of one checkout share during it."""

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
class _Commit:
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


async def _log(git: Git, revisions: Sequence[str]) -> list[_Commit]:
    fields = ("%H", "%T", "%P", "%an", "%ae", "%ad", "%B")
    order = ("--reverse", "--topo-order")
    style = ("--no-show-signature", "--no-notes", "--date=raw", "--encoding=UTF-8")
    words = await git.entries("log", *order, *style, "--format=" + "%x00".join(fields), *revisions, "--")
    commits = []
    for start in range(0, len(words), len(fields)):
        commit, tree, parents, name, email, date, message = words[start : start + len(fields)]
        author = {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email, "GIT_AUTHOR_DATE": f"@{date}"}
        commits.append(_Commit(commit, tree, parents.split(), author, message))
    return commits


class Rules:
    def __init__(self, git: Git, result: Result, options: Options, hooks: Hooks) -> None:
        self.git, self.config = git, hooks.config
        self._result, self.options, self._hooks = result, options, hooks
        self._rewritten_file = hooks.checkout.common_folder / "orca-rewritten"
        self._filters = Filters(git, self.config, result.filters)
        self._signs = is_true(self.config.get("commit.gpgsign"))

    @classmethod
    async def of(
        cls, checkout: Checkout, result: Result, options: Options, stack: contextlib.AsyncExitStack
    ) -> "Rules":
        hooks = Hooks(checkout, await checkout.git.config(), options.notice, stack, enabled=options.verify)
        return cls(await work_trees.identified(without_hooks(checkout.git)), result, options, hooks)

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
                f"Have the job mend that, or give a message with -m; --no-verify skips hooks. {_UNCHANGED}",
            ) from None
        return await self._write(tree, parents, message, {})

    async def replay(self, tip: str) -> str:
        """Applies the rules to each incoming commit, and returns the new id of `tip`."""
        rewritten, commits = self.options.rewritten, await self._incoming(tip)
        rewritten |= await self._merged_before(commits)
        commits = [each for each in commits if each.id not in rewritten]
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
        if made := [f"{each.id} {rewritten[each.id]}\n" for each in commits if rewritten[each.id] != each.id]:
            with self._rewritten_file.open("a") as file:
                file.writelines(made)
        return rewritten.get(tip, tip)

    async def _replay(self, commit: _Commit, entries: Entries, *, is_tip: bool, is_empty: bool) -> str:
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
            is_last = commit.id == self._result.commit
            summary = options.summaries.get(job, "") if is_last or job != options.name else ""
            chosen = options.message if is_tip else ""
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
                f"message of -m, and --no-verify skips them. {_UNCHANGED}",
            ) from None
        if (tree, parents, message) == (commit.tree, commit.parents, commit.message) and not self._signs:
            return commit.id
        return await self._write(tree, parents, message, author)

    async def _incoming(self, tip: str) -> list[_Commit]:
        """The job's commits, each after its parents. Those on the remote's main line are not the job's."""
        git, bases = self.git, [self._result.base, *self._result.task_bases]
        published = ["--glob=refs/remotes/*/HEAD"]
        if branch := await git.branch():
            upstreams = await git.lines("for-each-ref", "--format=%(upstream)", f"refs/heads/{branch}")
            published += [each for each in upstreams if "/remotes/" in each]  # it may be a local branch
        known = ["--ignore-missing", tip, "--not", "HEAD", *published]

        async def beyond(*refs: str) -> set[str]:
            return set(await git.lines("rev-list", *known, *refs, "--"))

        commits = await _log(git, known)
        own = await beyond(*bases)
        if all(each.id in own for each in commits):
            return commits
        unfetched = await beyond("--branches", "--remotes", "--tags") - own
        if unfetched and not self._result.path and (self._signs or self.has_hooks):
            what = plurals.count(len(unfetched), "commit that is", "commits that are")
            raise FleetError(
                Code.FAILED,
                f"{self.options.name} builds on {what} on no branch here",
                f"`git fetch` first, so that they are not taken for its work, or use --squash. {_UNCHANGED}",
            )
        counted = own if self._result.path else own | await beyond(*USERS_REFS)
        return [each for each in commits if each.id in counted]

    async def _merged_before(self, commits: Sequence[_Commit]) -> dict[str, str]:
        file, wanted = self._rewritten_file, {each.id for each in commits}
        pairs = [line.split() for line in file.read_text().splitlines()] if file.exists() else []
        pairs = [pair for pair in pairs if len(pair) == 2 and pair[0] in wanted]
        made = await self.git.present(new for _, new in pairs)
        merged = set(made) - set(await self.git.walk(made, ["HEAD"])) if made else set()
        return {old: new for old, new in pairs if new in merged}

    async def _inherited(self, commit: _Commit) -> Entries:
        """The changes that the rules made to its parents, in the files that this commit leaves alone."""
        entries: Entries = {}
        for old in commit.parents:
            if (new := self.options.rewritten.get(old, old)) == old:
                continue
            if changes := await staging.changes_between(self.git, old, new):
                touched = {each.path for each in await staging.changes_between(self.git, old, commit.id)}
                for each in (change for change in changes if change.path not in touched):
                    entries[each.path] = None if each.is_deleted else (each.mode, each.blob)
        return entries

    def _pins(self, changes: Sequence[Change]) -> Entries:
        rewritten = self.options.rewritten
        links = [each for each in changes if each.mode == GITLINK and each.blob in rewritten]
        moved = (each for each in links if rewritten[each.blob] != each.blob)
        return {each.path: (GITLINK, rewritten[each.blob]) for each in moved}

    async def _check_ignored(self, commit: _Commit, suspects: set[str]) -> Entries:
        paths = await staging.ignored(self.git, suspects, commit.id, self._result.base)
        if paths and not commit.is_snapshot:
            raise FleetError(
                Code.FAILED,
                f"{self.options.name} adds files that you ignore, in {commit}: {some(sorted(paths))}",
                f"--squash leaves them out; to keep them, `pull` it and use `git merge`. {_UNCHANGED}",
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
                error.hint = f"commit.gpgsign is set; see that `git commit` can sign. {_UNCHANGED}"
            raise error
        return finished.output.decode().strip()
