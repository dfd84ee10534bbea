"""What can be done to a running agent, whether it is in a terminal or in a structured session."""

from typing import Protocol

from orca_proto.errors import Code, FleetError
from orca_proto.plurals import count
from orca_proto.v1.agent_calls_pb2 import AnswerRequest
from orca_relay.agents.status.agent_state import Prompt


class Driver(Protocol):
    """A call that fails raises a FleetError. One that returns a string returns a notice, if any."""

    async def queue(self, text: str, prompt_id: str = "") -> Prompt:
        """Returns once the prompt is on disk. If one with that id is still queued, it keeps its place."""

    async def prompt(self, text: str, prompt_id: str = "") -> str:
        """Returns once the prompt has been delivered, or is queued behind something that may take long."""

    async def cancel(self, prompt: Prompt) -> None:
        """Only for a prompt of which nothing has been sent."""

    async def answer(self, request: AnswerRequest) -> str: ...

    async def interrupt(self, request_id: str) -> str: ...


def dropped_notice(dropped: int, name: str) -> str:
    return f"the interrupt dropped {count(dropped, 'queued prompt')} of {name}" if dropped else ""


def interrupt_unconfirmed(name: str, notice: str, verb: str) -> FleetError:
    message = "; ".join(filter(None, [f"{name} has not shown that its turn has ended", notice]))
    return FleetError(Code.UNCONFIRMED, message, f"`orca-fleet {verb} {name}` shows what it is doing.")
