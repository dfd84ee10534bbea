"""Making an agent ask, without loosening what its settings deny.

For Kilo, MiMo Code, OpenCode 2 and Auggie, what we pass outranks the settings, so our "ask" would replace
a "deny". Their settings are therefore read first, and a tool with a denial is left to them.
"""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from orca_proto.agent import Agent
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable
from orca_relay.agents.adapters.addition import Addition
from orca_relay.agents.adapters.own_settings import as_list, at, read
from orca_relay.agents.reports import fields, parsed


class Rule(NamedTuple):
    # Both may have wildcards.
    tool: str
    argument: str
    denies: bool


class Fork(NamedTuple):
    """Where a descendant of OpenCode has its settings."""

    # Its folder's name, and in capitals the start of its variables.
    name: str
    files: tuple[str, ...]
    project_folders: tuple[str, ...]
    # The variable of its row that makes it ask.
    variable: str


_FORKS = {
    "kilo": Fork("kilo", ("kilo", "opencode"), (".kilo", ".kilocode", ".opencode"), "KILO_PERMISSION"),
    "mimo-code": Fork("mimocode", ("mimocode",), (".mimocode",), "MIMOCODE_PERMISSION"),
    "opencode2": Fork("opencode", ("opencode",), (".opencode",), "OPENCODE_CONFIG_CONTENT"),
}
# Other names under which settings speak of the same tool.
_TOOLS = {"shell": "bash", "write": "edit", "patch": "edit", "multiedit": "edit"}


def addition(agent: Agent, env: Mapping[str, str], cwd: Path) -> Addition:
    """Blocks. Refuses where the agent can neither be made to ask nor be left to its settings."""
    if agent.id == "aug" and agent.asking:
        return Addition(_auggie(agent, env, cwd), agent.asking_env)
    fork = _FORKS.get(agent.id)
    if not fork or fork.variable not in agent.asking_env:
        return Addition(list(agent.asking), agent.asking_env)
    settings = _settings(fork, env, cwd)
    rules = [rule for each in settings for rule in _rules(each)]
    servers = [name for each in settings for name in _servers(each)]
    if agent.id == "mimo-code":  # it also starts those of Claude Code
        servers += _claude_servers([_home(env), cwd])
    mcp_tools = [re.sub(r"[^A-Za-z0-9_-]", "_", name) + "_*" for name in dict.fromkeys(servers)]
    ours, theirs = parsed(agent.asking_env[fork.variable].encode()), _inline(env, fork.variable)
    if agent.id == "opencode2":
        asks = as_list(ours.get("permissions"))
        asks += [{"action": tool, "resource": "*", "effect": "ask"} for tool in mcp_tools]
        asks = [each for each in asks if _may_add(agent, str(at(each, "action")), rules)]
        merged = theirs | ours | {"permissions": [*as_list(theirs.get("permissions")), *asks]}
    else:
        ours |= dict.fromkeys(mcp_tools, "ask")
        merged = theirs | {tool: rule for tool, rule in ours.items() if _may_add(agent, tool, rules)}
    return Addition(list(agent.asking), agent.asking_env | {fork.variable: json.dumps(merged)})


def _may_add(agent: Agent, tool: str, rules: Iterable[Rule]) -> bool:
    """Whether our rule for the tool would replace no denial."""
    name = _TOOLS.get(tool, tool)
    bearing = [each for each in rules if fnmatchcase(name, each.tool) or fnmatchcase(each.tool, name)]
    if not any(each.denies for each in bearing):
        return True
    if any(each.argument == "*" and fnmatchcase(name, each.tool) for each in bearing):
        return False
    raise FleetError(
        Code.BAD_INPUT,
        f"the settings of {agent.id} deny some uses of {printable(tool)} and leave the rest unasked, "
        "and making it ask would lift those denials",
        f"Add a rule there that asks about every other use of {printable(tool)}.",
    )


def _home(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or Path.home())


def _inline(env: Mapping[str, str], variable: str) -> dict[str, Any]:
    import json5

    try:
        return fields(json5.loads(env.get(variable) or "{}"))
    except ValueError as error:
        raise FleetError(Code.BAD_INPUT, f"{variable} is not JSON: {error}", "Mend it.") from None


def _settings(fork: Fork, env: Mapping[str, str], cwd: Path) -> list[Any]:
    prefix = fork.name.upper()
    own = Path(env.get("XDG_CONFIG_HOME") or _home(env) / ".config", fork.name)
    if fork.name == "mimocode" and env.get("MIMOCODE_HOME"):
        own = Path(env["MIMOCODE_HOME"], "config")
    folders = [own, Path("/etc", fork.name), Path("/Library/Application Support", fork.name)]
    folders += [top / below for top in (cwd, *cwd.parents) for below in ("", *fork.project_folders)]
    folders += [_home(env) / below for below in fork.project_folders]
    if folder := env.get(f"{prefix}_CONFIG_DIR"):
        folders.append(cwd / folder)
    names = [f"{name}.{suffix}" for name in fork.files for suffix in ("json", "jsonc")]
    files = [own / "config.json", *(folder / name for folder in folders for name in names)]
    if file := env.get(f"{prefix}_CONFIG"):
        files.append(cwd / file)
    inline = [_inline(env, f"{prefix}_CONFIG_CONTENT"), {"permission": _inline(env, f"{prefix}_PERMISSION")}]
    return [*map(read, files), *inline]


def _rules(settings: Any) -> Iterator[Rule]:
    def by_pattern(value: Any) -> dict[str, Any]:
        return {"*": value} if isinstance(value, str) else fields(value)

    for tool, rule in by_pattern(at(settings, "permission")).items():
        for argument, effect in by_pattern(rule).items():
            yield Rule(_TOOLS.get(tool, tool), argument, effect == "deny")
    for tool, is_enabled in fields(at(settings, "tools")).items():
        yield Rule(_TOOLS.get(tool, tool), "*", not is_enabled)
    for each in as_list(at(settings, "permissions")):
        tool = str(at(each, "action"))
        yield Rule(_TOOLS.get(tool, tool), str(at(each, "resource")), at(each, "effect") == "deny")


def _servers(settings: Any) -> list[str]:
    """OpenCode 2 has them one level down."""
    return list(fields(at(settings, "mcp", "servers") or at(settings, "mcp")))


def _claude_servers(folders: Iterable[Path]) -> list[str]:
    found: list[str] = []
    for folder in folders:
        with contextlib.suppress(OSError):
            found += fields(parsed((folder / ".claude.json").read_bytes()).get("mcpServers"))
    return found


def _auggie(agent: Agent, env: Mapping[str, str], cwd: Path) -> list[str]:
    folders = (_home(env), cwd, *cwd.parents)
    settings = [
        read(top / ".augment" / name) for top in folders for name in ("settings.json", "settings.local.json")
    ]
    rules = [
        Rule(
            str(at(rule, "toolName")),
            str(at(rule, "shellInputRegex") or "*"),
            at(rule, "permission", "type") == "deny",
        )
        for each in settings
        for rule in as_list(at(each, "toolPermissions"))
    ]
    for server in (name for each in settings for name in fields(at(each, "mcpServers"))):
        if not any(rule.tool.endswith(f"_{server}") for rule in rules):
            raise FleetError(
                Code.BAD_INPUT,
                f"aug would run the tools of the MCP server {printable(server)} without asking",
                "Give those tools rules in its `toolPermissions`, or add --yolo.",
            )
    arguments: list[str] = []
    for word in agent.asking:
        is_rule = arguments[-1:] == ["--permission"]
        if is_rule and not _may_add(agent, word.partition(":")[0], rules):
            arguments.pop()
        else:
            arguments.append(word)
    return arguments
