"""The user's rules in a merge: which commits they apply to, and what an earlier merge made of those."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from orca_fleet.client.merge.branch import USERS_REFS, without_hooks
from orca_fleet.client.merge.hooks import Hooks
from orca_machine.git import work_trees
from orca_machine.git.checkout import Checkout
from orca_machine.git.user_rules import UNCHANGED, LoggedCommit, Options, Rules, log
from orca_proto import plurals
from orca_proto.errors import Code, FleetError
from orca_proto.v1.code_pb2 import Result


class MergeRules(Rules):
    # Maps the old id of each commit that has been rewritten to the new one.
    _rewritten_file: Path

    @classmethod
    async def of(
        cls, checkout: Checkout, result: Result, options: Options, stack: contextlib.AsyncExitStack
    ) -> "MergeRules":
        config = await checkout.git.config()
        hooks = Hooks(checkout, config, options.notice, stack, enabled=options.verify)
        rules = cls(await work_trees.identified(without_hooks(checkout.git)), config, result, options, hooks)
        rules._rewritten_file = checkout.common_folder / "orca-rewritten"
        return rules

    async def replay(self, tip: str) -> str:
        """Applies the rules to each incoming commit, and returns the new id of `tip`."""
        rewritten, commits = self.options.rewritten, await self._incoming(tip)
        rewritten |= await self._merged_before(commits)
        commits = [each for each in commits if each.id not in rewritten]
        new_tip = await self.apply(commits, tip)
        if made := [f"{each.id} {rewritten[each.id]}\n" for each in commits if rewritten[each.id] != each.id]:
            with self._rewritten_file.open("a") as file:
                file.writelines(made)
        return new_tip

    async def _incoming(self, tip: str) -> list[LoggedCommit]:
        """The job's commits, each after its parents. Those on the remote's main line are not the job's."""
        git, bases = self.git, [self._result.base, *self._result.task_bases]
        published = ["--glob=refs/remotes/*/HEAD"]
        if branch := await git.branch():
            upstreams = await git.lines("for-each-ref", "--format=%(upstream)", f"refs/heads/{branch}")
            published += [each for each in upstreams if "/remotes/" in each]  # it may be a local branch
        known = ["--ignore-missing", tip, "--not", "HEAD", *published]

        async def beyond(*refs: str) -> set[str]:
            return set(await git.lines("rev-list", *known, *refs, "--"))

        commits = await log(git, known)
        own = await beyond(*bases)
        if all(each.id in own for each in commits):
            return commits
        unfetched = await beyond("--branches", "--remotes", "--tags") - own
        if unfetched and not self._result.path and (self._signs or self.has_hooks):
            what = plurals.count(len(unfetched), "commit that is", "commits that are")
            raise FleetError(
                Code.FAILED,
                f"{self.options.name} builds on {what} on no branch here",
                f"`git fetch` first, so that they are not taken for its work, or use --squash. {UNCHANGED}",
            )
        counted = own if self._result.path else own | await beyond(*USERS_REFS)
        return [each for each in commits if each.id in counted]

    async def _merged_before(self, commits: Sequence[LoggedCommit]) -> dict[str, str]:
        file, wanted = self._rewritten_file, {each.id for each in commits}
        pairs = [line.split() for line in file.read_text().splitlines()] if file.exists() else []
        pairs = [pair for pair in pairs if len(pair) == 2 and pair[0] in wanted]
        made = await self.git.present(new for _, new in pairs)
        merged = set(made) - set(await self.git.walk(made, ["HEAD"])) if made else set()
        return {old: new for old, new in pairs if new in merged}
