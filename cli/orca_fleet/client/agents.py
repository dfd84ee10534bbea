"""The client's calls about agents."""

from orca_fleet.client import convert
from orca_fleet.client.agent_spec import AgentsFile
from orca_fleet.client.connection import Connection
from orca_fleet.client.listing import ListCalls
from orca_fleet.client.models.jobs import Agent, Job
from orca_fleet.client.public import public
from orca_fleet.client.service import Service
from orca_proto import request_ids
from orca_proto.errors import Code, FleetError
from orca_proto.prompts import check_prompt
from orca_proto.v1.agent_calls_pb2 import AgentsRequest, AnswerRequest, InterruptRequest
from orca_proto.v1.agent_calls_pb2_grpc import AgentsStub


class AgentCalls:
    def __init__(self, connection: Connection, listing: ListCalls, agents_file: AgentsFile) -> None:
        self._connection = connection
        self._service = Service(connection, AgentsStub)
        self._listing = listing
        self._agents_file = agents_file

    @public
    async def agents(self, *, host: str | None = None) -> list[Agent]:
        """Every agent that is known, with the connected hosts that have it."""
        agents, uncovered = await self.survey_agents(host)
        self._connection.note_uncovered(uncovered)
        return agents

    async def survey_agents(self, host: str | None) -> tuple[list[Agent], dict[str, str]]:
        """The agents, and why each host that is left out could not be asked."""
        request = AgentsRequest(rows=self._agents_file.rows(), host=host or "", refresh=True)
        answer = await self._service.call(lambda stub: stub.ListAgents(request))
        return list(map(convert.agent, answer.agents)), dict(sorted(answer.uncovered.items()))

    @public
    async def answer(
        self,
        job: str,
        *,
        allow: bool | None = None,
        text: str | None = None,
        question: str | None = None,
        request_id: str | None = None,
    ) -> Job:
        """Allows, denies or answers with `text` what an agent asks. With `question`, only that one."""
        if (allow is None) == (text is None):
            raise FleetError(
                Code.BAD_INPUT, "an answer is allow, deny or a text", "Give exactly one of them."
            )
        await self._listing.job_if_listed(job)  # refuses a group
        request = AnswerRequest(
            request_id=request_id or request_ids.generate(), job=job, question=question or ""
        )
        if text is None:
            request.allow = bool(allow)
        else:
            request.text = check_prompt(text, "answer")
        return (await self._service.change_jobs(lambda stub: stub.Answer(request)))[0]

    @public
    async def interrupt(self, job: str, *, request_id: str | None = None) -> Job:
        """Ends an agent's turn, and drops the prompts that are queued for it. The agent stays."""
        return (await self.interrupt_all(job, request_id))[0]

    async def interrupt_all(self, job_or_group: str, request_id: str | None) -> list[Job]:
        request = InterruptRequest(request_id=request_id or request_ids.generate(), job=job_or_group)
        return await self._service.change_jobs(lambda stub: stub.Interrupt(request))
