"""The bundles that are installed on a host. Holders import this, so it needs the standard library alone.

    ROOT/layers/NAME/    unpacked archives, shared between bundles
    ROOT/layers/.lock    shared by installs, and taken by whoever removes something
    ROOT/bundles/ID/     `relay`, the launcher for one set of layers and one Python, and `manifest.json`
    ROOT/current         a link to the bundle from which a relay is started

A bundle stays while any process holds the lock on its manifest, and a layer while any bundle names it.
A running job's `orca-fleet` script imports this module by name after an upgrade too, so it cannot move.
"""

import contextlib
import fcntl
import json
import os
import sys

MANIFEST = "manifest.json"


def own() -> str | None:
    """The folder of the bundle that this process runs from. `local` has none."""
    return sys.path[0] if os.path.isfile(f"{sys.path[0]}/{MANIFEST}") else None


def hold() -> None:
    """Keeps this process's bundle from being pruned while it or a fork runs. An exec lets go."""
    if folder := own():
        with contextlib.suppress(OSError):  # where locks do not work, nothing is pruned either
            fcntl.flock(os.open(f"{folder}/{MANIFEST}", os.O_RDONLY), fcntl.LOCK_SH)


def manifest(folder: str) -> tuple[str, list[str]]:
    """Its version and its layers."""
    with open(f"{folder}/{MANIFEST}") as file:
        fields = json.load(file)
    return fields["version"], fields["layers"]


def is_newer(version: str, other: str) -> bool:
    import re

    one, two = ([int(part) for part in re.findall(r"\d{1,9}", each)[:3]] for each in (version, other))
    return one > two


def prune(root: str, *, leftovers: bool = False) -> list[str]:
    """Removes the bundles that nothing uses, with their layers, and returns their names.

    `leftovers` are layers that no bundle has named. One may be a Python that has only just arrived.
    """
    import shutil

    removed, needed, freed = [], {".lock"}, set()
    with contextlib.suppress(OSError), open(f"{root}/layers/.lock", "a") as installs:
        fcntl.flock(installs, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for name in os.listdir(f"{root}/bundles"):
            folder = f"{root}/bundles/{name}"
            layers = manifest(folder)[1]
            if _retire(root, name):
                removed.append(name)
                freed.update([*layers, f".old-{name}"])
            else:
                needed.update(layers)
        present = set(os.listdir(f"{root}/layers"))
        for name in (present if leftovers else present & freed) - needed:
            # Renamed first, so that a layer under its own name is always whole.
            renamed = f"{root}/layers/.old-{os.urandom(4).hex()}"
            os.rename(f"{root}/layers/{name}", renamed)
            shutil.rmtree(renamed, ignore_errors=True)
    return removed


def _retire(root: str, name: str) -> bool:
    if name == os.path.basename(os.readlink(f"{root}/current")):
        return False
    with open(f"{root}/bundles/{name}/{MANIFEST}", "r+") as held:
        try:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        os.rename(f"{root}/bundles/{name}", f"{root}/layers/.old-{name}")
    return True
