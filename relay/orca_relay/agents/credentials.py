"""Whether an agent is signed in on this host."""

import sys
from collections.abc import Mapping
from pathlib import Path

from orca_proto.agent import Agent


def has_credentials(agent: Agent, env: Mapping[str, str]) -> bool | None:
    """None where we cannot tell: with no rule, another config folder, or the macOS keychain."""
    if any((Path.home() / each).exists() if "/" in each else env.get(each) for each in agent.credentials):
        return True
    elsewhere = sys.platform == "darwin" or any(name in env for name in agent.account_variables)
    return False if agent.credentials and not elsewhere else None
