"""What the client returns. `--json` prints these same fields."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from orca_proto.errors import FleetError


@dataclass(frozen=True, kw_only=True)
class Relay:
    """All None while the host is not connected."""

    pid: int | None
    version: str | None
    route: str | None


@dataclass(frozen=True, kw_only=True)
class Host:
    name: str
    target: str
    contact: Literal["connected", "connecting", "unreachable", "refused"]
    reason: str | None
    hint: str | None
    labels: dict[str, str]
    slots: int
    slots_used: int
    relay: Relay
    ssh_config: str | None
    identity: str | None
    dir: str | None
    python: str | None
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class Worktree:
    path: str
    branch: str
    base: str


@dataclass(frozen=True, kw_only=True)
class Job:
    id: str
    name: str
    host: str
    mode: Literal["terminal", "pipes"]
    command: list[str]
    cwd: str | None
    shell: bool
    pid: int | None
    started_at: datetime | None
    verdict: Literal["live", "unverifiable", "exited"]
    evidence: str
    # When the host last vouched for the job, or was first seen to report its exit; on the controller's clock.
    observed_at: datetime | None
    exited_at: datetime | None
    exit_code: int | None
    signal: int | None
    stop_pending: bool
    worktree: Worktree | None
    # A job that runs a plain command has none of these.
    group: str | None = None
    task: str | None = None
    agent: str | None = None
    state: str | None = None
    state_since: datetime | None = None
    interrupted: bool = False
    last_message: str | None = None
    conversation: str | None = None
    question: None = None
    downgrades: list[dict[str, str]] = field(default_factory=list)
    delivery: str | None = None


@dataclass(frozen=True, kw_only=True)
class Event:
    cursor: int
    at: datetime
    type: str
    host: str | None
    job: str | None
    job_id: str | None
    detail: str


@dataclass(frozen=True, kw_only=True)
class Gap:
    """Output that is not there. `missing` is None where nobody knows how much."""

    offset: int
    missing: int | None
    cause: str


@dataclass(frozen=True, kw_only=True)
class Screen:
    columns: int
    rows: int
    lines: list[str]
    # Both count from 0.
    cursor_column: int
    cursor_row: int
    alternate: bool
    title: str


class PartialFailure(FleetError):
    """A call about several jobs failed for at least one. `jobs` has them all, as they are now."""

    def __init__(self, error: FleetError, jobs: list[Job]) -> None:
        super().__init__(error.code, error.message, error.hint)
        self.jobs = jobs
