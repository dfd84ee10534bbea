"""Compares trees, and looks for the blobs that jobs wrote."""

import hashlib
import os
from pathlib import Path

from tests.differential.git import attempt
from tests.differential.repository import SUBMODULE

_SHOWN = 4
_HASHES = {40: "sha1", 64: "sha256"}


def _some(paths):
    more = f" and {len(paths) - _SHOWN} more" if len(paths) > _SHOWN else ""
    return ", ".join(map(ascii, sorted(paths)[:_SHOWN])) + more


def differences(what, found, wanted):
    if missing := wanted.keys() - found.keys():
        yield f"{what} lacks {_some(missing)}"
    if extra := found.keys() - wanted.keys():
        yield f"{what} should not have {_some(extra)}"
    if changed := [path for path in found.keys() & wanted.keys() if found[path] != wanted[path]]:
        yield f"{what} has another version of {_some(changed)}"


def _reachable(git_folder, *roots):
    listing = ("rev-list", "--objects", "--no-object-names", "--missing=allow-any", "--all", *roots)
    return set(attempt("/", "git", f"--git-dir={git_folder}", *listing).stdout.decode().split())


def _in_files(folder, missing):
    """Only a file that has kept its name counts."""
    hashes = {os.path.basename(path): _HASHES[len(blob)] for blob, path in missing.items()}
    found = set()
    for top, _, names in os.walk(folder):
        for name in hashes.keys() & names:
            try:
                content = Path(top, name).read_bytes()
            except FileNotFoundError:  # another case is cleaning up
                continue
            for stored in (content, content.replace(b"\r\n", b"\n")):
                found.add(hashlib.new(hashes[name], b"blob %d\0%b" % (len(stored), stored)).hexdigest())
    return found


def _in_repositories(folder):
    """On a host, a reflog or an index still holds what the job left in it."""
    found = set()
    for top, folders, names in os.walk(folder):
        if "HEAD" in names and ("objects" in folders or "commondir" in names):
            found |= _reachable(top, "--reflog", "--indexed-objects")
        folders[:] = set(folders) - {"objects", "refs", "logs"}
    return found


def _newest_first(relays, *names):
    ages = {}
    for relay in relays:
        for name in names:
            for path in relay.glob(f"{name}/*"):
                try:
                    ages[path] = path.stat().st_mtime
                except FileNotFoundError:  # another case is cleaning up
                    continue
    return sorted(ages, key=ages.get, reverse=True)


def _places(home, relays, missing):
    """The blobs in each place in turn, the cheapest first. Work only moves to a place that comes later."""
    yield _reachable(home / ".git")
    yield _reachable(home / SUBMODULE / ".git")
    yield _in_files(home, missing)
    for name in ("worktrees", "trash"):
        for folder in _newest_first(relays, name):
            yield _in_files(folder, missing)
    for folder in _newest_first(relays, "git", "repos"):
        yield _in_repositories(folder)


def losses(written, home, relays, messages):
    """`written` has the path of each blob by its id, and `relays` are the hosts' state folders."""
    missing = {blob: path for blob, path in written.items() if not any(path in each for each in messages)}
    for found in _places(home, relays, missing):
        for blob in found & missing.keys():
            del missing[blob]
        if not missing:
            return
    yield f"lost: {_some(list(missing.values()))}"
