"""The tests' own cache, and looking through folders that running programs change."""

import contextlib
import fcntl
import hashlib
import os
import shutil
from pathlib import Path

import platformdirs

# What the tests install once, for all checkouts. It is found on import, since some tests change HOME.
CACHE = platformdirs.user_cache_path("orca-fleet-tests")


def made_once(name, inputs, make):
    """A folder in the cache, which `make` has filled. Checkouts with the same `inputs` share it."""
    folder = CACHE / f"{name}-{hashlib.sha256(inputs).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            (folder / "complete").touch()
    return folder


def under(folder, pattern="*"):
    """The files and folders, at any depth, whose paths end in `pattern`.

    `Path.rglob` would raise when a folder is removed meanwhile.
    """
    found = (Path(top, name) for top, folders, files in os.walk(folder) for name in folders + files)
    return [path for path in found if path.match(pattern)]


def contents(paths):
    """The bytes of those that are files, and are still there."""
    found = {}
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            if path.is_file() and not path.is_symlink():
                found[path] = path.read_bytes()
    return found
