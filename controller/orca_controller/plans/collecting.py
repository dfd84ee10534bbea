"""Bringing the results that a host's events name into the controller's repository, and keeping them there."""

import contextlib
import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from orca_controller.hosts.session import Session
from orca_controller.plans.model import Plan
from orca_controller.repos.repositories import Repositories, confirm_stored, fetch
from orca_machine.git import packs, work_trees
from orca_machine.git.run import NO_HOOKS, Git
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.names import shown
from orca_proto.v1.code_pb2 import Result
from orca_proto.v1.plans_pb2 import TaskEvent

log = logging.getLogger(__name__)

# Every fetch reads every ref, so this many are folded into one commit that has them as parents.
_MOST_REFS = 32


class Collector:
    def __init__(self, repositories: Repositories, session: Session) -> None:
        self._repositories = repositories
        self._session = session
        self._unfolded: Counter[tuple[str, Path]] = Counter()

    async def collect(self, plan: Plan, events: Sequence[TaskEvent]) -> None:
        """In one transfer. A result that cannot be had turns its own event into a failure, and no other."""
        try:
            await self._store(plan, events)
        except FleetError as error:
            if error.code in (*NO_ANSWER, Code.NO_SPACE):
                raise
            if len(events) > 1:
                for event in events:
                    await self.collect(plan, [event])
            else:
                events[0].kind = TaskEvent.FAILED
                events[0].text = (
                    f"its result could not be fetched: {error.message}\n"
                    f"Its work stays on {self._session.host}, for `diff`, `shell` and `cp`."
                )
            return
        try:
            results = {event.worktree: event.result for event in events if event.worktree}
            await confirm_stored(self._session, results)
        except FleetError as error:
            if error.code in NO_ANSWER:
                raise
            log.warning("%s took no receipt for results: %s", self._session.host, error)

    async def _store(self, plan: Plan, events: Sequence[TaskEvent]) -> None:
        """The plan, and never the host, decides which repositories its results belong in."""
        code = plan.spec.code
        projects = {b"": code.project} | {each.path: each.project for each in code.submodules}
        by_path: defaultdict[bytes, list[Result]] = defaultdict(list)
        for event in events:
            event.result.path = b""
            for result in (event.result, *event.result.submodules):
                if result.path not in projects:
                    raise FleetError(Code.FAILED, f"the plan has no submodule {shown(result.path)}")
                result.project.CopyFrom(projects[result.path])
                by_path[result.path].append(result)
        for path, results in by_path.items():
            bare = self._repositories.bare(projects[path]).using(NO_HOOKS)
            await fetch(self._session, bare, results, log.debug)
            kept = {f"{plan.refs}/results/{each.commit}": each.commit for each in results}
            kept |= {f"{plan.refs}/side/{side.commit}": side.commit for each in results for side in each.side}
            await bare.set_refs(kept)
            await self._tidy(plan, bare, len(results))

    async def _tidy(self, plan: Plan, bare: Git, added: int) -> None:
        key = plan.key, bare.folder
        self._unfolded[key] += added
        if self._unfolded[key] >= _MOST_REFS:
            del self._unfolded[key]
            with contextlib.suppress(FleetError):  # the refs then stay, for the next time
                await _fold(bare, f"{plan.refs}/results")
            await packs.repack(bare)


async def _fold(bare: Git, refs: str) -> None:
    """The new ref is there before the old ones go, so two at once, or a crash, lose nothing."""
    listed = await bare("for-each-ref", "--count=1000", "--format=%(objectname) %(refname)", refs)
    if kept := {name: commit for commit, name in map(str.split, listed.splitlines())}:
        parents = list(kept.values())
        merge = await work_trees.commit(bare, f"{parents[0]}^{{tree}}", parents, "Results")
        await bare("update-ref", f"{refs}/{merge}", merge)
        await bare("update-ref", "--stdin", stdin="".join(f"delete {name}\n" for name in kept).encode())
