"""What is new in a worktree and that no commit can hold: ignored files, and repositories inside it."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from orca_machine.git.work_trees import Index
from orca_relay.worktrees import folders
from orca_relay.worktrees.losses import Kind, Losses


def survey(top: Path, paths: Iterable[str], index: Index, since: int, prefix: str) -> Losses:
    """`paths` are those that git leaves out. Each name in the answer begins with `prefix`."""
    found = Losses()
    for path in (*paths, *_hidden_repositories(top, index)):
        size, new, has_history = _look(top / path, since)
        if new:
            found.add(Kind.REPOSITORIES if has_history else Kind.IGNORED, [prefix + path])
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


def _look(top: Path, since: int) -> tuple[int, bool, bool]:
    """Its size, whether anything in it is new, and whether any of that is a repository's."""
    size, new, has_history, above = 0, False, False, len(str(top.parent))
    for path, facts in folders.walk(top):
        size += facts.st_size
        if folders.is_newer(facts, since):
            new, has_history = True, has_history or "/.git/" in f"{path[above:]}/"
    return size, new, has_history
