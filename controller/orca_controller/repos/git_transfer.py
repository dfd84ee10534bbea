"""Moving commits between the controller's repositories and a host's. No client has to be present."""

from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import NamedTuple, TypeVar

from orca_controller.hosts.session import Session
from orca_controller.repos import result_refs
from orca_machine.git import packs, receiving, repository_settings
from orca_machine.git.transfer import Peer, Say
from orca_proto.errors import Code, FleetError
from orca_proto.side_commits import all_commits
from orca_proto.v1.code_pb2 import Confirmation, MergeOrder, Result, Stored, WorktreeRef
from orca_proto.v1.code_pb2_grpc import RelayWorktreesStub
from orca_proto.v1.workspace_pb2 import NewWorktree, Project, Submodule

_Answer = TypeVar("_Answer")
# A message that names a commit, with those of its submodules.
Commit = NewWorktree | MergeOrder


class Part(NamedTuple):
    project: Project
    commit: str
    # The name of the repository's settings, if they are to go along.
    settings: str = ""


def parts_of(code: Commit) -> list[Part]:
    settings = code.settings if isinstance(code, NewWorktree) else ""
    return [Part(code.project, code.commit, settings), *submodule_parts(code.submodules)]


def submodule_parts(submodules: Iterable[Submodule]) -> list[Part]:
    return [Part(each.project, each.commit, each.settings) for each in submodules]


def peer(session: Session) -> Peer:
    return Peer(session.host, session.channel, session.metadata, session.credit)


async def check_present(repositories: Path, code: Commit) -> None:
    for project, commit, settings in parts_of(code):
        if not await receiving.has_code(packs.repository(repositories, project), commit, settings):
            raise FleetError(Code.CODE_MISSING, f"the controller lacks the commit {commit}")


async def send(repositories: Path, session: Session, parts: Iterable[Part], say: Say) -> None:
    """Any commits that the controller has: bases from a client, or results from some host."""
    for project, commit, name in parts:
        bare = packs.repository(repositories, project)
        settings = repository_settings.load(bare, name) if name else b""
        async with session.sending_code[project.id]:
            with session.calling():
                await peer(session).send(bare, project, commit, say, settings)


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
    await send(repositories, session, parts_of(code), say)
    with session.calling():
        return await call()


async def fetch_result(repositories: Path, session: Session, worktree_id: str, say: Say) -> Result:
    """Brings a worktree's work here as a commit, with whatever is uncommitted in it."""
    with session.calling():
        stub = RelayWorktreesStub(session.channel)
        result = await stub.Capture(WorktreeRef(id=worktree_id), metadata=session.metadata)
        for each in (result, *result.submodules):
            bare = packs.repository(repositories, each.project)
            await packs.ensure(bare, each.project)
            # A host may cut short only the history of a clone of its own.
            await peer(session).fetch(bare, [each], say, shallow=result.project.id.startswith(packs.CLONE))
            each.refs, each.worktree = result_refs.folder_for(session.host, worktree_id), ""
            await bare.set_refs({f"{each.refs}/work": each.commit, f"{each.refs}/base": each.base})
    return result


async def confirm_handover(session: Session, results: dict[str, Result]) -> None:
    """Gives the host a receipt for each result, by the id of its worktree. They have to be stored already."""
    receipts = [
        Stored(worktree=WorktreeRef(id=worktree_id), commits=all_commits(result), handed_over=True)
        for worktree_id, result in results.items()
    ]
    with session.calling():
        stub = RelayWorktreesStub(session.channel)
        await stub.Confirm(Confirmation(receipts=receipts), metadata=session.metadata)


async def merge_on_host(repositories: Path, session: Session, order: MergeOrder, say: Say) -> list[str]:
    """Has the relay merge a commit into a worktree. Returns notices; a conflict raises, and stays there."""
    stub = RelayWorktreesStub(session.channel)
    receipt = await with_code(
        repositories, session, order, lambda: stub.Merge(order, metadata=session.metadata), say
    )
    await session.caught_up(receipt)
    return list(receipt.notices)
