"""Rules for alerts."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class AlertTally:
    """A rule's deliveries on one host."""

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
    # It was given no events, and so gets only the alerts that are worth waking for.
    selective: bool = False
    command: str | None
    # Only its server, since the rest of a webhook's URL is a secret.
    webhook: str | None
    format: str | None
    # Only their names.
    headers: list[str]
    tallies: list[AlertTally]
    # The rule's hosts that could not be asked.
    uncovered: list[str]
