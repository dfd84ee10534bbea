"""Augment's Auggie, whose flags outrank the denials in its settings."""

from pathlib import Path

from orca_proto.agent import Agent
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable
from orca_relay.agents.adapters.base import Adapter, LaunchOptions
from orca_relay.agents.adapters.shared import settings
from orca_relay.agents.adapters.shared.deny_rules import Rule, may_ask_about
from orca_relay.agents.adapters.shared.settings import Env
from orca_relay.agents.json_values import as_dict, as_list, lookup

_FILES = (".augment/settings.json", ".augment/settings.local.json")


class Auggie(Adapter):
    name = "aug"

    def require_approval(self, agent: Agent, env: Env, cwd: Path) -> LaunchOptions:
        if not agent.asking:
            return super().require_approval(agent, env, cwd)
        folders = (settings.home(env), cwd, *cwd.parents)
        configs = [settings.read(folder / name) for folder in folders for name in _FILES]
        rules = [_rule(each) for config in configs for each in as_list(lookup(config, "toolPermissions"))]
        for server in (name for config in configs for name in as_dict(lookup(config, "mcpServers"))):
            if not any(rule.tool.endswith(f"_{server}") for rule in rules):
                raise FleetError(
                    Code.BAD_INPUT,
                    f"aug would run the tools of the MCP server {printable(server)} without asking",
                    "Give those tools rules in its `toolPermissions`, or add --yolo.",
                )
        arguments: list[str] = []
        for word in agent.asking:
            is_rule = arguments[-1:] == ["--permission"]
            if is_rule and not may_ask_about(agent, word.partition(":")[0], rules):
                arguments.pop()
            else:
                arguments.append(word)
        return LaunchOptions(arguments, agent.asking_env)


def _rule(entry: object) -> Rule:
    denies = lookup(entry, "permission", "type") == "deny"
    return Rule(str(lookup(entry, "toolName")), str(lookup(entry, "shellInputRegex") or "*"), denies)
