"""What one step of a launch adds to the agent's command."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Addition:
    arguments: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
