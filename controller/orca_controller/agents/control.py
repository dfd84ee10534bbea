"""Passing a prompt, an answer, an interrupt or a launch to the relay of a job that exists, at most once."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from orca_controller.jobs.ledger import Entry
from orca_controller.parts import Parts
from orca_proto.v1.agent_calls_pb2 import AnswerRequest, InterruptRequest, LaunchRequest, PromptRequest
from orca_proto.v1.agent_calls_pb2_grpc import RelayAgentsStub
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.relay_pb2 import Receipt
from orca_proto.v1.run_pb2 import RunRequest

_Request = TypeVar("_Request", AnswerRequest, InterruptRequest, LaunchRequest, PromptRequest)


class AgentControl:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts

    async def launch_in_terminal(self, request: RunRequest) -> Listing:
        launch = LaunchRequest(
            request_id=request.request_id, job=request.intent.agent.terminal, intent=request.intent
        )
        launch.intent.ClearField("size")
        return await self._pass_on(launch, lambda stub: stub.LaunchInTerminal)

    async def prompt(self, request: PromptRequest) -> Listing:
        answer = await self._pass_on(request, lambda stub: stub.Prompt)
        for job in answer.jobs:  # one that had hibernated has been woken as another
            if woken := self._parts.ledger.get(job.host, job.record.successor):
                job.CopyFrom(woken.view())
        return answer

    async def answer(self, request: AnswerRequest) -> Listing:
        return await self._pass_on(request, lambda stub: stub.Answer)

    async def interrupt(self, request: InterruptRequest) -> Listing:
        return await self._pass_on(request, lambda stub: stub.Interrupt)

    async def _pass_on(
        self, request: _Request, method: Callable[[Any], Callable[..., Awaitable[Receipt]]]
    ) -> Listing:
        async def send(entry: Entry) -> list[str]:
            session = await entry.host.reach()
            order = type(request)()
            order.CopyFrom(request)
            order.job = entry.record.id
            order.request_id = self._parts.requests.derive(request.request_id, order.job)
            await session.credit.spend(order.ByteSize())
            with session.calling():
                receipt = await method(RelayAgentsStub(session.channel))(order, metadata=session.metadata)
            await session.caught_up(receipt)
            return [f"{entry.host.name}: {notice}" for notice in receipt.notices]

        return await self._parts.control.each(request, [request.job], send)
