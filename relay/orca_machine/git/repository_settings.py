"""What a worktree of the user's own would find in their repository: refs, ignore rules, attributes, hooks.

They are packed into one value, named by its hash, which travels with the code only when it has changed.
"""

import codecs
import hashlib
import os
import re
import stat
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from orca_machine.files import atomic
from orca_machine.git.run import Git, readable, some
from orca_proto.errors import Code, FleetError
from orca_proto.v1.code_pb2 import MergeOrder
from orca_proto.v1.workspace_pb2 import CopiedFile, NewWorktree, RepositorySettings

_FOLDER = "orca-settings"
# Each `git fetch` by the user changes the settings. A plan that outlasts this many versions gets the newest.
_KEPT = 50
# Hooks are scripts. A larger file is a program built for this machine.
_HOOK_BYTES = 1 << 20
# These change what git makes of files and commits, and name no program or secret.
_CARRIED = re.compile(
    r"core\.(autocrlf|eol|whitespace|commentchar)|merge\.(conflictstyle|renormalize|directoryrenames)"
    r"|pull\.(rebase|ff)|remote\..+\.(promisor|partialclonefilter)"
)
_DRIVER_NOTICES = {
    "filter": "the filter {} is set up only here: "
    "the host has its files as they are committed, and `merge` applies it to what comes home",
    "merge": "the merge driver {} is set up only here: the host and a plan's joins merge those files as text",
}


class Ref(NamedTuple):
    tip: str
    name: str
    # Empty unless the ref is symbolic.
    target: str


async def read(
    git: Git, common_folder: Path, config: Mapping[str, str], *more_refs: str
) -> RepositorySettings:
    fields = "--format=%(objectname) %(refname) %(symref)"
    refs = await git("for-each-ref", fields, "refs/tags", "refs/remotes", *more_refs)
    settings = RepositorySettings(
        refs=os.fsencode(refs),
        exclude=ignore_rules(git, common_folder, config),
        attributes=_content(common_folder / "info" / "attributes"),
        global_attributes=_content(_global_file(git, config, "core.attributesfile", "attributes")),
        config={readable(key): readable(value) for key, value in config.items() if _CARRIED.fullmatch(key)},
    )
    chosen = config.get("core.hookspath", "")
    if chosen and not chosen.startswith(("/", "~", "..", ".git/")):
        settings.config["core.hookspath"] = readable(chosen)  # they are among the work tree's files
    else:
        settings.hooks.extend(_hooks(hooks_folder(git, common_folder, config)))
    return settings


def ignore_rules(git: Git, common_folder: Path, config: Mapping[str, str]) -> bytes:
    """The global and the private rules, which no commit holds."""
    files = (_global_file(git, config, "core.excludesfile", "ignore"), common_folder / "info" / "exclude")
    return b"\n".join(map(_content, files))


def hooks_folder(git: Git, common_folder: Path, config: Mapping[str, str]) -> Path:
    chosen = config.get("core.hookspath")
    return git.folder / os.path.expanduser(chosen) if chosen else common_folder / "hooks"


def _global_file(git: Git, config: Mapping[str, str], key: str, name: str) -> Path:
    folder = git.env.get("XDG_CONFIG_HOME") or "~/.config"
    return git.folder / os.path.expanduser(config.get(key, f"{folder}/git/{name}"))


def _content(file: Path) -> bytes:
    """Like git, treats an unreadable file as empty, and skips a byte order mark."""
    try:
        return file.read_bytes().removeprefix(codecs.BOM_UTF8)
    except OSError:
        return b""


def _hooks(folder: Path) -> list[CopiedFile]:
    """Includes the files beside the hooks, which they may use. One that is too large is sent as a NUL."""
    found = []
    for path in sorted(folder.glob("**/*")):
        if path.is_file() and path.suffix != ".sample" and ".git" not in path.relative_to(folder).parts:
            facts = path.stat()
            data = _content(path) if facts.st_size <= _HOOK_BYTES else b"\0"
            name = bytes(path.relative_to(folder))
            found.append(CopiedFile(path=name, data=data, mode=stat.S_IMODE(facts.st_mode)))
    if sum(len(file.data) for file in found) > 8 * _HOOK_BYTES:
        raise FleetError(
            Code.BAD_INPUT,
            f"the hooks in {folder} come to more than {8 * _HOOK_BYTES >> 20} MiB",
            "Keep only hooks in that folder.",
        )
    return found


def clean_filters(config: Mapping[str, str]) -> set[str]:
    """The names of the filters that `git add` can run."""
    return {match[1] for key in config if (match := re.fullmatch(r"filter\.(.+)\.(clean|process)", key))}


async def driver_notices(git: Git, commit: str, config: Mapping[str, str], rules: bytes) -> list[str]:
    """Warns of the filters and merge drivers that the commit uses, as their programs and keys stay here."""
    keys = (re.fullmatch(r"(filter|merge)\.(.+)\.(clean|smudge|process|driver)", key) for key in config)
    if not (defined := {(key[1], key[2]) for key in keys if key and key[2] != "lfs"}):
        return []
    found = await git.attempt("grep", "-h", "-e", "=", commit, "--", ":(glob)**/.gitattributes")
    words = set(os.fsdecode(found.output + b"\n" + rules).split())
    notices = []
    for kind, notice in _DRIVER_NOTICES.items():
        if used := sorted(name for each, name in defined if each == kind and f"{kind}={name}" in words):
            notices.append(notice.format(some(used)))
    return notices


def packed(settings: RepositorySettings) -> bytes:
    return zlib.compress(settings.SerializeToString(deterministic=True), 1)


def unpacked(data: bytes) -> RepositorySettings:
    return RepositorySettings.FromString(zlib.decompress(data) if data else b"")


def name_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest() if data else ""


def refs_of(settings: RepositorySettings) -> list[Ref]:
    return [Ref(*line.split(" ")) for line in os.fsdecode(settings.refs).split("\n") if line]


def _file(bare: Git, name: str) -> Path:
    if not re.fullmatch(r"[0-9a-f]{64}", name):
        raise FleetError(Code.BAD_INPUT, f"{name[:80]!r} does not name a repository's settings")
    return bare.folder / _FOLDER / name


def _stored(bare: Git) -> list[Path]:
    """The newest last."""
    return sorted((bare.folder / _FOLDER).glob("[!.]*"), key=lambda file: file.stat().st_mtime_ns)


def has(bare: Git, name: str) -> bool:
    """True for an empty name. Marks the settings as recently used."""
    try:
        if name:
            os.utime(_file(bare, name))
    except FileNotFoundError:
        return False
    return True


def store(bare: Git, data: bytes) -> None:
    file = _file(bare, name_of(data))
    file.parent.mkdir(exist_ok=True)
    atomic.remove_leftovers(file.parent)
    atomic.write(file, data)
    for old in _stored(bare)[:-_KEPT]:
        old.unlink()


def load(bare: Git, name: str) -> bytes:
    """The settings of that name, or else the newest."""
    if name and _file(bare, name).exists():
        return _file(bare, name).read_bytes()
    stored = _stored(bare)
    return stored[-1].read_bytes() if stored else b""


def leave_out(*codes: NewWorktree | MergeOrder) -> None:
    """Clears the settings' names, so that a fetch or a new tag between two tries keeps a request's digest."""
    for code in codes:
        for each in (code, *code.submodules):
            if not isinstance(each, MergeOrder) and each.settings:
                each.settings = ""
