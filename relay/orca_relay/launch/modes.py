"""Whether an agent runs in a terminal or in a structured session, and the arguments that follow from that."""

import json
from pathlib import Path

from orca_proto.agent import Agent, Protocol
from orca_proto.v1.agents_pb2 import MODE_STRUCTURED, MODE_TERMINAL, AgentIntent, Downgrade, Mode, Resumption
from orca_relay.agents.structured.session import dialect_of


def _needs_terminal(wanted: AgentIntent, agent: Agent) -> str:
    own = json.loads(wanted.rows.rows.get(agent.id, "{}"))
    if wanted.terminal:
        return "a reused terminal stays a terminal"
    if agent.protocol is Protocol.NONE:
        return f"{agent.id} speaks no protocol that is known"
    if "command" in own and "protocol" not in own:
        return f"agents.toml gives {agent.id} a custom command, and no `protocol` with it"
    return "a draft needs an input box" if wanted.draft else ""


def decide(wanted: AgentIntent, agent: Agent, refusal: str = "") -> tuple[Mode.ValueType, list[Downgrade]]:
    """Returns the mode, and the preferences that this host cannot meet. None of those stops the launch.

    `refusal` is what the agent said to a first try at its protocol.
    """
    mode, downgrades = wanted.prefer, []
    if mode == MODE_STRUCTURED and (reason := refusal or _needs_terminal(wanted, agent)):
        mode = MODE_TERMINAL
        downgrades.append(Downgrade(wanted="structured", given="terminal", reason=reason))
    can_bypass = agent.yolo or agent.yolo_env or agent.asking or agent.asking_env or agent.never_asks
    if wanted.yolo and not can_bypass:
        reason = (
            f"no way to bypass the permissions of {agent.id} is known; `yolo` in agents.toml can give one"
        )
        downgrades.append(Downgrade(wanted="yolo", given="asking", reason=reason))
    elif wanted.yolo and agent.yolo_limit:
        downgrades.append(Downgrade(wanted="yolo", given="partial", reason=agent.yolo_limit))
    return mode, downgrades


def first_arguments(agent: Agent, mode: Mode.ValueType, resumption: Resumption, cwd: Path) -> list[str]:
    """These come straight after the command, as they may hold a subcommand."""
    is_structured = mode == MODE_STRUCTURED
    arguments = list(agent.structured) if is_structured else []
    if resumption.conversation and not (is_structured and dialect_of(agent).TRAITS.resumes_by_call):
        for each in agent.fork if resumption.fork else agent.resume:
            arguments.append(each.replace("{id}", resumption.conversation).replace("{folder}", str(cwd)))
    return arguments
