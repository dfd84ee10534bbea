"""What has happened while the user was away."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from orca_fleet.client.models.pull_requests import PullRequest


@dataclass(frozen=True, kw_only=True)
class ReportEntry:
    """A job, a task, or the sums of a plan."""

    name: str
    kind: Literal["job", "task", "plan"]
    plan: str | None = None
    host: str | None = None
    # When it finished or failed, began to wait, or started to run.
    at: datetime | None = None
    # From its first start to its end.
    seconds: float | None = None
    # Lines. A task's leave out the work of its needs.
    added: int | None = None
    removed: int | None = None
    # Of every kind and every attempt. The cost covers only the tokens that the agent has priced.
    tokens: int | None = None
    cost_usd: float | None = None
    cost_complete: bool = True
    # One line: its summary, why it failed, what it waits for, or what it is doing.
    detail: str = ""
    # The command to run next.
    next: str
    pull_request: PullRequest | None = None


@dataclass(frozen=True, kw_only=True)
class Report:
    # What ended before this is left out. None if nothing is.
    since: datetime | None
    finished: list[ReportEntry]
    failed: list[ReportEntry]
    # For a person.
    waiting: list[ReportEntry]
    # Also tasks that are queued, and jobs whose hosts do not answer.
    running: list[ReportEntry]
    # The sums of each plan that has a task in the lists above.
    plans: list[ReportEntry]
    # The hosts that could not be asked.
    uncovered: list[str]
