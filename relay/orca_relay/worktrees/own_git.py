"""The git folders that the relay has made, in which pygit2 does the lookups and spares a git process.

Which of the two answers is decided before a read, from the folder's config. Neither is tried after the other.
"""

import asyncio
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from orca_machine.git.run import Commit, Git
from orca_proto.errors import Code, FleetError

if TYPE_CHECKING:
    from orca_relay.worktrees.libgit2 import Lookups


def _lookups_in(folder: Path) -> "Lookups | None":
    """Format 0 means SHA-1 and ref files. libgit2 would take an included file's format for the folder's."""
    try:
        config = (folder / "config").read_bytes()
    except FileNotFoundError:  # a linked worktree
        return None
    if b"\trepositoryformatversion = 0\n" not in config or b"[include" in config.lower():
        return None
    from orca_relay.worktrees.libgit2 import Lookups  # 13 MB, which a host without worktrees is spared

    return Lookups(folder)


class OwnGit(Git):
    """A revision here is an object's id, a ref's full name, or a name such as HEAD."""

    async def commit_of(self, revision: str) -> str | None:
        if not (lookups := await self._lookups()):
            return await super().commit_of(revision)
        found = await asyncio.to_thread(lookups.commit, revision)
        return found.id if found else None

    async def commit(self, revision: str) -> Commit:
        if not (lookups := await self._lookups()):
            return await super().commit(revision)
        if found := await asyncio.to_thread(lookups.commit, revision):
            return found
        raise FleetError(Code.FAILED, f"{revision} names no commit in {self.folder}")

    async def tree_of(self, commit: str) -> str:
        return (await self.commit(commit)).tree

    async def branch(self) -> str | None:
        lookups = await self._lookups()
        return await (asyncio.to_thread(lookups.branch) if lookups else super().branch())

    async def present(self, ids: Iterable[str]) -> list[str]:
        asked = list(dict.fromkeys(ids))
        if asked and (lookups := await self._lookups()):
            return await asyncio.to_thread(lookups.present, asked)
        return await super().present(asked)

    async def _lookups(self) -> "Lookups | None":
        if "GIT_OBJECT_DIRECTORY" in self.env:  # objects that are still arriving
            return None
        return await asyncio.to_thread(_lookups_in, await self.own_folder())
