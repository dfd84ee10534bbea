"""What the client returns about hosts. `--json` prints these same fields."""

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
    warnings: list[str]
