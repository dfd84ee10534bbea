"""What can be done to a running agent, whether it is in a terminal or in a structured session."""

from typing import Protocol

from orca_proto.v1.agent_calls_pb2 import AnswerRequest
from orca_relay.agents.status.agent_state import Prompt


class Driver(Protocol):
    """Each call raises a FleetError that says why it could not be done, and may return a notice."""

    async def queue(self, text: str, prompt_id: str = "") -> Prompt:
        """Returns once the message is on disk. One with that id that is still queued keeps its place."""

    async def prompt(self, text: str, prompt_id: str = "") -> str:
        """Returns once the message has been delivered, or is queued behind something that may take long."""

    async def cancel(self, prompt: Prompt) -> None:
        """For one of which nothing has been sent."""

    async def answer(self, request: AnswerRequest) -> str: ...

    async def interrupt(self, request_id: str) -> str: ...
