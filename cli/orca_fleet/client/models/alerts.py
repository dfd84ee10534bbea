"""What the client says of rules for alerts."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class AlertTally:
    """How a rule fares on one host."""

    host: str
    delivered: int
    pending: int
    dropped: int
    # Why the last try failed.
    failure: str | None


@dataclass(frozen=True, kw_only=True)
class AlertRule:
    id: str
    # Empty for every host, later ones too.
    hosts: list[str]
    on: list[str]
    command: str | None
    # Its server alone: the rest of a webhook's URL is a secret.
    webhook: str | None
    format: str | None
    # Their names alone.
    headers: list[str]
    tallies: list[AlertTally]
    # Those of its hosts that could not be asked.
    uncovered: list[str]
