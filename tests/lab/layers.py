"""The relay's layers, packed, unpacked and compiled once for all labs, so that a new host is sent nothing."""

import fcntl
import os
import subprocess
import sys
import tarfile

import msgspec

from orca_deploy import bundle, on_host
from orca_deploy.probe import Facts

_COMPILE = """
import compileall, sys
sys.path[:0] = sys.argv[1:]
compileall.compile_dir(sys.argv[1], quiet=1)
import pygit2, orca_relay.app, orca_relay.terminal.ghostty, orca_fleet.commands.main, orca_fleet.client.fleet
"""


def _build(folder):
    facts = msgspec.convert(on_host.probe(folder), Facts)
    unpacked = []
    for name, layer in zip(("code", "libraries"), bundle.layers(facts, folder / "archives"), strict=True):
        unpacked.append(folder / name / layer.digest)
        with tarfile.open(layer.path) as archive:
            archive.extraction_filter = lambda member, _: member  # it is our own
            archive.extractall(unpacked[-1])
    subprocess.run([sys.executable, "-IS", "-c", _COMPILE, *unpacked], check=True)


def give(folder, root, bundles, with_code):
    """Links the layers into a host's `root`, and the libraries' archive into a controller's `bundles`.

    `folder` keeps them, and processes may share it.
    """
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            _build(folder)
            (folder / "complete").touch()
    root.mkdir(0o700)
    for name in ("libraries", "code") if with_code else ("libraries",):
        subprocess.run(["cp", "--archive", "--link", f"{folder / name}/.", root / "layers"], check=True)
    for archive in folder.glob("archives/libraries-*"):
        if bundles.exists() and not (bundles / archive.name).exists():
            os.link(archive, bundles / archive.name)
