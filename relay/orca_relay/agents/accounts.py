"""An agent's logins on this host. Each is a folder that the agent takes for its own."""

import os
from collections.abc import Mapping
from pathlib import Path

from orca_proto.agent import Agent
from orca_proto.errors import Code, FleetError, unknown
from orca_proto.names import check_name
from orca_relay.agents.status.spool import write_if_changed
from orca_relay.paths import RelayPaths

# The login that the agent has on the host without us.
OWN = "default"
# No account's name starts with a dot.
_CURRENT = ".current"


def outranking(agent: Agent, name: str) -> list[str]:
    """The variables with which the agent might sign in as somebody else than the account."""
    return [] if name == OWN else [each for each in agent.credentials if "/" not in each]


class Accounts:
    def __init__(self, paths: RelayPaths) -> None:
        self._folder = paths.state / "accounts"

    def names(self, agent: Agent) -> list[str]:
        return [OWN, *sorted(each.name for each in (self._folder / agent.id).glob("[!.]*"))]

    def current(self, agent: Agent) -> str:
        marker = self._folder / agent.id / _CURRENT
        return marker.read_text() if marker.exists() else OWN

    def folder(self, agent: Agent, name: str) -> Path:
        return self._folder / agent.id / check_name(name, "account")

    def variables(self, agent: Agent, name: str) -> dict[str, str]:
        """Those that put the agent in the account."""
        if name not in self.names(agent):
            hint = f"`orca-fleet accounts add NAME --agent {agent.id} --host HOST` adds one."
            raise unknown(f"{agent.id} account", name, self.names(agent), hint)
        return {} if name == OWN else {agent.account_variables[0]: str(self.folder(agent, name))}

    def applied(self, agent: Agent, name: str, login: Mapping[str, str]) -> dict[str, str]:
        """The login's environment, as the agent has it in the account."""
        hidden = outranking(agent, name)
        return {key: value for key, value in login.items() if key not in hidden} | self.variables(agent, name)

    def add(self, agent: Agent, name: str) -> None:
        """One that is there already stays as it is, to be signed in again."""
        if not agent.account_variables:
            raise FleetError(
                Code.BAD_INPUT,
                f"no way is known to give {agent.id} another config folder",
                "`account_variables` in agents.toml can name one.",
            )
        if name != OWN:
            os.makedirs(self.folder(agent, name), 0o700, exist_ok=True)

    def use(self, agent: Agent, name: str) -> None:
        self.variables(agent, name)
        write_if_changed(self._folder / agent.id / _CURRENT, name.encode())
