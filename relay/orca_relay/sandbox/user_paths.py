"""The paths that a user gives a sandbox, and those that no sandbox may have."""

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from orca_machine.daemon import lifecycle
from orca_machine.daemon.paths import fleet_home, runtime_folder
from orca_proto.errors import Code, FleetError
from orca_proto.names import LOCAL, printable
from orca_relay.paths import RelayPaths
from orca_relay.sandbox.folder import Sandbox

# A sandbox has its own of each, or none.
_REPLACED = ("/tmp", "/dev", "/run")
_KERNELS = ("/proc", "/sys")


def home_of(login: Mapping[str, str]) -> Path:
    return Path(login.get("HOME") or Path.home()).resolve()


def own_folders(paths: RelayPaths) -> list[Path]:
    """The state of this relay, and of any other relay or controller in the usual places."""
    root = paths.root.resolve()
    found = [
        root.parent if root.name == LOCAL else root,
        fleet_home(),
        (Path.home() / ".orca-fleet").resolve(),
    ]
    home = Path.home().resolve()
    own = [each for each in dict.fromkeys(found) if each.is_dir() and not home.is_relative_to(each)]
    return own if found[0] in own else [*own, paths.state]  # `hosts add --dir` may have named the home itself


def own_code(paths: RelayPaths) -> list[str]:
    """What the init, the hook program and a job's `orca-fleet` run from, now and after an upgrade."""
    found = [f"{paths.root}/layers", f"{paths.root}/bundles", sys.prefix, sys.base_prefix, sys.executable]
    return list(dict.fromkeys([*found, *lifecycle.module_path()]))


def overlaps(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


def _exposes(path: Path, paths: RelayPaths, home: Path, *, writing: bool) -> str:
    sockets = str(runtime_folder(paths.state)).rpartition("-")[0]
    if str(path).startswith(f"{sockets}-") or any(overlaps(path, each) for each in own_folders(paths)):
        return "orca-fleet's own files and sockets"
    if home.is_relative_to(path):
        return "the whole home folder"
    if str(path) in _REPLACED or any(map(path.is_relative_to, _KERNELS)):
        return "the host's sockets, devices or processes"
    if writing and any(overlaps(path, Path(each).resolve()) for each in own_code(paths)):
        return "the code of orca-fleet, which runs outside"
    return ""


def resolve(text: str, paths: RelayPaths, home: Path, *, writing: bool) -> str:
    """Where a path of --allow-read or --allow-write leads. Raises if a sandbox cannot have it."""
    shown, verb = printable(text), "write" if writing else "read"
    path = expanded(text, home).resolve()
    if not os.path.exists(path):
        fault = (
            f"the sandbox is to {verb} {shown}, and the host has no {printable(str(path))} that you can reach"
        )
        raise FleetError(
            Code.NOT_FOUND, fault, "Make it there first. For the host's home folder, write '~/...' in quotes."
        )
    if what := _exposes(path, paths, home, writing=writing):
        fault = f"the sandbox may not {verb} {shown}, which would expose {what}"
        raise FleetError(Code.BAD_INPUT, fault, "Name only the folders that the job needs.")
    return str(path)


def expanded(text: str, home: Path) -> Path:
    """A relative path starts at the home folder."""
    return Path(os.path.normpath(home / text.removeprefix("~/") if text != "~" else home))


def in_own_folder(path: Path, sandbox: Sandbox, login: Mapping[str, str]) -> tuple[Path, Path] | None:
    """For a path in the sandbox's own home or /tmp: that folder on the host, and the path there."""
    home, policy = home_of(login), sandbox.policy()
    granted = [
        each for text, real in (policy.read | policy.write).items() for each in (expanded(text, home), real)
    ]
    if any(map(path.is_relative_to, granted)):
        return None
    homes = dict.fromkeys((str(home), login.get("HOME") or str(home)), sandbox.home)
    for inside, folder in (homes | dict.fromkeys(("/tmp", "/var/tmp"), sandbox.tmp)).items():
        if path.is_relative_to(inside):
            return folder.resolve(), folder.resolve() / path.relative_to(inside)
    return None


def working_folder(cwd: Path, paths: RelayPaths, home: Path) -> str:
    """For a job with no worktree."""
    if what := _exposes(cwd.resolve(), paths, home, writing=True):
        fault = f"a sandbox cannot work in {printable(str(cwd))}, which would expose {what}"
        raise FleetError(
            Code.BAD_INPUT, fault, "Run it from a repository, or name a folder of its own with --cwd."
        )
    return str(cwd.resolve())


def check_nesting(read: Mapping[str, str], writable: Iterable[str]) -> None:
    """The job could replace such a path with a link, and so it cannot be kept read-only."""
    for folder in map(Path, writable):
        for text, path in read.items():
            if Path(path) != folder and Path(path).is_relative_to(folder):
                fault = f"{printable(text)} cannot be read-only, as the sandbox may write all of {folder}"
                raise FleetError(Code.BAD_INPUT, fault, "Leave it out, or allow less to be written.")
