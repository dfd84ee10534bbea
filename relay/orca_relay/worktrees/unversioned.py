"""Finding the new files in a worktree that no commit can hold: ignored ones, and nested repositories."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from orca_machine.git.work_trees import Index
from orca_proto.loss_kinds import LossKind
from orca_relay.worktrees import folders
from orca_relay.worktrees.losses import Losses


def survey(top: Path, paths: Iterable[str], index: Index, since: int, prefix: str) -> Losses:
    """`paths` are those that git leaves out. Each name in the answer begins with `prefix`."""
    found = Losses()
    for path in (*paths, *_hidden_repositories(top, index)):
        size, new, has_history = _inspect(top / path, since)
        if new:
            found.add(LossKind.REPOSITORIES if has_history else LossKind.IGNORED, [prefix + path])
            found.sizes[prefix + path] = size
    return found


def _hidden_repositories(top: Path, index: Index) -> Iterator[str]:
    """Git says nothing of a repository that was made in a folder whose files it tracks."""
    seen = {""}
    for path in index.paths:
        while (path := path.rpartition("/")[0]) not in seen:
            seen.add(path)
            if os.path.lexists(f"{top}/{path}/.git"):
                yield f"{path}/.git"


def _inspect(top: Path, since: int) -> tuple[int, bool, bool]:
    """Its size, whether anything in it is new, and whether any of that is a repository's."""
    size, new, has_history, above = 0, False, False, len(str(top.parent))
    for path, facts in folders.walk(top):
        size += facts.st_size
        if folders.is_newer(facts, since):
            new = True
            has_history |= "/.git/" in f"{path[above:]}/"
    return size, new, has_history
