"""The conflicts that syncs have left in worktrees. Each job of such a worktree shows it until it is over.

An agent or a person resolves or aborts it with plain git, which tells us nothing. So we watch git's files.
"""

import asyncio
import contextlib
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from orca_machine.daemon.service import Changes
from orca_machine.git import work_trees
from orca_machine.git.run import readable
from orca_proto.errors import FleetError
from orca_proto.v1.model_pb2 import JobRecord, OpenConflict
from orca_relay.jobs.job import Job
from orca_relay.worktrees import folders
from orca_relay.worktrees.records import Worktree
from orca_relay.worktrees.worktrees import Worktrees

log = logging.getLogger(__name__)

# Each look costs two calls of `stat`, and only while there is a conflict.
_LOOK_SECONDS = 0.5
# Every replica of the job holds them.
_MOST_PATHS = 20


def _stamp(git_folder: Path | None) -> list[tuple[int, int]]:
    """Changes when git writes the index, or makes or removes a file such as MERGE_HEAD."""
    with contextlib.suppress(OSError):
        paths = (git_folder, git_folder / "index") if git_folder else ()
        return [(facts.st_ino, facts.st_mtime_ns) for facts in map(os.lstat, paths)]
    return []


@dataclass
class OpenConflicts:
    worktrees: Worktrees
    records: Callable[[], list[JobRecord]]
    get_job: Callable[[str], Job]
    # Both by a worktree's id: what was being merged, and git's files as they were when last read.
    _labels: dict[str, str] = field(default_factory=dict)
    _stamps: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    _changes: Changes = field(default_factory=Changes)

    async def begin(self, worktree: Worktree, label: str) -> None:
        """For a caller that has it `locked`, and has just failed to merge `label` there."""
        self._labels[worktree.id] = label
        await self.refresh(worktree)
        self._changes.announce()

    async def refresh(self, worktree: Worktree) -> None:
        """For a caller that has it `locked`."""
        if worktree.id not in self._labels:
            return
        bare = await self.worktrees.repository(worktree.project)
        self._stamps[worktree.id] = _stamp(folders.git_folder(bare, worktree))
        tree = worktree.git(bare)
        paths, operation = await work_trees.conflicts(tree), await work_trees.unfinished(tree)
        conflict = OpenConflict(
            label=self._labels[worktree.id],
            operation=operation or "merge",
            paths=map(readable, paths[:_MOST_PATHS]),
            count=len(paths),
        )
        self._show(worktree.id, conflict if paths or operation else None)

    def job_changed(self, job_id: str, record: JobRecord | None) -> None:
        """A job that starts in such a worktree gets the conflict at the next look."""
        if record and not record.HasField("conflict"):
            self._stamps.pop(record.worktree.id, None)

    async def watch(self, may_begin: asyncio.Event) -> None:
        await may_begin.wait()
        for record in self.records():
            if record.HasField("conflict"):
                self._labels.setdefault(record.worktree.id, record.conflict.label)
        while True:
            await self._changes.until(lambda: self._labels)
            for worktree_id in list(self._labels):
                await self._look(worktree_id)
            await asyncio.sleep(_LOOK_SECONDS)

    async def _look(self, worktree_id: str) -> None:
        if not (found := self.worktrees.find(worktree_id)):
            self._show(worktree_id, None)
            return
        stamp = _stamp(folders.git_folder(await self.worktrees.repository(found.project), found))
        if stamp == self._stamps.get(worktree_id):
            return
        self._stamps[worktree_id] = stamp
        try:
            async with self.worktrees.locked(worktree_id) as worktree:
                await self.refresh(worktree)
        except (FleetError, OSError) as error:
            log.info("the conflict in %s cannot be read: %s", found.name, error)

    def _show(self, worktree_id: str, conflict: OpenConflict | None) -> None:
        if not conflict:
            self._labels.pop(worktree_id, None)
            self._stamps.pop(worktree_id, None)
        for record in self.records():
            if record.worktree.id == worktree_id and record.conflict != (conflict or OpenConflict()):
                job = self.get_job(record.id)
                if conflict:
                    job.record.conflict.CopyFrom(conflict)
                else:
                    job.record.ClearField("conflict")
                job.publish()
