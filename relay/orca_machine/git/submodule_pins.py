"""Where a commit pins the submodules of a plan or a job."""

import os
from collections.abc import Awaitable, Callable

from orca_machine.git import receiving, work_trees
from orca_machine.git.run import Git
from orca_proto.v1.workspace_pb2 import NewWorktree, Project, Submodule


async def at(
    code: NewWorktree,
    commit: str,
    repository: Callable[[Project], Awaitable[Git]],
    fetch: Callable[[Submodule, str], Awaitable[None]] | None = None,
) -> list[Submodule]:
    """The submodules of `code` that `commit` still has, each at its commit there.

    Without `fetch`, one whose new commit we lack stays where it was, as before `git submodule update`.
    """
    if commit == code.commit:
        return list(code.submodules)
    found: list[Submodule] = []
    for submodule in code.submodules:
        around = (each for each in reversed(found) if submodule.path.startswith(each.path + b"/"))
        outer = next(around, None)
        git = await repository((outer or code).project)
        path = os.fsdecode(submodule.path.removeprefix(outer.path + b"/") if outer else submodule.path)
        pins = await work_trees.gitlinks(git, outer.commit if outer else commit, f":(literal){path}")
        if pin := pins.get(path):
            moved = Submodule()
            found.append(moved)
            moved.CopyFrom(submodule)
            if await receiving.has_code(await repository(submodule.project), pin, ""):
                moved.commit = pin
            elif fetch:
                await fetch(submodule, pin)
                moved.commit = pin
    return found
