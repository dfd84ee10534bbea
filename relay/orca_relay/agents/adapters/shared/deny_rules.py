"""Making an agent ask without lifting a denial in its settings.

For some agents, what we pass at launch outranks the settings, so our "ask" would replace the user's "deny".
Their adapters read the settings first, and leave a tool that has a denial to them.
"""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from orca_proto.agent import Agent
from orca_proto.errors import Code, FleetError
from orca_proto.names import printable

# Other names that settings have for the same tool.
_SYNONYMS = {"shell": "bash", "write": "edit", "patch": "edit", "multiedit": "edit"}


class Rule(NamedTuple):
    # Both may have wildcards.
    tool: str
    argument: str
    denies: bool


def usual_name(tool: str) -> str:
    return _SYNONYMS.get(tool, tool)


def may_ask_about(agent: Agent, tool: str, rules: Iterable[Rule]) -> bool:
    """Whether our rule would replace no denial. Raises if it would, and the rules do not cover every use."""
    name = usual_name(tool)
    relevant = [each for each in rules if fnmatchcase(name, each.tool) or fnmatchcase(each.tool, name)]
    if not any(each.denies for each in relevant):
        return True
    if any(each.argument == "*" and fnmatchcase(name, each.tool) for each in relevant):
        return False
    raise FleetError(
        Code.BAD_INPUT,
        f"the settings of {agent.id} deny some uses of {printable(tool)} and leave the rest unasked, "
        "and making it ask would lift those denials",
        f"Add a rule there that asks about every other use of {printable(tool)}.",
    )
