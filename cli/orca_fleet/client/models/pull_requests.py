"""Pushes, pull requests and reviews."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class PullRequest:
    # Of the job or the plan.
    name: str
    url: str
    number: int
    state: Literal["open", "merged", "closed"]
    # Of its newest commit. None if that has no check, or all were skipped.
    checks: Literal["pending", "passed", "failed", "cancelled"] | None
    review: Literal["approved", "changes_requested"] | None
    draft: bool
    conflict: bool
    commit: str
    following: bool
    rounds: int
    rounds_used: int
    # Why following waits for a person.
    waiting: str | None
    # Why the rest may be out of date, as when the forge does not answer.
    stale: str | None
    # The names of the first 20.
    failed_checks: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Push:
    name: str
    remote: str
    branch: str
    commit: str
    # False if the branch had it all.
    changed: bool


@dataclass(frozen=True, kw_only=True)
class Opened:
    """A push, and the pull request that it has opened or updated."""

    push: Push
    pull_request: PullRequest


@dataclass(frozen=True, kw_only=True)
class ReviewComment:
    text: str
    # From the top of the repository. Without one, it is about the whole change.
    path: str = ""
    # In the job's version of the file. With 0, it is about the whole file.
    line: int = 0
