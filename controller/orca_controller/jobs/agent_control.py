"""Passing a prompt, an answer, an interrupt or a launch to the relay of a job that exists, at most once."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from orca_controller.jobs import relay_calls
from orca_controller.parts import Parts
from orca_controller.replicas.job_replicas import JobEntry
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.prompts import check_prompt
from orca_proto.v1.agent_calls_pb2 import (
    AnswerRequest,
    InterruptRequest,
    LaunchRequest,
    PromptChange,
    PromptListing,
    PromptRequest,
    PromptsRequest,
)
from orca_proto.v1.agent_calls_pb2_grpc import RelayAgentsStub
from orca_proto.v1.controller_pb2 import Listing
from orca_proto.v1.run_pb2 import RunRequest

_Request = TypeVar("_Request", AnswerRequest, InterruptRequest, LaunchRequest, PromptChange, PromptRequest)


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
        check_prompt(request.text)
        request.deferred = False

        async def send(entry: JobEntry) -> list[str]:
            return await self._parts.deferred.send(entry, self._order(request, entry))

        return self._as_woken(await self._parts.control.each(request, [request.job], send))

    async def list_prompts(
        self, request: PromptsRequest, write: Callable[[PromptListing], Awaitable[None]]
    ) -> None:
        await self._parts.hosts.wake()
        entry = self._parts.replicas.latest(self._parts.replicas.resolve(request.job))
        # Taken first, so that one which passes to the host meanwhile is not missed.
        ours = {each.id: each.view() for each in self._parts.deferred.of(entry)}
        try:
            session = await entry.host.reach()
            with session.calling():
                order = PromptsRequest(job=entry.record.id)
                async for prompt in RelayAgentsStub(session.channel).ListPrompts(
                    order, metadata=session.metadata
                ):
                    ours.pop(prompt.id, None)
                    await write(PromptListing(prompts=[prompt]))
        except FleetError as error:
            if error.code not in NO_ANSWER:
                raise
            await write(PromptListing(uncovered={entry.host.name: error.message}))
        for prompt in ours.values():
            await write(PromptListing(prompts=[prompt]))

    async def change_prompt(self, request: PromptChange) -> Listing:
        deferred = self._parts.deferred

        async def change(named: JobEntry) -> list[str]:
            entry = self._parts.replicas.latest(named)
            kept = next((each for each in deferred.of(entry) if each.id == request.prompt), None)
            is_cancel = request.verb == PromptChange.CANCEL
            if kept and is_cancel and await deferred.cancel(kept):
                return []
            if kept is None or is_cancel:
                order = self._order(request, entry)
                return await relay_calls.call(await entry.host.reach(), lambda stub: stub.ChangePrompt, order)
            if not kept.record.failure:
                raise FleetError(Code.UNREACHABLE, f"that prompt has not failed: {kept.view().reason}")
            again = PromptRequest(request_id=request.request_id, text=kept.record.request.text)
            try:
                notices = await deferred.send(entry, self._order(again, entry))
            except FleetError as error:
                # With each of these it is kept under its new id, here or on the host.
                if error.code in NO_ANSWER or error.code in (Code.NOT_DELIVERED, Code.UNCONFIRMED):
                    await deferred.drop(kept)
                raise
            await deferred.drop(kept)
            return notices

        return self._as_woken(await self._parts.control.each(request, [request.job], change))

    async def answer(self, request: AnswerRequest) -> Listing:
        return await self._pass_on(request, lambda stub: stub.Answer)

    async def interrupt(self, request: InterruptRequest) -> Listing:
        return await self._pass_on(request, lambda stub: stub.Interrupt)

    def _as_woken(self, answer: Listing) -> Listing:
        for job in answer.jobs:  # one that had hibernated has been woken as another
            if woken := self._parts.replicas.get(job.host, job.record.successor):
                job.CopyFrom(woken.view())
        return answer

    def _order(self, request: _Request, entry: JobEntry) -> _Request:
        order = type(request)()
        order.CopyFrom(request)
        order.job = entry.record.id
        order.request_id = self._parts.requests.derive(request.request_id, order.job)
        return order

    async def _pass_on(self, request: _Request, method: relay_calls.Method) -> Listing:
        async def send(entry: JobEntry) -> list[str]:
            return await relay_calls.call(await entry.host.reach(), method, self._order(request, entry))

        return await self._parts.control.each(request, [request.job], send)
