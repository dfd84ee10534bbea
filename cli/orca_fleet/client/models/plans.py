"""The tasks of plans, and the messages in the inbox."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

TaskState = Literal["pending", "gated", "ready", "dispatched", "completed", "failed", "blocked", "cancelled"]
MESSAGE_TYPES = (
    "question",
    "escalation",
    "gate",
    "failed",
    "blocked",
    "idle",
    "waiting",
    "limit",
    "silent",
    "held",
    "late",
    "leftover",
    "no_space",
    "pull_request",
    "comment",
    "merged",
    "refused",
)


@dataclass(frozen=True, kw_only=True)
class Dispatch:
    """One attempt at a task."""

    number: int
    host: str
    job: str
    outcome: Literal["running", "completed", "failed", "cancelled", "abandoned"]
    reason: str | None
    commit: str | None
    started_at: datetime | None
    ended_at: datetime | None


@dataclass(frozen=True, kw_only=True)
class Task:
    id: str
    plan: str
    state: TaskState
    reason: str | None
    host: str | None
    job: str | None
    # How many have been made so far.
    attempts: int
    # Where `pull` puts its result.
    branch: str | None
    needs: list[str]
    agent: str | None
    gate: str | None
    summary: str | None
    commit: str | None
    # No host has it yet, so it cannot start while the controller is off.
    needs_controller: bool
    dispatches: list[Dispatch]
    # It will not start until you act on its reason.
    stuck: bool = False
    # Notes on a completed task: that it changed nothing, or what its result lacks.
    remarks: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.plan}.{self.id}"


@dataclass(frozen=True, kw_only=True)
class Message:
    id: int
    at: datetime | None
    # One of MESSAGE_TYPES.
    type: str
    # Both empty if it is about a pull request or a sandbox.
    plan: str
    task: str
    host: str | None
    text: str
    # For such a one: the job or the plan that has it, and the command to run next.
    job: str | None = None
    next: str | None = None
    # The NAME:PORT that the job's sandbox has refused.
    refused: str | None = None

    @property
    def source(self) -> str:
        return self.job or f"{self.plan}.{self.task}"
