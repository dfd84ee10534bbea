"""Git in the worktree of a sandbox.

The job writes its git folder, whose config can name programs to run and whose links can lead anywhere. So
our commands there run inside the sandbox too, with no network, and their output is the job's word.
"""

import asyncio
import errno
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from orca_machine import programs
from orca_machine.files import atomic, no_links
from orca_machine.git.run import Git
from orca_proto.errors import Code, FleetError
from orca_proto.v1.workspace_pb2 import Project, Submodule
from orca_relay.sandbox import bubblewrap, variables
from orca_relay.sandbox.folder import Sandbox
from orca_relay.sandbox.mounts import Kind, Mounts, Place

# Long enough to check out or add a very large tree. A filter of the job's may never end.
_COMMAND_SECONDS = 1800.0
# What a plain git outside reads in the job's git folder. Its config and its hooks are not among them.
_LINKED = ("objects", "refs", "packed-refs", "logs", "index", "info", "shallow")


class _Confinement:
    """What the commands of one piece of work share, as working it out takes a few milliseconds."""

    def __init__(self, sandbox: Sandbox, top: Path, git_folder: Path, login: Mapping[str, str]) -> None:
        self.sandbox, self.top, self.git_folder, self._login = sandbox, top, git_folder, login

    @cached_property
    def argv(self) -> list[str]:
        mounts = Mounts(self.sandbox, Place(self.top, self.git_folder), self._login)
        mounts.add(Kind.EMPTY, "", "/tmp")
        start = bubblewrap.command(self.sandbox.paths, self._login)
        return [*start, "--die-with-parent", "--new-session", *mounts.arguments()]

    def root_of(self, path: Path) -> Path | None:
        return next((each for each in (self.top, self.git_folder) if path.is_relative_to(each)), None)


class SandboxedGit(Git):
    def __init__(
        self, folder: Path, env: Mapping[str, str], within: _Confinement, *, bare: bool = False
    ) -> None:
        super().__init__(folder, env, bare=bare)
        self._within = within

    @classmethod
    def of(cls, sandbox: Sandbox, top: Path, git_folder: Path, login: Mapping[str, str]) -> "SandboxedGit":
        env = variables.from_login(login, sandbox.policy())
        return cls(top, env, _Confinement(sandbox, top, git_folder, login))

    def at(self, folder: Path, *, bare: bool = False) -> Git:
        return SandboxedGit(folder, self.env, self._within, bare=bare)

    def command(self, *arguments: str) -> list[str]:
        """A scratch index is alone in its folder, or beside a scratch work tree."""
        scratch = os.path.dirname(self.env.get("GIT_INDEX_FILE", ""))
        added = ["--bind", scratch, scratch] if scratch else []
        return [*self._within.argv, *added, *super().command(*arguments)]

    async def attempt(self, *arguments: str, stdin: bytes = b"") -> programs.Finished:
        try:
            async with asyncio.timeout(_COMMAND_SECONDS):
                finished = await super().attempt(*arguments, stdin=stdin)
        except TimeoutError:
            fault = (
                f"git {arguments[0]} did not end within {_COMMAND_SECONDS / 60:g} minutes in {self.folder}"
            )
            raise FleetError(
                Code.FAILED, fault, "The job's git config may name a program that hangs."
            ) from None
        if finished.status == 1 and finished.errors.startswith(b"bwrap: "):  # git's own 1 often means "no"
            raise FleetError(
                Code.FAILED, f"git cannot run in the sandbox: {finished.complaint}", bubblewrap.fix()
            )
        return finished

    def open(self, path: Path) -> BinaryIO:
        if not (root := self._within.root_of(path)):
            raise FileNotFoundError(errno.ENOENT, "It is outside the sandbox", str(path))
        return no_links.opened(root, path)

    def read(self, path: Path) -> bytes:
        root = self._within.root_of(path)
        return no_links.read(root, path) if root else b""

    async def own_folder(self) -> Path:
        if self.folder == self._within.top:
            return self._within.git_folder
        folder = await super().own_folder()
        root = self._within.root_of(folder)
        if not root or not no_links.is_plain(root, folder):
            fault = (
                f"the repository in {self.folder} has its git folder outside the sandbox, or behind a link"
            )
            raise FleetError(Code.FAILED, fault, "Remove it, with `orca-fleet shell JOB`.")
        return folder

    async def common_folder(self) -> Path:
        return await self.own_folder()


def lend(sandbox: Sandbox, repositories: Sequence[Path], submodules: Iterable[Submodule]) -> None:
    """Blocks. Lets the sandbox read the objects of these repositories, and of those that they borrow from."""
    objects = [each / "objects" for each in repositories]
    for folder in objects:
        if (file := folder / "info/alternates").exists():
            listed = os.fsdecode(file.read_bytes()).splitlines()
            objects += {(folder / each).resolve() for each in listed} - set(objects)
    with sandbox.changing() as policy:
        policy.borrowed = list(map(str, [*objects, *(each / "lfs/objects" for each in repositories)]))
        policy.submodules = [each.project.SerializeToString().hex() for each in submodules]


def view_of(sandbox: Sandbox) -> Path:
    return sandbox.folder / "git"


def make_view(sandbox: Sandbox, top: Path, git_folder: Path, project: Project) -> None:
    """Blocks. A person's own git or editor gets a git folder with the job's history, and our config."""
    view, hash_name = view_of(sandbox), project.object_format or "sha1"
    view.mkdir(exist_ok=True)
    for name in _LINKED:
        atomic.symlink(view / name, git_folder / name)
    atomic.symlink(view / "HEAD", "refs/../HEAD")  # git takes a link here only if it starts with refs/
    (view / "config").write_text(
        f"[core]\nrepositoryformatversion = 1\nhooksPath = /dev/null\n"
        f"[extensions]\nobjectFormat = {hash_name}\n"
        "[diff]\nignoreSubmodules = dirty\n[gc]\nauto = 0\n"
    )
    sandbox.git_link.write_bytes(b"gitdir: %s\n" % bytes(git_folder))
    (top / ".git").write_bytes(b"gitdir: %s\n" % bytes(view))
