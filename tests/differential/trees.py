"""A tree as a dictionary from each path to its mode and content, with submodules replaced by their files."""

import os
import shutil
import tempfile
from pathlib import Path

from tests.differential.git import attempt, entries, git
from tests.differential.repository import UNION_FILE

_GITLINK = "160000"


def _flattened(folder, listed, read_submodule):
    tree = {}
    for path, mode, content in listed:
        if mode == _GITLINK:
            inner = read_submodule(folder / path, content) if (folder / path / ".git").exists() else None
            if inner is None:
                tree[path] = "a commit that is not here"
            else:
                tree |= {f"{path}/{name}": entry for name, entry in inner.items()}
        elif path == UNION_FILE:  # the order of its lines depends on the order of the merges
            tree[path] = f"{mode} {sorted(set(git(folder, 'cat-file', 'blob', content).splitlines()))}"
        else:
            tree[path] = f"{mode} {content}"
    return tree


def of_commit(folder, commit):
    """None if the repository lacks it."""
    done = attempt(folder, "git", "ls-tree", "-r", "-z", commit)
    if done.returncode:
        return None
    listed = []
    for entry in os.fsdecode(done.stdout).split("\0")[:-1]:
        facts, _, path = entry.partition("\t")
        mode, _, content = facts.split()
        listed.append((path, mode, content))
    return _flattened(folder, listed, of_commit)


def of_checkout(folder):
    """The files that are not ignored. One that a sparse checkout leaves out counts as it is in the index."""
    with tempfile.TemporaryDirectory() as scratch:
        index = shutil.copy2(folder / git(folder, "rev-parse", "--git-path", "index"), Path(scratch, "index"))
        env = {"GIT_INDEX_FILE": str(index)}
        whole = ("-c", "core.sparseCheckout=false")
        skipped = [entry[2:] for entry in entries(folder, "ls-files", "-t") if entry.startswith("S")]
        if present := [path for path in skipped if os.path.lexists(folder / path)]:
            git(folder, *whole, "update-index", "--no-skip-worktree", "--", *present, env=env)
        git(folder, *whole, "add", "--all", env=env)
        listed = []
        for entry in entries(folder, "ls-files", "--stage", env=env):
            facts, _, path = entry.partition("\t")
            mode, content, _ = facts.split()
            listed.append((path, mode, content))
    return _flattened(folder, listed, lambda submodule, _: of_checkout(submodule))
