"""An agent's accounts on this host, and whether it is signed in. An account is a config folder of its own."""

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path

from orca_machine.files.atomic import write_if_changed
from orca_proto.agent import Agent
from orca_proto.errors import Code, FleetError, unknown
from orca_proto.names import check_name
from orca_relay import keychain
from orca_relay.agents import adapters
from orca_relay.agents.adapters.base import SignIn
from orca_relay.paths import RelayPaths

# The login that the agent has on the host without us.
DEFAULT_ACCOUNT = "default"
# No account's name starts with a dot.
_CURRENT = ".current"


def overriding_variables(agent: Agent, name: str) -> list[str]:
    """The variables with which the agent might sign in as somebody else than the account."""
    return [] if name == DEFAULT_ACCOUNT else [each for each in agent.credentials if "/" not in each]


async def sign_in(agent: Agent, program: str, env: Mapping[str, str]) -> SignIn:
    found = await adapters.find(agent.id).sign_in(agent, [program, *agent.command[1:]], env)
    if found is SignIn.OUT and await is_locked_out(agent, env):
        return SignIn.KEYCHAIN_LOCKED
    return found


async def is_locked_out(agent: Agent, env: Mapping[str, str]) -> bool:
    """For an agent that finds no login: whether a locked Keychain may hold one."""
    uses_keychain = await asyncio.to_thread(adapters.find(agent.id).uses_keychain, env)
    return uses_keychain and await keychain.is_locked(env)


def keychain_hint(agent: Agent, host: str) -> str:
    workaround = adapters.find(agent.id).keychain_workaround.format(host=host)
    return f"macOS keeps it locked for SSH logins. {workaround}"


class Accounts:
    def __init__(self, paths: RelayPaths) -> None:
        self._folder = paths.state / "accounts"

    def names(self, agent: Agent) -> list[str]:
        return [DEFAULT_ACCOUNT, *sorted(each.name for each in (self._folder / agent.id).glob("[!.]*"))]

    def current(self, agent: Agent) -> str:
        marker = self._folder / agent.id / _CURRENT
        return marker.read_text() if marker.exists() else DEFAULT_ACCOUNT

    def folder(self, agent: Agent, name: str) -> Path:
        return self._folder / agent.id / check_name(name, "account")

    def variables(self, agent: Agent, name: str) -> dict[str, str]:
        """The variables that make the agent use the account."""
        if name not in self.names(agent):
            hint = f"`orca-fleet accounts add NAME --agent {agent.id} --host HOST` adds one."
            raise unknown(f"{agent.id} account", name, self.names(agent), hint)
        return {} if name == DEFAULT_ACCOUNT else {agent.account_variables[0]: str(self.folder(agent, name))}

    def applied(self, agent: Agent, name: str, login: Mapping[str, str]) -> dict[str, str]:
        """The login's environment, as the agent has it in the account."""
        hidden = overriding_variables(agent, name)
        return {key: value for key, value in login.items() if key not in hidden} | self.variables(agent, name)

    def add(self, agent: Agent, name: str) -> None:
        """An account that exists already is left as it is, so that it can be signed in again."""
        if not agent.account_variables:
            raise FleetError(
                Code.BAD_INPUT,
                f"no way is known to give {agent.id} another config folder",
                "`account_variables` in agents.toml can name one.",
            )
        if name != DEFAULT_ACCOUNT:
            os.makedirs(self.folder(agent, name), 0o700, exist_ok=True)

    def use(self, agent: Agent, name: str) -> None:
        self.variables(agent, name)
        write_if_changed(self._folder / agent.id / _CURRENT, name.encode())
