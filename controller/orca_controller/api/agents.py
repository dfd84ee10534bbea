"""The Agents service. It only translates."""

from dataclasses import dataclass

from orca_controller.api import conversations as conversations_servicer
from orca_controller.hosts import agent_inventory
from orca_controller.jobs.agent_control import AgentControl
from orca_controller.parts import Parts
from orca_proto import rpc
from orca_proto.rpc import Context, served
from orca_proto.v1 import agent_calls_pb2 as api
from orca_proto.v1.agent_calls_pb2_grpc import add_AgentsServicer_to_server
from orca_proto.v1.controller_pb2 import Listing


def mount(server: rpc.Server, parts: Parts) -> None:
    rpc.mount(add_AgentsServicer_to_server, _Servicer(parts, AgentControl(parts)), server)
    conversations_servicer.mount(server, parts)


@dataclass
class _Servicer:
    parts: Parts
    control: AgentControl

    @served
    async def ListAgents(self, request: api.AgentsRequest, context: Context) -> api.AgentListing:
        hosts = self.parts.hosts
        await hosts.wake()
        return await agent_inventory.survey(
            request, [hosts.get(request.host)] if request.host else list(hosts)
        )

    @served
    async def Prompt(self, request: api.PromptRequest, context: Context) -> Listing:
        return self.parts.as_of_now(await self.control.prompt(request))

    @served
    async def ListPrompts(self, request: api.PromptsRequest, context: Context) -> None:
        await self.control.list_prompts(request, context.write)

    @served
    async def ChangePrompt(self, request: api.PromptChange, context: Context) -> Listing:
        return self.parts.as_of_now(await self.control.change_prompt(request))

    @served
    async def Answer(self, request: api.AnswerRequest, context: Context) -> Listing:
        return self.parts.as_of_now(await self.control.answer(request))

    @served
    async def Interrupt(self, request: api.InterruptRequest, context: Context) -> Listing:
        return self.parts.as_of_now(await self.control.interrupt(request))
