"""The relay's side of hooks: the program that agents run, and the spool that it writes."""

import contextlib
import hashlib
import os
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from orca_machine.files import no_links
from orca_machine.files.atomic import write_if_changed
from orca_relay.agents.status import hook_program
from orca_relay.paths import RelayPaths

TOKEN_VARIABLE = "ORCA_FLEET_JOB_LAUNCH"


class Entry(NamedTuple):
    at: float
    token_hash: str
    adapter: str
    # Where the job's output ended when the hook ran.
    offset: int
    payload: bytes


def token_hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def socket_path(paths: RelayPaths) -> Path:
    """It is alone in its folder, which sandboxes are shown."""
    return paths.runtime / "hooks" / "socket"


def command_path(paths: RelayPaths) -> Path:
    """Outside the bundle, as running agents keep this path across upgrades."""
    return paths.state / "hook"


def _program_path(paths: RelayPaths) -> Path:
    return paths.state / "hook.py"


def files_of_hooks(paths: RelayPaths) -> list[Path]:
    """What a hook needs besides Python and the job's own folder."""
    return [command_path(paths), _program_path(paths), socket_path(paths).parent]


def install(paths: RelayPaths) -> None:
    program = _program_path(paths)
    argv = [sys.executable, "-IS", program, paths.jobs, socket_path(paths)]
    write_if_changed(program, Path(hook_program.__file__).read_bytes())
    script = f'#!/bin/sh\nexec {shlex.join(map(str, argv))} "$1" >/dev/null 2>&1\n'
    write_if_changed(command_path(paths), os.fsencode(script), 0o700)


def waiting(folder: Path) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if not name.endswith(".new"))
    except FileNotFoundError:
        return []


def read(folder: Path, name: str) -> Entry | None:
    """None for one that is damaged or has been trimmed away."""
    with contextlib.suppress(FileNotFoundError, ValueError), no_links.opened(folder, folder / name) as file:
        hashed, adapter, offset = file.readline(200).decode().split()
        at = int(name.partition("-")[0]) / 1e9
        return Entry(at, hashed, adapter, int(offset), file.read(hook_program.PAYLOAD_LIMIT))
    return None
