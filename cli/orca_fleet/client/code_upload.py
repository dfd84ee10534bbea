"""Sending commits to the controller, which is done only once it says that it lacks them."""

import os
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from orca_fleet.client.connection import Connection
from orca_machine.git.checkout import Checkout
from orca_machine.git.run import Git
from orca_proto import rpc
from orca_proto.errors import Code, FleetError
from orca_proto.v1.code_pb2 import MergeOrder
from orca_proto.v1.workspace_pb2 import NewWorktree, Project

_Answer = TypeVar("_Answer")


async def call_with_code(
    connection: Connection,
    call: Callable[[], Awaitable[_Answer]],
    checkout: Checkout | None,
    commits: Iterable[NewWorktree | MergeOrder],
) -> _Answer:
    """Makes a call. If the controller lacks the commits, sends them and calls again."""
    try:
        return await call()
    except FleetError as error:
        if error.code != Code.CODE_MISSING or not checkout:
            raise
    from orca_machine.git.transfer import Peer

    # By project and commit: the repository that has it, and the name of the settings that go with it.
    uploads: dict[tuple[str, str], tuple[Git, Project, str]] = {}
    for code in commits:
        settings = code.settings if isinstance(code, NewWorktree) else ""
        uploads.setdefault((code.project.id, code.commit), (checkout.git, code.project, settings))
        for each in code.submodules:
            inner = Git(checkout.top / os.fsdecode(each.path))
            uploads.setdefault((each.project.id, each.commit), (inner, each.project, each.settings))

    async def send(channel: rpc.Channel) -> None:
        peer, notice = Peer("the controller", channel), connection.notice
        for (_, commit), (git, project, name) in uploads.items():
            if absent := await peer.send(git, project, commit, notice, checkout.settings.get(name, b"")):
                notice(f"{len(absent)} LFS files are not here, and may stay pointers; see `git lfs fetch`")

    await connection.call(send)
    return await call()
