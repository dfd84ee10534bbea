"""The controller's bare repositories, and moving commits between them and a host's. No client is needed."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from orca_controller.hosts.session import Session
from orca_controller.replicas.job_replicas import JobReplicas
from orca_machine.daemon.paths import DaemonPaths
from orca_machine.git import packs, receiving, repository_settings, submodule_pins
from orca_machine.git.run import Git
from orca_machine.git.transfer import Peer, Say
from orca_proto import request_ids
from orca_proto.errors import Code, FleetError
from orca_proto.side_commits import all_commits
from orca_proto.v1.code_pb2 import Confirmation, MergeOrder, Result, Stored, WorktreeRef
from orca_proto.v1.workspace_pb2 import NewWorktree, Project, Submodule

_Answer = TypeVar("_Answer")
# A message that names a commit, with those of its submodules.
Checkout = NewWorktree | MergeOrder
# These refs only save a second pull from fetching the same objects. The host or the user has the work itself.
_RESULTS = "refs/orca/results/"
# Removals come in bursts, and one pass serves them all.
_GATHER_SECONDS = 1.0


class Commit(NamedTuple):
    project: Project
    id: str
    # The name of the repository's settings, if they are to be sent with it.
    settings: str = ""


def commits_in(code: Checkout) -> list[Commit]:
    settings = code.settings if isinstance(code, NewWorktree) else ""
    return [Commit(code.project, code.commit, settings), *submodule_commits(code.submodules)]


def submodule_commits(submodules: Iterable[Submodule]) -> list[Commit]:
    return [Commit(each.project, each.commit, each.settings) for each in submodules]


def repositories_folder(paths: DaemonPaths) -> Path:
    return paths.state / "repos"


def result_refs(host: str, worktree_id: str) -> str:
    return _RESULTS + request_ids.derive(host, worktree_id)


def _peer(session: Session) -> Peer:
    return Peer(session.host, session.channel, session.metadata, session.credit)


async def fetch(
    session: Session, bare: Git, results: list[Result], say: Say, *, shallow: bool = False
) -> None:
    with session.translating_errors():
        await _peer(session).fetch(bare, results, say, shallow=shallow)


async def confirm_stored(session: Session, results: dict[str, Result]) -> None:
    """Gives the host a receipt for each result, by the id of its worktree. They have to be stored already."""
    receipts = [
        Stored(worktree=WorktreeRef(id=worktree_id), commits=all_commits(result), handed_over=True)
        for worktree_id, result in results.items()
    ]
    await session.worktrees.Confirm(Confirmation(receipts=receipts))


async def retry_with_code(
    call: Callable[[], Awaitable[_Answer]], send_code: Callable[[], Awaitable[None]]
) -> _Answer:
    """Makes a call to a relay. If that lacks the code, sends it and calls once more."""
    try:
        return await call()
    except FleetError as error:
        if error.code != Code.CODE_MISSING:
            raise
    await send_code()
    return await call()


@dataclass
class Repositories:
    folder: Path
    replicas: JobReplicas

    def bare(self, project: Project) -> Git:
        return Git(packs.repository_folder(self.folder, project), bare=True)

    async def submodules_at(self, code: NewWorktree, commit: str) -> list[Submodule]:
        """The submodules of `code`, as `commit` pins them."""

        async def repository(project: Project) -> Git:
            return self.bare(project)

        return await submodule_pins.at(code, commit, repository)

    async def check_present(self, code: Checkout) -> None:
        for project, commit, settings in commits_in(code):
            if not await receiving.has_code(self.bare(project), commit, settings):
                raise FleetError(Code.CODE_MISSING, f"the controller lacks the commit {commit}")

    async def send(self, session: Session, commits: Iterable[Commit], say: Say) -> None:
        """Any commits that the controller has: bases from a client, or results from some host."""
        for project, commit, name in commits:
            bare = self.bare(project)
            settings = repository_settings.load(bare, name) if name else b""
            async with session.sending_code[project.id]:
                with session.translating_errors():
                    await _peer(session).send(bare, project, commit, say, settings)

    async def call_with_code(
        self, session: Session, code: Checkout, call: Callable[[], Awaitable[_Answer]], say: Say
    ) -> _Answer:
        return await retry_with_code(call, lambda: self.send(session, commits_in(code), say))

    async def fetch_result(self, session: Session, worktree_id: str, say: Say) -> Result:
        """Fetches a worktree's work as a commit, which includes whatever is uncommitted there."""
        result = await session.worktrees.Capture(WorktreeRef(id=worktree_id))
        for each in (result, *result.submodules):
            bare = self.bare(each.project)
            await packs.ensure(bare, each.project)
            # A host may send a shallow history only for a clone of its own.
            await fetch(session, bare, [each], say, shallow=result.project.id.startswith(packs.CLONE))
            each.refs, each.worktree = result_refs(session.host, worktree_id), ""
            await bare.set_refs({f"{each.refs}/work": each.commit, f"{each.refs}/base": each.base})
        return result

    def tidy_soon(self) -> None:
        """For when a worktree or a plan may have gone, or code has arrived."""
        self.replicas.worktrees_changed.set()

    async def keep_tidy(self) -> None:
        while True:
            await self.replicas.worktrees_changed.wait()
            await asyncio.sleep(_GATHER_SECONDS)
            self.replicas.worktrees_changed.clear()
            for repository in sorted(self.folder.glob("*.git")):
                with contextlib.suppress(FleetError):  # the refs then stay, for the next time
                    await self._tidy(Git(repository, bare=True))

    async def _tidy(self, bare: Git) -> None:
        if refs := await bare.refs(_RESULTS):
            in_use = {result_refs(each.host.name, each.record.worktree.id) for each in self.replicas}
            await bare.set_refs({name: None for name in refs if name.rpartition("/")[0] not in in_use})
        # Git drops what has been unreachable for two weeks. It cannot do so for a partial clone's objects.
        if not packs.is_partial(bare.folder):
            await bare.using("gc.autoDetach=false", "repack.writeBitmaps=false").attempt(
                "gc", "--auto", "--quiet"
            )
