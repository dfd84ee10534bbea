"""Copying a checkout's ignored files, such as installed tools, so that hooks cannot harm the originals."""

import contextlib
import itertools
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

# A larger file or folder is data or the output of a build, which a fresh clone lacks too.
_COPIED_BYTES = 16 << 20
# Beside Python's environments, the folders in which package managers install.
_INSTALLED = frozenset({"node_modules", "vendor", ".bundle", ".yarn", ".pixi"})
# In an environment, the files that hold the checkout's path: scripts, and what makes an install editable.
_NAMES_CHECKOUT = re.compile(r"(/bin/[^/]+|\.pth|\.egg-link|/__editable__[^/]*\.py|/direct_url\.json)$")
_SCRIPT_BYTES = 256 << 10


def copy(top: Path, other: Path, paths: Iterable[str]) -> list[str]:
    """Returns those of `paths` that `other` now has."""
    given = []
    for path in paths:
        source, target = top / path, other / path
        is_inside = target.parent.resolve() == other.resolve() / Path(path).parent
        if not is_inside or not target.parent.is_dir() or os.path.lexists(target):
            continue
        with contextlib.suppress(OSError):  # a socket, or another user's file; what could be copied stays
            if not _copy_one(source, target, top, other):
                continue
        given.append(path)
    return given


def _copy_one(source: Path, target: Path, top: Path, other: Path) -> bool:
    if source.is_symlink():
        target.symlink_to(os.readlink(source))
    elif source.is_dir() and (source.name in _INSTALLED or (source / "pyvenv.cfg").exists()):
        shutil.copytree(source, target, symlinks=True, copy_function=partial(_link, top=top, other=other))
    elif source.name == "__pycache__" or not _is_small(source):
        if source.is_dir() or not os.access(source, os.X_OK):
            return False
        target.symlink_to(source)
    elif source.is_dir():
        shutil.copytree(source, target, symlinks=True)
    else:
        shutil.copy2(source, target)
    return True


def _link(source: str, target: str, *, top: Path, other: Path) -> None:
    """A link for each file. Installers delete and replace files, which then costs only the link."""
    if _NAMES_CHECKOUT.search(source) and os.path.getsize(source) <= _SCRIPT_BYTES:
        content = Path(source).read_bytes()
        if b"\0" not in content:
            Path(target).write_bytes(os.fsencode(_moved(os.fsdecode(content), top, other)))
            shutil.copymode(source, target)
            return
    os.symlink(source, target)


def _moved(text: str, top: Path, other: Path) -> str:
    return re.sub(re.escape(str(top)) + r"(?![\w.-])", lambda _: str(other), text)


def _sizes(top: Path) -> Iterator[int]:
    yield top.lstat().st_size
    for folder, _, names in os.walk(top):
        # An empty file takes time to copy too.
        yield from (max(4096, os.lstat(os.path.join(folder, name)).st_size) for name in names)


def _is_small(top: Path) -> bool:
    return all(total <= _COPIED_BYTES for total in itertools.accumulate(_sizes(top)))


def variables(env: Mapping[str, str], top: Path, other: Path) -> dict[str, str]:
    """Points an activated environment inside the checkout at its copy in `other`."""
    moved = {name: _moved(env[name], top, other) for name in ("VIRTUAL_ENV", "PYTHONPATH") if name in env}
    path = env.get("PATH", os.defpath).split(os.pathsep)
    both = (each for folder in path for each in (_moved(folder, top, other), folder))
    return moved | {"PATH": os.pathsep.join(dict.fromkeys(both))}
