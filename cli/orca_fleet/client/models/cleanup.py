"""What a clean-up removes, and what it keeps."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class CleanupItem:
    kind: Literal["job", "worktree", "plan", "branch", "trash"]
    name: str
    # Of a job or a worktree. For a branch, its commit.
    id: str | None = None
    host: str | None = None
    # For a branch: the folder of the repository that has it.
    repository: str | None = None
    # Why it may go, or why it stays.
    reason: str
    # In bytes, for a worktree or trash.
    size: int | None = None


@dataclass(frozen=True, kw_only=True)
class Cleanup:
    # With `dry_run`, what would be removed.
    removed: list[CleanupItem]
    kept: list[CleanupItem]
    # Why each of these hosts could not be asked.
    uncovered: dict[str, str]
    dry_run: bool
