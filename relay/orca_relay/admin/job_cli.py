"""The `orca-fleet` that jobs find on their PATH."""

import contextlib
import os
import shlex
import sys

from orca_machine.daemon import lifecycle
from orca_machine.files import atomic
from orca_relay.paths import RelayPaths


def write(paths: RelayPaths) -> None:
    """It runs from the same files as this relay, whatever the job's PYTHON* say."""
    boot = (
        f"import sys; sys.path[:] = {lifecycle.module_path()!a}; "
        "from orca_machine import bundles; bundles.hold(); "
        "from orca_fleet.commands.main import main; main()"
    )
    command = shlex.join([sys.executable, "-I", "-S", "-X", "utf8", "-c", boot])
    paths.make()
    with contextlib.suppress(OSError):  # on a full disk the relay still has to start
        paths.bin.mkdir(exist_ok=True)
        atomic.write(paths.bin / "orca-fleet", os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n'), mode=0o700)
