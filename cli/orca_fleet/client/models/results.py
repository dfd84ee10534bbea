"""Worktrees, and the work that jobs have done in them."""

from dataclasses import dataclass, field
from typing import Literal

from orca_fleet.client.models.jobs import Job


@dataclass(frozen=True, kw_only=True)
class FileChange:
    # "OLD => NEW" for a rename.
    path: str
    # Both None for a binary file.
    added: int | None
    removed: int | None


@dataclass(frozen=True, kw_only=True)
class Diff:
    files: list[FileChange]
    # As git prints it; empty if only the figures were asked for.
    patch: bytes


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """One job's result. The figures are None where `error` says why."""

    job: Job
    files: int | None = None
    added: int | None = None
    removed: int | None = None
    # From its start to its exit, or to the end of its last turn.
    seconds: float | None = None
    # 128+N for signal N.
    check_exit_code: int | None = None
    check_seconds: float | None = None
    # The last lines.
    check_output: str | None = None
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class Pull:
    name: str
    host: str
    branch: str
    commit: str
    # The commit is a snapshot of what was uncommitted, which the next pull replaces.
    snapshot: bool
    # The refs of commits that the branch lacks: other branches, tags, stashes and the like.
    kept: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Merge:
    name: str
    branch: str
    # "applied" is to the working tree, with no commit; "unchanged" means that the checkout had it all.
    outcome: Literal["merged", "squashed", "applied", "unchanged"]
    files: int
    # The jobs that were pulled and removed.
    cleaned: list[Pull]
    # For a plan that was merged in part, the tasks that were left out, each with its state.
    missing: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Unsaved:
    """Things of one kind that exist only in a worktree."""

    kind: str
    count: int
    # The first 50.
    names: list[str]
    # In bytes, for each ignored file or folder that is named.
    sizes: list[int]


@dataclass(frozen=True, kw_only=True)
class WorktreeStatus:
    name: str
    id: str
    host: str
    path: str
    branch: str
    base: str
    state: str
    # The newest job in it, and all that have not exited.
    job: str | None
    running: list[str]
    size: int
    idle_seconds: float
    # Where its commits and changes are: "unchanged", "merged", "pulled", "pushed" or "only here".
    # None where it could not be examined.
    work: str | None
    unsaved: list[Unsaved]
    error: str | None


@dataclass(frozen=True, kw_only=True)
class Trash:
    name: str
    host: str
    path: str
    size: int
    idle_seconds: float


@dataclass(frozen=True, kw_only=True)
class WorktreeListing:
    worktrees: list[WorktreeStatus]
    trash: list[Trash]
    # Why each of these hosts could not be asked.
    uncovered: dict[str, str]
