"""Deleting a folder that a job has filled."""

import os
import shutil
from pathlib import Path


def delete(folder: Path) -> None:
    """`.git` goes last, so that what a failure leaves of a worktree can still be proved ours."""
    if not folder.exists():
        return
    # Some tools, such as Go's module cache, make their folders read-only.
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        folder.chmod(0o700)
    for parent, names, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            if not os.path.islink(path) and not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                os.chmod(path, 0o700)
    for child in sorted(folder.iterdir(), key=lambda child: child.name == ".git"):
        if child.is_dir() and not child.is_symlink():
            shutil.rmtree(child)
        elif child.name != ".git" or len(os.listdir(folder)) == 1:
            child.unlink()
    folder.rmdir()
