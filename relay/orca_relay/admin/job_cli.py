"""The `orca-fleet` that jobs find on their PATH."""

import contextlib
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from orca_machine.daemon import lifecycle
from orca_machine.files import atomic
from orca_relay.paths import RelayPaths


def write_script(path: Path, prefix: Sequence[str] = (), *, flush: bool = False) -> None:
    """The script runs `orca-fleet` from the same files as this process, whatever PYTHON* is set to."""
    boot = (
        f"import sys; sys.path[:] = {lifecycle.module_path()!a}; "
        "from orca_machine import bundles; bundles.hold(); "
        "from orca_fleet.commands.main import main; main()"
    )
    command = shlex.join([*prefix, sys.executable, "-I", "-S", "-X", "utf8", "-c", boot])
    atomic.write(path, os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n'), mode=0o700, flush=flush)


def write(paths: RelayPaths) -> None:
    paths.make()
    with contextlib.suppress(OSError):  # on a full disk the relay still has to start
        paths.bin.mkdir(exist_ok=True)
        write_script(paths.cli)
