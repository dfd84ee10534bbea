"""What the relay records of a worktree, and the refs that it keeps for one."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from enum import StrEnum
from pathlib import Path
from typing import Any

from orca_machine.files import no_links
from orca_machine.git.run import Git
from orca_proto.names import is_job_id, shown
from orca_proto.v1 import workspace_pb2
from orca_proto.v1.workspace_pb2 import Project
from orca_relay.sandbox.folder import Sandbox
from orca_relay.sandbox.mounts import Place
from orca_relay.store.store import Statement, upsert
from orca_relay.worktrees import git_folders
from orca_relay.worktrees.own_git import OwnGit
from orca_relay.worktrees.sandboxed_git import SandboxedGit

PULLED = "refs/orca/pulled/"
_EARLIER = "orca-earlier-ids"
_HANDED_OFF = "orca-handed-off"
# The ids are in every replica of the worktree's jobs.
_MOST_EARLIER = 20


class State(StrEnum):
    CREATING = "creating"
    READY = "ready"
    REMOVING = "removing"


@dataclass(frozen=True)
class Worktree:
    path: Path
    project: Project
    state: State
    id: str
    branch: str
    base: str
    base_branch: str
    dirty: bool
    created_at: float
    # A sync may end in a conflict, which is resolved or aborted without us. So the base becomes
    # `next_base` only once the work is seen to contain `synced`.
    synced: str = ""
    next_base: str = ""

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def git_folder(self) -> Path:
        return self.path.parent.parent / "git" / self.id

    @property
    def sandbox(self) -> Sandbox | None:
        """One that was made with a sandbox has it for as long as it exists."""
        return Sandbox.at(self.path.parent.parent / "sandboxes" / self.id)

    @property
    def place(self) -> Place:
        return Place(self.path, self.git_folder)

    @property
    def results(self) -> str:
        """The folder of the refs that we keep for it, such as `base` and `work`."""
        return f"refs/orca/results/{self.id}"

    @property
    def pulled(self) -> str:
        """The ref that lets a later job take the name of the branch that this worktree left behind."""
        return PULLED + self.id

    def earlier_ids(self) -> list[str]:
        """The ids of the worktrees that its job had before it moved, the newest first."""
        with contextlib.suppress(OSError):
            listed = no_links.read(self.git_folder, self.git_folder / _EARLIER).decode(errors="replace")
            return list(filter(is_job_id, listed.split()[:_MOST_EARLIER]))
        return []

    def note_earlier_ids(self, ids: list[str]) -> None:
        no_links.write(self.git_folder, self.git_folder / _EARLIER, " ".join(ids[:_MOST_EARLIER]).encode())

    def handed_off(self) -> str:
        """As in NewWorktree."""
        with (
            contextlib.suppress(OSError),
            no_links.opened(self.git_folder, self.git_folder / _HANDED_OFF) as file,
        ):
            if commit := re.fullmatch(rb"[0-9a-f]{40,64}", file.read(100)):
                return commit[0].decode()
        return ""

    def note_handed_off(self, commit: str) -> None:
        no_links.write(self.git_folder, self.git_folder / _HANDED_OFF, commit.encode())

    def git(self, bare: Git) -> Git:
        # Without the ceiling, a folder that has lost its .git would be taken for part of a repository above.
        env = bare.env | {"GIT_CEILING_DIRECTORIES": str(self.path.parent)}
        if sandbox := self.sandbox:
            return git_folders.sanitized(SandboxedGit.of(sandbox, self.path, self.git_folder, env))
        return git_folders.sanitized(OwnGit(self.path, env))

    def git_without_files(self, bare: Git, folder: Path) -> Git:
        """`folder` is its git folder."""
        if self.sandbox:
            return self.git(bare).at(folder, bare=True)
        return OwnGit(folder, bare.env, bare=True)

    async def base_under(self, git: Git, commit: str) -> str:
        return self.next_base if self.synced and await git.is_ancestor(self.synced, commit) else self.base

    def on_wire(self) -> workspace_pb2.Worktree:
        return workspace_pb2.Worktree(
            name=self.name,
            path=shown(bytes(self.path)),
            branch=self.branch,
            base=self.base,
            id=self.id,
            project=self.project,
            base_branch=self.base_branch,
            dirty=self.dirty,
            earlier_ids=self.earlier_ids(),
            handed_off=self.handed_off(),
        )

    def saved(self) -> Statement:
        plain = {name: getattr(self, name) for name in _PLAIN}
        project = self.project.SerializeToString()
        return upsert("worktrees", name=self.name, project=project, state=self.state, **plain)


_PLAIN = [field.name for field in fields(Worktree)[3:]]
QUERY = f"SELECT name, project, state, {', '.join(_PLAIN)} FROM worktrees ORDER BY rowid"


def loaded(row: Any, folder_of: Callable[[str, str], Path]) -> Worktree:
    name, project, state, own_id, *plain = row
    return Worktree(folder_of(name, own_id) / name, Project.FromString(project), State(state), own_id, *plain)
