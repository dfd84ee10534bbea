"""A copy of a checkout, with its refs, config, submodules and ignored files, to try a commit in."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from pathlib import Path

from orca_machine.git import packs, work_trees
from orca_machine.git.checkout import Checkout
from orca_machine.git.run import Git, as_lines

# Linked from the checkout's git folder, so new objects go straight to its store.
_SHARED = ("objects", "info", "hooks", "lfs", "shallow")
_OWN_CONFIG = """\
[core]
\tbare = false
\tsparseCheckout = false
# Refs that this copy lacks need the objects too, so no command here may delete one.
[extensions]
\tpreciousObjects = true
"""
# A larger file or folder is data or the output of a build, which a fresh clone lacks too.
_COPIED_BYTES = 16 << 20
# Beside Python's environments, the folders in which package managers install.
_INSTALLED = frozenset({"node_modules", "vendor", ".bundle", ".yarn", ".pixi"})
# In an environment, the files that hold the checkout's path: scripts, and what makes an install editable.
_NAMES_CHECKOUT = re.compile(r"(/bin/[^/]+|\.pth|\.egg-link|/__editable__[^/]*\.py|/direct_url\.json)$")
_SCRIPT_BYTES = 256 << 10


@dataclass
class Scratch:
    checkout: Checkout
    git: Git
    branch: str | None
    # The checkout's submodules at any depth, and the copies that have been made of those directly in it.
    _submodules: dict[str, Checkout]
    _inner: dict[str, "Scratch"] = field(default_factory=dict)

    @classmethod
    async def make(cls, checkout: Checkout, top: Path) -> "Scratch":
        git = Git(top, checkout.git.env).using(*work_trees.PLAIN_INDEX, "submodule.recurse=false")
        top.mkdir(parents=True, exist_ok=True)
        await packs.init(git, checkout.project)
        folder, own = top / ".git", await checkout.git.own_folder()
        shutil.rmtree(folder / "objects")
        # git-crypt keeps its key in the git folder of each worktree.
        for source in (*(checkout.common_folder / name for name in _SHARED), own / "git-crypt"):
            if source.exists():
                (folder / source.name).symlink_to(source)
        for file in (checkout.common_folder / "config", own / "config.worktree"):
            await git("config", "--add", "include.path", str(file))
        with (folder / "config").open("a") as config:
            config.write(_OWN_CONFIG)
        refs = await checkout.git.refs("refs/heads", "refs/tags", "refs/remotes")
        (folder / "packed-refs").write_bytes(as_lines(f"{tip} {name}" for name, tip in refs.items()))
        return cls(checkout, git, await checkout.git.branch(), await checkout.submodule_checkouts())

    async def move_head(self, commit: str) -> None:
        if self.branch:
            await self.git("symbolic-ref", "HEAD", f"refs/heads/{self.branch}")
            await self.git("update-ref", "HEAD", commit)
        else:
            await self.git("update-ref", "--no-deref", "HEAD", commit)

    async def check_out(self, tree: str) -> None:
        await self.git("read-tree", "--reset", "-u", tree)
        if not self._submodules:
            return
        for path, pin in (await work_trees.gitlinks(self.git)).items():
            if (checkout := self._submodules.get(path)) and await checkout.git.present([pin]):
                if path not in self._inner or not (self.git.folder / path / ".git").exists():
                    self._inner[path] = await Scratch.make(checkout, self.git.folder / path)
                await self._inner[path].move_head(pin)
                await self._inner[path].check_out(pin)


def copy_ignored(top: Path, other: Path, paths: Iterable[str]) -> list[str]:
    """Copies files such as installed tools, so that hooks cannot harm them. Returns those `other` has."""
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
    elif source.name == "__pycache__" or any(total > _COPIED_BYTES for total in accumulate(_sizes(source))):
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


def moved_variables(env: Mapping[str, str], top: Path, other: Path) -> dict[str, str]:
    """Points an activated environment inside the checkout at its copy in `other`."""
    moved = {name: _moved(env[name], top, other) for name in ("VIRTUAL_ENV", "PYTHONPATH") if name in env}
    path = env.get("PATH", os.defpath).split(os.pathsep)
    both = (each for folder in path for each in (_moved(folder, top, other), folder))
    return moved | {"PATH": os.pathsep.join(dict.fromkeys(both))}
