"""What an agent runs on, and the host's choice of that."""

from typing import Protocol

from orca_proto.agent import Agent
from orca_proto.v1.agent_calls_pb2 import AnswerRequest
from orca_proto.v1.agents_pb2 import MODE_STRUCTURED, AgentIntent, Downgrade


class Surface(Protocol):
    """Each call raises a FleetError that says why it could not be done, and may return a notice."""

    async def prompt(self, text: str) -> str:
        """Returns once the message has been delivered, or is queued behind something that may take long."""

    async def answer(self, request: AnswerRequest) -> str: ...

    async def interrupt(self, request_id: str) -> str: ...


def decide(wanted: AgentIntent, agent: Agent) -> list[Downgrade]:
    """The wishes that this host cannot meet. None of them keeps the agent from starting."""
    downgrades = []
    if wanted.prefer == MODE_STRUCTURED:
        reason = (
            "a reused terminal stays a terminal"
            if wanted.terminal
            else "this relay has no structured sessions"
        )
        downgrades.append(Downgrade(wanted="structured", given="terminal", reason=reason))
    if wanted.yolo and not agent.yolo and not agent.yolo_env:
        reason = (
            f"no way to bypass the permissions of {agent.id} is known; `yolo` in agents.toml can give one"
        )
        downgrades.append(Downgrade(wanted="yolo", given="asking", reason=reason))
    return downgrades
