"""A project's files for direnv and mise, and which of them the user has allowed. Nothing here runs one."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from pathlib import Path

from orca_machine import programs
from orca_proto.v1.workspace_pb2 import AllowedFile

ENVRC = ".envrc"
MISE_FILES = (
    *("mise.toml", ".mise.toml", "mise.local.toml", ".mise.local.toml"),
    *("mise/config.toml", ".mise/config.toml", ".config/mise.toml", ".config/mise/config.toml"),
)


class Consent(Enum):
    NO_TOOL = auto()
    NOT_GIVEN = auto()
    GIVEN = auto()
    REFUSED = auto()


# Before version 2.33, direnv says true or false.
_DIRENV_SAYS = {b"true": Consent.GIVEN, b"0": Consent.GIVEN, b"2": Consent.REFUSED}


async def direnv_consent(folder: Path, env: Mapping[str, str]) -> Consent:
    answer = await programs.query(["direnv", "status"], {**env, "PWD": str(folder)}, folder)
    return consent_in(answer.output) if answer else Consent.NO_TOOL


def consent_in(direnv_status: bytes) -> Consent:
    said = re.search(rb"^Found RC allowed (\w+)$", direnv_status, re.MULTILINE)
    return _DIRENV_SAYS.get(said[1] if said else b"", Consent.NOT_GIVEN)


async def _mise_trusts(folder: Path, env: Mapping[str, str]) -> bool:
    answer = await programs.query(["mise", "trust", "--show"], {**env, "PWD": str(folder)}, folder)
    shown = re.findall(r"^(.+): trusted$", os.fsdecode(answer.output) if answer else "", re.MULTILINE)
    home = Path(env.get("HOME") or Path.home())
    return folder.resolve() in {(home / each.removeprefix("~/")).resolve() for each in shown}


def mise_files(folder: Path) -> list[Path]:
    return [folder / name for name in MISE_FILES if os.path.isfile(folder / name)]


def _digest(file: Path) -> str:
    if not os.path.isfile(file):
        return ""
    try:
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()
    except OSError:
        return ""


async def allowed(top: Path, subfolder: str, env: Mapping[str, str]) -> list[AllowedFile]:
    """The allowed files of a checkout, from its top down to the folder that the user is in."""
    found: list[Path] = []
    for folder in (top / each for each in (Path(subfolder), *Path(subfolder).parents)):
        if os.path.isfile(folder / ENVRC) and await direnv_consent(folder, env) is Consent.GIVEN:
            found.append(folder / ENVRC)
        if mise_files(folder) and await _mise_trusts(folder, env):
            found += mise_files(folder)
    return [AllowedFile(path=bytes(each.relative_to(top)), sha256=_digest(each)) for each in found]


def unchanged(top: Path, files: Iterable[AllowedFile]) -> list[Path]:
    """The files that a worktree has byte for byte. Consent covers no other version, such as a job's own."""
    places = ((top / os.fsdecode(each.path), each.sha256) for each in files)
    return [path for path, wanted in places if wanted and _digest(path) == wanted]
