"""A sandbox on disk. It has the id of its worktree, or else of its first job. Everything here blocks.

policy      what it may use, as JSON
allowed     the destinations of that policy, a line each, for the proxy
refused     the destinations that the proxy has refused
home/ tmp/  its own home folder and /tmp
"""

import contextlib
import os
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from orca_machine.files import atomic, deleting, no_links
from orca_proto import destinations
from orca_proto.v1 import model_pb2 as wire
from orca_relay.paths import RelayPaths

# A login shell may reset PATH, and the user's own start-up files, which would extend it again, are hidden.
PATH_VARIABLE = "ORCA_FLEET_JOB_PATH"
_RESTORE_PATH = f'PATH="${{{PATH_VARIABLE}:-$PATH}}"\n'.encode()
_START_UP_FILES = (".profile", ".zshrc")
_CHANGING = threading.Lock()


class Policy(msgspec.Struct):
    hosts: list[str] = []
    services: list[str] = []
    # Each path as the user wrote it, and where it led at that time.
    read: dict[str, str] = {}
    write: dict[str, str] = {}
    given_by: str = ""
    # The folder that it works in, if it has no worktree.
    folder: str = ""
    # The folders of git and LFS objects that its repositories borrow.
    borrowed: list[str] = []
    # The project of each submodule that it was given, as the hexadecimal of that message.
    submodules: list[str] = []
    # Each agent and account that has run in it, and the folders in its home that have their conversations.
    logins: list[tuple[str, str]] = []
    conversations: list[str] = []
    # By their paths in its home: the files that were copied there, each with the host's own.
    copies: dict[str, str] = {}


def joined(first: Iterable[str], second: Iterable[str]) -> list[str]:
    return list(dict.fromkeys([*first, *second]))


@dataclass(frozen=True)
class Sandbox:
    folder: Path

    @classmethod
    def at(cls, folder: Path) -> "Sandbox | None":
        return cls(folder) if os.path.lexists(folder / "policy") else None

    @property
    def id(self) -> str:
        return self.folder.name

    @cached_property
    def paths(self) -> RelayPaths:
        return RelayPaths(self.folder.parents[2])

    @property
    def home(self) -> Path:
        return self.folder / "home"

    @property
    def tmp(self) -> Path:
        return self.folder / "tmp"

    @property
    def allowed_file(self) -> Path:
        return self.folder / "allowed"

    @property
    def refused_file(self) -> Path:
        return self.folder / "refused"

    @property
    def git_link(self) -> Path:
        """What the worktree's `.git` file holds inside the sandbox, once there is a worktree."""
        return self.folder / "git-link"

    def policy(self) -> Policy:
        return msgspec.json.decode((self.folder / "policy").read_bytes(), type=Policy)

    @contextlib.contextmanager
    def changing(self) -> Iterator[Policy]:
        """Stores the policy after the block, unless that raises. The first change makes the sandbox."""
        with _CHANGING:
            policy = self.policy() if Sandbox.at(self.folder) else Policy()
            yield policy
            self._save(policy)

    def _save(self, policy: Policy) -> None:
        if not self.tmp.exists():
            for folder in (self.folder.parent, self.folder, self.home, self.tmp):
                folder.mkdir(0o700, exist_ok=True)
            for name in _START_UP_FILES:
                no_links.write(self.home, self.home / name, _RESTORE_PATH)
        allowed = "".join(f"{each}\n" for each in joined(policy.hosts, policy.services))
        atomic.write_if_changed(self.allowed_file, allowed.encode())
        # Without this file, its worktree would pass for an ordinary one.
        content, file = msgspec.json.encode(policy), self.folder / "policy"
        if not file.exists() or file.read_bytes() != content:
            atomic.write(file, content, flush=True)

    def refused(self) -> list[str]:
        with contextlib.suppress(FileNotFoundError):
            return self.refused_file.read_text().split("\n")[:-1]
        return []

    def on_wire(self) -> wire.Sandbox:
        policy = self.policy()
        allowed = joined(policy.hosts, policy.services)
        refused = (
            each for each in self.refused() if not destinations.is_allowed(destinations.parse(each), allowed)
        )
        return wire.Sandbox(
            id=self.id,
            hosts=policy.hosts,
            services=policy.services,
            read=policy.read,
            write=policy.write,
            given_by=policy.given_by,
            refused=dict.fromkeys(refused),
        )

    def empty(self) -> None:
        """For one in which nothing runs, and whose folder is gone. Only its agents' conversations stay."""
        policy = self.policy()
        for name in policy.copies:
            no_links.remove(self.home, self.home / name)
        kept = [self.home / each for each in policy.conversations]
        if not any(no_links.is_plain(self.home, each) and each.is_dir() for each in kept):
            deleting.delete(self.folder)
            return
        _delete_others(self.home, kept)
        deleting.delete(self.tmp)


def _delete_others(folder: Path, kept: list[Path]) -> None:
    for path in folder.iterdir():
        if path.is_symlink() or not path.is_dir():
            path.unlink()
        elif not any(each.is_relative_to(path) for each in kept):
            deleting.delete(path)
        elif path not in kept:
            _delete_others(path, kept)
