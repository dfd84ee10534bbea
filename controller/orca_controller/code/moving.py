"""Moving commits between the controller's repositories and a host's. No client has to be present."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Protocol, TypeVar

from orca_controller.hosts.session import Session
from orca_machine import packs
from orca_machine.git import NO_HOOKS, HalfMadeWorktree
from orca_machine.transfer import Peer, Say
from orca_proto import request_ids
from orca_proto.errors import Code, FleetError
from orca_proto.v1.code_pb2 import MergeOrder, Result, WorktreeRef
from orca_proto.v1.code_pb2_grpc import RelayWorktreesStub
from orca_proto.v1.workspace_pb2 import Project, Submodule

_Answer = TypeVar("_Answer")
# The host checks what it receives against its worktrees, and another start may be adding one.
_RETRY_SECONDS = (0.1, 0.3, 1.0)


class Commit(Protocol):
    """A message that names a commit, with those of its submodules."""

    @property
    def project(self) -> Project: ...
    @property
    def commit(self) -> str: ...
    @property
    def submodules(self) -> Iterable[Submodule]: ...


def _parts(code: Commit) -> list[tuple[Project, str]]:
    return [(code.project, code.commit), *((each.project, each.commit) for each in code.submodules)]


def _peer(session: Session) -> Peer:
    return Peer(session.host, session.channel, session.metadata, session.credit)


async def check_present(repositories: Path, code: Commit) -> None:
    for project, commit in _parts(code):
        bare = packs.repository(repositories, project)
        if not bare.folder.exists() or not await bare.commit_of(packs.base_ref(commit)):
            raise FleetError(Code.CODE_MISSING, f"the controller lacks the commit {commit}")


async def send_commit(repositories: Path, session: Session, project: Project, commit: str, say: Say) -> None:
    """Any commit that the controller has: a base from a client, or a result from some host."""
    bare = packs.repository(repositories, project)
    async with session.sending_code[project.id]:
        with session.calling():
            for pause in _RETRY_SECONDS:
                with contextlib.suppress(HalfMadeWorktree):
                    await _peer(session).send(bare, project, commit, say)
                    return
                await asyncio.sleep(pause)
            await _peer(session).send(bare, project, commit, say)


async def with_code(
    repositories: Path, session: Session, code: Commit, call: Callable[[], Awaitable[_Answer]], say: Say
) -> _Answer:
    """Makes a call to the relay; if that lacks the code, sends it and calls again."""
    try:
        with session.calling():
            return await call()
    except FleetError as error:
        if error.code != Code.CODE_MISSING:
            raise
    for project, commit in _parts(code):
        await send_commit(repositories, session, project, commit, say)
    with session.calling():
        return await call()


async def fetch_result(repositories: Path, session: Session, worktree_id: str, say: Say) -> Result:
    """Brings a worktree's work here as a commit, with whatever is uncommitted in it."""
    with session.calling():
        stub = RelayWorktreesStub(session.channel)
        result = await stub.Capture(WorktreeRef(id=worktree_id), metadata=session.metadata)
        bare = packs.repository(repositories, result.project)
        await packs.ensure(bare, result.project)
        # A host may cut short only the history of a clone of its own.
        await _peer(session).fetch(bare, [result], say, shallow=result.project.id.startswith(packs.CLONE))
    result.refs = f"refs/orca/results/{request_ids.derive(session.host, worktree_id)}"
    updates = f"update {result.refs}/work {result.commit}\nupdate {result.refs}/base {result.base}\n"
    await bare.given(NO_HOOKS, "core.filesRefLockTimeout=5000")(
        "update-ref", "--stdin", stdin=updates.encode()
    )
    return result


async def merge_on_host(repositories: Path, session: Session, order: MergeOrder, say: Say) -> list[str]:
    """Has the relay merge a commit into a worktree. Returns notices; a conflict raises, and stays there."""
    stub = RelayWorktreesStub(session.channel)
    receipt = await with_code(
        repositories, session, order, lambda: stub.Merge(order, metadata=session.metadata), say
    )
    await session.caught_up(receipt)
    return list(receipt.notices)
