"""The refs that keep fetched results in the controller's repositories, and deleting those refs.

They only save a second pull from fetching the same objects. The host or the user has the work itself.
"""

import asyncio
import contextlib
from pathlib import Path

from orca_controller.replicas.job_replicas import JobReplicas
from orca_machine.git import packs
from orca_machine.git.run import Git
from orca_proto import request_ids
from orca_proto.errors import FleetError

_RESULTS = "refs/orca/results/"
# Removals come in bursts, and one pass serves them all.
_GATHER_SECONDS = 1.0


def folder_for(host: str, worktree_id: str) -> str:
    return _RESULTS + request_ids.derive(host, worktree_id)


class ResultRefs:
    def __init__(self, folder: Path, replicas: JobReplicas) -> None:
        self._folder = folder
        self._replicas = replicas
        self._due = replicas.worktrees_changed

    def tidy_soon(self) -> None:
        """For when a worktree or a plan may have gone, or code has arrived."""
        self._due.set()

    async def run(self) -> None:
        while True:
            await self._due.wait()
            await asyncio.sleep(_GATHER_SECONDS)
            self._due.clear()
            for repository in sorted(self._folder.glob("*.git")):
                with contextlib.suppress(FleetError):  # the refs then stay, for the next time
                    await self._tidy(Git(repository, bare=True))

    async def _tidy(self, bare: Git) -> None:
        refs = await bare.refs(_RESULTS)
        in_use = (
            {folder_for(each.host.name, each.record.worktree.id) for each in self._replicas}
            if refs
            else set()
        )
        await bare.set_refs({name: None for name in refs if name.rpartition("/")[0] not in in_use})
        # Git drops what has been unreachable for two weeks. It cannot do so for a partial clone's objects.
        if not packs.is_partial(bare.folder):
            await bare.using("gc.autoDetach=false", "repack.writeBitmaps=false").attempt(
                "gc", "--auto", "--quiet"
            )
