"""What a worktree of the user's own would find in their repository: refs, ignore rules, attributes, hooks.

They are packed into one value, named by its hash, which travels with the code only when it has changed.
"""

import codecs
import contextlib
import hashlib
import os
import re
import stat
import zlib
from collections.abc import Mapping
from pathlib import Path

from orca_machine.files import atomic
from orca_machine.git.run import Git, readable, some
from orca_proto.errors import Code, FleetError
from orca_proto.v1.code_pb2 import MergeOrder
from orca_proto.v1.workspace_pb2 import CopiedFile, NewWorktree, RepositorySettings

_FOLDER = "orca-settings"
# Every fetch at home makes new ones. A plan that outlasts this many gets the newest.
_KEPT = 50
# Hooks are scripts. A larger file is a program built for this machine.
_HOOK_BYTES = 1 << 20
# These change what git makes of files and commits, and name no program or secret.
_CARRIED = re.compile(
    r"core\.(autocrlf|eol|whitespace|commentchar)|merge\.(conflictstyle|renormalize|directoryrenames)"
    r"|pull\.(rebase|ff)|remote\..+\.(promisor|partialclonefilter)"
)


async def read(git: Git, home: Path, config: Mapping[str, str], *more_refs: str) -> RepositorySettings:
    """`home` is the git folder that all of the repository's worktrees share."""
    fields = "--format=%(objectname) %(refname) %(symref)"
    refs = await git("for-each-ref", fields, "refs/tags", "refs/remotes", *more_refs)
    settings = RepositorySettings(
        refs=os.fsencode(refs),
        exclude=ignore_rules(git, home, config),
        attributes=_content(home / "info" / "attributes"),
        global_attributes=_content(_global_file(git, config, "core.attributesfile", "attributes")),
        config={readable(key): readable(value) for key, value in config.items() if _CARRIED.fullmatch(key)},
    )
    chosen = config.get("core.hookspath", "")
    if chosen and not chosen.startswith(("/", "~", "..", ".git/")):
        settings.config["core.hookspath"] = readable(chosen)  # they are among the work tree's files
    else:
        settings.hooks.extend(_hooks(hooks_folder(git, home, config)))
    return settings


def ignore_rules(git: Git, home: Path, config: Mapping[str, str]) -> bytes:
    """Those that are in no commit."""
    files = (_global_file(git, config, "core.excludesfile", "ignore"), home / "info" / "exclude")
    return b"\n".join(map(_content, files))


def hooks_folder(git: Git, home: Path, config: Mapping[str, str]) -> Path:
    chosen = config.get("core.hookspath")
    return git.folder / os.path.expanduser(chosen) if chosen else home / "hooks"


def _global_file(git: Git, config: Mapping[str, str], key: str, name: str) -> Path:
    folder = git.env.get("XDG_CONFIG_HOME") or "~/.config"
    return git.folder / os.path.expanduser(config.get(key, f"{folder}/git/{name}"))


def _content(file: Path) -> bytes:
    """As to git, a file that cannot be read has no rules, and a byte order mark is no part of the first."""
    try:
        return file.read_bytes().removeprefix(codecs.BOM_UTF8)
    except OSError:
        return b""


def _hooks(folder: Path) -> list[CopiedFile]:
    """With the files beside them, which they may use. One that is too large has no data."""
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


async def staying_home(git: Git, commit: str, config: Mapping[str, str], rules: bytes) -> list[str]:
    """Notices of the filters and merge drivers that the commit uses. Their programs and keys are here."""
    keys = (re.fullmatch(r"(filter|merge)\.(.+)\.(clean|smudge|process|driver)", key) for key in config)
    if not (defined := {(key[1], key[2]) for key in keys if key and key[2] != "lfs"}):
        return []
    found = await git.attempt("grep", "-h", "-e", "=", commit, "--", ":(glob)**/.gitattributes")
    words = set(os.fsdecode(found.output + b"\n" + rules).split())
    fates = {
        "filter": "the host has its files as they are committed, and `merge` applies it to what comes home",
        "merge": "the host and a plan's joins merge those files as text",
    }
    notices = []
    for kind, fate in fates.items():
        if used := sorted(name for each, name in defined if each == kind and f"{kind}={name}" in words):
            what = "filter" if kind == "filter" else "merge driver"
            notices.append(f"the {what} {some(used)} is set up only here: {fate}")
    return notices


def packed(settings: RepositorySettings) -> bytes:
    return zlib.compress(settings.SerializeToString(deterministic=True), 1)


def unpacked(data: bytes) -> RepositorySettings:
    return RepositorySettings.FromString(zlib.decompress(data) if data else b"")


def name_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest() if data else ""


def refs_of(settings: RepositorySettings) -> list[list[str]]:
    """The object, the name, and the target or an empty string."""
    return [line.split(" ") for line in os.fsdecode(settings.refs).split("\n") if line]


def _file(bare: Git, name: str) -> Path:
    if not re.fullmatch(r"[0-9a-f]{64}", name):
        raise FleetError(Code.BAD_INPUT, f"{name[:80]!r} does not name a repository's settings")
    return bare.folder / _FOLDER / name


def _stored(bare: Git) -> list[Path]:
    """The newest last."""
    return sorted((bare.folder / _FOLDER).glob("[!.]*"), key=lambda file: file.stat().st_mtime_ns)


def has(bare: Git, name: str) -> bool:
    """Also true for no name at all."""
    with contextlib.suppress(FileNotFoundError):
        if name:
            os.utime(_file(bare, name))
        return True
    return False


def store(bare: Git, data: bytes) -> None:
    file = _file(bare, name_of(data))
    file.parent.mkdir(exist_ok=True)
    atomic.write(file, data)
    for old in _stored(bare)[:-_KEPT]:
        old.unlink()


def load(bare: Git, name: str) -> bytes:
    """Those of that name, or else the newest."""
    if name and _file(bare, name).exists():
        return _file(bare, name).read_bytes()
    stored = _stored(bare)
    return stored[-1].read_bytes() if stored else b""


def leave_out(*codes: NewWorktree | MergeOrder) -> None:
    """For a request's digest: a fetch or a new tag between two tries does not make it another request."""
    for code in codes:
        for each in (code, *code.submodules):
            if not isinstance(each, MergeOrder) and each.settings:
                each.settings = ""
