"""Where a commit pins the submodules of a plan or a job."""

import os
from collections.abc import Awaitable, Callable

from orca_machine.git import receiving
from orca_machine.git.run import Git
from orca_proto.v1.workspace_pb2 import NewWorktree, Project, Submodule


async def pin_at(git: Git, commit: str, path: str) -> str | None:
    for entry in await git.entries("ls-tree", commit, "--", f":(literal){path}"):
        _, kind, pin = entry.partition("\t")[0].split()
        if kind == "commit":
            return pin
    return None


async def at(
    code: NewWorktree, commit: str, repository: Callable[[Project], Awaitable[Git]]
) -> list[Submodule]:
    """The submodules of `code` that `commit` still has, each at its commit there.

    One whose new commit we lack stays where it was, as in a checkout before `git submodule update`.
    """
    if commit == code.commit:
        return list(code.submodules)
    found: list[Submodule] = []
    for submodule in code.submodules:
        around = (each for each in reversed(found) if submodule.path.startswith(each.path + b"/"))
        outer = next(around, None)
        git = await repository((outer or code).project)
        path = submodule.path.removeprefix(outer.path + b"/") if outer else submodule.path
        if pin := await pin_at(git, outer.commit if outer else commit, os.fsdecode(path)):
            moved = Submodule()
            found.append(moved)
            moved.CopyFrom(submodule)
            if await receiving.has_code(await repository(submodule.project), pin, ""):
                moved.commit = pin
    return found
