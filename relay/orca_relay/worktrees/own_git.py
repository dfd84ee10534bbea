"""The git folders that the relay has made, in which pygit2 does the lookups instead of a git process.

Which of the two answers is decided before a read, from the folder's config. Neither is tried after the other.
"""

import asyncio
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

from orca_machine.git.run import Commit, Git
from orca_proto.errors import Code, FleetError

if TYPE_CHECKING:
    from orca_relay.worktrees.libgit2 import Lookups

_Answer = TypeVar("_Answer")


class OwnGit(Git):
    """A revision here is an object's id, a ref's full name, or a name such as HEAD."""

    async def commit_of(self, revision: str) -> str | None:
        if not await self._suits_libgit2():
            return await super().commit_of(revision)
        found = await self._look_up(lambda lookups: lookups.commit(revision))
        return found.id if found else None

    async def commit(self, revision: str) -> Commit:
        if not await self._suits_libgit2():
            return await super().commit(revision)
        if found := await self._look_up(lambda lookups: lookups.commit(revision)):
            return found
        raise FleetError(Code.FAILED, f"{revision} names no commit in {self.folder}")

    async def tree_of(self, commit: str) -> str:
        return (await self.commit(commit)).tree

    async def branch(self) -> str | None:
        if not await self._suits_libgit2():
            return await super().branch()
        return await self._look_up(lambda lookups: lookups.branch())

    async def present(self, ids: Iterable[str]) -> list[str]:
        asked = list(dict.fromkeys(ids))
        if not asked or not await self._suits_libgit2():
            return await super().present(asked)
        return await self._look_up(lambda lookups: lookups.present(asked))

    async def _suits_libgit2(self) -> bool:
        """Format 0 means SHA-1 and ref files. libgit2 takes an included file's format for the folder's."""
        file = await self.own_folder() / "config"
        if "GIT_OBJECT_DIRECTORY" in self.env or not file.exists():  # a scratch store, or a linked worktree
            return False
        config = file.read_bytes().lower()
        return b"\trepositoryformatversion = 0\n" in config and b"[include" not in config

    async def _look_up(self, read: Callable[["Lookups"], _Answer]) -> _Answer:
        folder = await self.own_folder()

        def run() -> _Answer:
            from orca_relay.worktrees import libgit2  # a host without worktrees never loads it

            with libgit2.opened(folder) as lookups:
                return read(lookups)

        return await asyncio.to_thread(run)
