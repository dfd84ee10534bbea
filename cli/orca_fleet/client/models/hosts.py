"""Hosts, their checks, and transfers to and from them."""

from dataclasses import dataclass
from typing import Literal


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
    python_archive: str | None
    drained: bool
    warnings: list[str]
    # The rest is None while the host is not connected.
    transport: Literal["local", "asyncssh", "openssh", "exec", "wsl"] | None
    load: float | None
    cores: int | None
    memory_total: int | None
    memory_available: int | None
    round_trip_ms: float | None


@dataclass(frozen=True, kw_only=True)
class Check:
    # None for the controller.
    host: str | None
    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    fix: str | None


@dataclass(frozen=True, kw_only=True)
class SelfTestStep:
    name: str
    status: Literal["ok", "failed", "skipped"]
    seconds: float | None
    cause: str | None


@dataclass(frozen=True, kw_only=True)
class SelfTest:
    """A report that is safe to share: it has none of the user's names or paths."""

    ok: bool
    seconds: float
    platform: str
    # None for a program or a library that was not found.
    versions: dict[str, str | None]
    steps: list[SelfTestStep]
    # After a failure, the ends of the scratch daemons' logs.
    logs: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Port:
    port: int
    address: str
    pid: int
    program: str


@dataclass(frozen=True, kw_only=True)
class Forward:
    host: str
    port: int
    local_port: int


@dataclass(frozen=True, kw_only=True)
class Copied:
    files: int
    bytes: int
    # Sockets, devices and named pipes.
    skipped: int
