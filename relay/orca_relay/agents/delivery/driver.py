"""What an agent runs on, and the host's choice of that."""

import json
from pathlib import Path
from typing import Protocol

from orca_proto import agent as rows
from orca_proto.agent import Agent
from orca_proto.v1.agent_calls_pb2 import AnswerRequest
from orca_proto.v1.agents_pb2 import MODE_STRUCTURED, MODE_TERMINAL, AgentIntent, Downgrade, Mode, Resumption
from orca_relay.agents.status.agent_state import Prompt


class Surface(Protocol):
    """Each call raises a FleetError that says why it could not be done, and may return a notice."""

    async def queue(self, text: str, prompt_id: str = "") -> Prompt:
        """Returns once the message is on disk. One with that id that is still queued keeps its place."""

    async def prompt(self, text: str, prompt_id: str = "") -> str:
        """Returns once the message has been delivered, or is queued behind something that may take long."""

    async def cancel(self, prompt: Prompt) -> None:
        """For one of which nothing has been sent."""

    async def answer(self, request: AnswerRequest) -> str: ...

    async def interrupt(self, request_id: str) -> str: ...


def _needs_terminal(wanted: AgentIntent, agent: Agent) -> str:
    own = json.loads(wanted.rows.rows.get(agent.id, "{}"))
    if wanted.terminal:
        return "a reused terminal stays a terminal"
    if agent.protocol is rows.Protocol.NONE:
        return f"{agent.id} speaks no protocol that is known"
    if "command" in own and "protocol" not in own:
        return f"agents.toml gives {agent.id} a custom command, and no `protocol` with it"
    return "a draft needs an input box" * wanted.draft


def decide(wanted: AgentIntent, agent: Agent, refusal: str = "") -> tuple[Mode.ValueType, list[Downgrade]]:
    """The mode, and the wishes that this host cannot meet. None of them keeps the agent from starting.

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


def first_arguments(agent: Agent, mode: Mode.ValueType, going_on: Resumption, cwd: Path) -> list[str]:
    """They may hold a subcommand. Only Claude Code's protocol has no call that opens a conversation."""
    is_structured = mode == MODE_STRUCTURED
    by_call = is_structured and agent.protocol is not rows.Protocol.STREAM_JSON
    template = () if by_call or not going_on.conversation else agent.fork if going_on.fork else agent.resume
    filled = [each.replace("{id}", going_on.conversation).replace("{folder}", str(cwd)) for each in template]
    return [*agent.structured * is_structured, *filled]
