"""The file system that a sandbox sees. Everything here blocks."""

import os
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from orca_machine.files import no_links
from orca_proto.errors import Code, FleetError
from orca_relay.sandbox import toolchains, user_paths
from orca_relay.sandbox.folder import Sandbox

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "etc", "opt", "nix", "snap", "sys")
# Root owns these, and so could read them even with no capabilities.
_ROOTS_SECRETS = ("shadow*", "gshadow*", "ssh/*_key", "ssl/private")
# In a folder that is no worktree of ours, these stay read-only: other programs run what they say.
_RUN_BY_OTHERS = (
    *(".git", ".envrc", ".mcp.json", ".vscode", "orca-fleet.toml"),
    *(".claude", ".codex", ".gemini", ".opencode", "opencode.json"),
)
# As in the kernel.
_MOST_LINKS = 40


class Kind(StrEnum):
    """Each is bubblewrap's option."""

    READ = "--ro-bind"
    WRITE = "--bind"
    DEVICE = "--dev-bind"
    LINK = "--symlink"
    EMPTY = "--tmpfs"
    PROC = "--proc"
    DEV = "--dev"


class Mount(NamedTuple):
    kind: Kind
    source: Path | None = None


class Place(NamedTuple):
    """Where a sandbox works: a worktree with its git folder, or a plain folder."""

    top: Path
    git_folder: Path | None = None


def _hops(path: Path) -> Iterator[Path]:
    """The path, each one that it is a link to, and where it ends."""
    for _ in range(_MOST_LINKS):
        yield path
        if not path.is_symlink():
            break
        path = Path(os.path.normpath(path.parent / path.readlink()))
    yield path.resolve()


class Mounts:
    def __init__(self, sandbox: Sandbox, place: Place, login: Mapping[str, str]) -> None:
        self._home = user_paths.home_of(login)
        self._named_home = Path(login.get("HOME") or self._home)
        self._by_target: dict[Path, Mount] = {}
        self._hidden = [*user_paths.own_folders(sandbox.paths), self._home, Path("/tmp")]
        policy = sandbox.policy()
        written = [place.top, *filter(None, [place.git_folder]), *map(Path, policy.write.values())]
        self._writable = [each for each in written if each.exists()]
        self._add_system()
        for target, source in ((self._home, sandbox.home), ("/tmp", sandbox.tmp), ("/var/tmp", sandbox.tmp)):
            self.add(Kind.WRITE, source, Path(target))
        if self._named_home != self._home and not self._holder(self._named_home):
            self.add(Kind.LINK, self._home, self._named_home)
        for folder in user_paths.own_folders(sandbox.paths):
            self.add(Kind.EMPTY, None, folder)
        self._add_place(sandbox, place)
        self._add_granted(policy.read, Kind.READ)
        self._add_granted(policy.write, Kind.WRITE)
        self.show(map(Path, policy.borrowed))
        self.show(user_paths.own_code(sandbox.paths))
        self._add_toolchains(login)

    def add(self, kind: Kind, source: Path | None, target: Path) -> None:
        self._by_target[target] = Mount(kind, source)

    def show(self, paths: Iterable[Path]) -> None:
        """Makes them readable, along with the links that lead to them."""
        for path in paths:
            if os.path.exists(path) and self._is_safe_source(path):
                for hop in map(self._in_real_home, _hops(path)):
                    if not self._is_visible(hop):
                        self.add(Kind.READ, path.resolve(), hop)

    def show_at(self, source: Path, target: Path) -> None:
        if source.exists() and self._is_safe_source(source) and not self._is_visible(target):
            self.add(Kind.READ, source.resolve(), target)

    def arguments(self) -> list[str]:
        """Also makes the mount points that are in the job's own folders.

        Before version 0.12, bubblewrap would follow a link there, and make them outside.
        """
        words, read_only = [], ["/"]
        for target, mount in sorted(self._by_target.items()):
            kind, source = mount
            if kind is Kind.READ and source == target.resolve() and self._is_read_only_anyway(target):
                continue
            self._make_mount_point(target, source)
            words += [kind.value, str(source), str(target)] if source else [kind.value, str(target)]
            if kind is Kind.EMPTY and target != Path("/tmp"):
                read_only.append(str(target))
        return words + [word for folder in read_only for word in ("--remount-ro", folder)]

    def _is_read_only_anyway(self, target: Path) -> bool:
        holder = self._holder(target.parent)
        return holder is not None and self._by_target[holder] == Mount(Kind.READ, holder.resolve())

    def _make_mount_point(self, target: Path, source: Path | None) -> None:
        if not (holder := self._holder(target.parent)):
            return
        kind, top = self._by_target[holder]
        if kind is not Kind.WRITE or not top or (point := top / target.relative_to(holder)) == source:
            return
        if source is None or source.is_dir():
            no_links.make_folder(top, point)
        else:
            no_links.append(top, point, b"")

    def _holder(self, path: Path) -> Path | None:
        """The target of the innermost mount that has this path."""
        return next((each for each in (path, *path.parents) if each in self._by_target), None)

    def _is_visible(self, path: Path) -> bool:
        """Whether the host's own file is there already."""
        holder = self._holder(path)
        source = self._by_target[holder].source if holder else None
        return bool(holder and source and (source == holder.resolve() or holder == path))

    def _is_safe_source(self, path: Path) -> bool:
        if any(each.is_relative_to(path.resolve()) for each in self._hidden):
            return False
        return not any(hop.is_relative_to(each) for hop in _hops(path) for each in self._writable)

    def _in_real_home(self, path: Path) -> Path:
        is_inside = path.is_relative_to(self._named_home)
        return self._home / path.relative_to(self._named_home) if is_inside else path

    def _add_system(self) -> None:
        for path in (Path("/", name) for name in _SYSTEM):
            if path.is_symlink() and path.resolve().is_relative_to("/usr"):
                self.add(Kind.LINK, path.resolve(), path)
            elif path.exists():
                self.add(Kind.READ, path.resolve(), path)
        self.add(Kind.PROC, None, Path("/proc"))
        self.add(Kind.DEV, None, Path("/dev"))
        for pattern in _ROOTS_SECRETS if os.getuid() == 0 else ():
            for path in Path("/etc").glob(pattern):
                self._by_target[path] = (
                    Mount(Kind.EMPTY) if path.is_dir() else Mount(Kind.READ, Path(os.devnull))
                )

    def _add_place(self, sandbox: Sandbox, place: Place) -> None:
        for folder in filter(self._writable.__contains__, filter(None, place)):
            self.add(Kind.WRITE, folder, folder)
        if place.git_folder:
            if sandbox.git_link.exists() and place.top.exists():
                self.add(Kind.READ, sandbox.git_link, place.top / ".git")
            return
        _check_unmoved(place.top)
        for path in (place.top / name for name in _RUN_BY_OTHERS):
            if path.exists() and not path.is_symlink():
                self.add(Kind.READ, path, path)

    def _add_granted(self, granted: Mapping[str, str], kind: Kind) -> None:
        for text, path in ((text, Path(path)) for text, path in granted.items()):
            is_inside = any(path != each and path.is_relative_to(each) for each in self._writable)
            if path.exists() and not is_inside and (kind is Kind.WRITE or path not in self._writable):
                _check_unmoved(path)
                own = Kind.DEVICE if kind is Kind.WRITE and path.is_relative_to("/dev") else kind
                self.add(own, path, path)
                if not self._is_visible(named := self._in_real_home(user_paths.expanded(text, self._home))):
                    self.add(own, path, named)

    def _add_toolchains(self, login: Mapping[str, str]) -> None:
        for folder in toolchains.program_folders(login):
            if not self._is_visible(folder.resolve()):
                self.show([folder, *toolchains.behind(folder, self._home)])
            else:
                self.show([folder])
        self.show(toolchains.known(login, self._home))


def _check_unmoved(path: Path) -> None:
    if path.resolve() != path:
        fault = f"the sandbox was given {path}, which has since become a link to {path.resolve()}"
        raise FleetError(Code.FAILED, fault, "Remove that link, or start the work in a new sandbox.")
