"""The client's calls about an agent's prompts."""

from orca_fleet.client import convert
from orca_fleet.client.connection import Connection
from orca_fleet.client.listing import ListCalls
from orca_fleet.client.models.jobs import Job, PartialFailure, Prompt
from orca_fleet.client.public import public
from orca_fleet.client.service import Service
from orca_proto import request_ids
from orca_proto.errors import NO_ANSWER
from orca_proto.prompts import check_prompt
from orca_proto.v1.agent_calls_pb2 import PromptChange, PromptListing, PromptRequest, PromptsRequest
from orca_proto.v1.agent_calls_pb2_grpc import AgentsStub


class PromptCalls:
    def __init__(self, connection: Connection, listing: ListCalls) -> None:
        self._connection = connection
        self._service = Service(connection, AgentsStub)
        self._listing = listing

    @public
    async def prompt(self, job: str, text: str, *, request_id: str | None = None) -> Job:
        """Sends an agent a message, or queues it. The job's `delivery` says how far it has come.

        If its host is away, the prompt is kept and this raises.
        """
        return (await self.prompt_all(job, text, request_id))[0]

    async def prompt_all(self, job_or_group: str, text: str, request_id: str | None) -> list[Job]:
        request = PromptRequest(
            request_id=request_id or request_ids.generate(), job=job_or_group, text=check_prompt(text)
        )
        return await self._service.change_jobs(lambda stub: stub.Prompt(request))

    async def prompt_or_keep(self, job_or_group: str, text: str, request_id: str | None) -> list[Job]:
        """As `prompt_all`, but a prompt that is kept for a host that is away counts as queued."""
        try:
            return await self.prompt_all(job_or_group, text, request_id)
        except PartialFailure as error:
            if error.code in NO_ANSWER and any(job.prompt_pending for job in error.jobs):
                return error.jobs
            raise

    @public
    async def prompts(self, job: str) -> list[Prompt]:
        """The prompts that are queued for an agent, or that it was not seen to get. Oldest first."""
        prompts, uncovered = await self.survey_prompts(job)
        self._connection.note_uncovered(uncovered)
        return prompts

    async def survey_prompts(self, job: str) -> tuple[list[Prompt], dict[str, str]]:
        """The prompts and, if the job's host could not be asked, the reason."""
        listing = PromptListing()
        for part in await self._service.collect(lambda stub: stub.ListPrompts(PromptsRequest(job=job))):
            listing.MergeFrom(part)
        return list(map(convert.prompt, listing.prompts)), dict(listing.uncovered)

    @public
    async def cancel_prompt(self, job: str, prompt: str, *, request_id: str | None = None) -> Job:
        """Takes a queued prompt back, or forgets a failed one. `prompt` is its id."""
        return await self._change_prompt(PromptChange.CANCEL, job, prompt, request_id)

    @public
    async def retry_prompt(self, job: str, prompt: str, *, request_id: str | None = None) -> Job:
        """Sends a prompt that was not delivered again, as `prompt` would."""
        return await self._change_prompt(PromptChange.RETRY, job, prompt, request_id)

    async def _change_prompt(
        self, verb: PromptChange.Verb.ValueType, job: str, prompt: str, request_id: str | None
    ) -> Job:
        await self._listing.job(job)  # refuses a group
        request = PromptChange(
            request_id=request_id or request_ids.generate(), job=job, prompt=prompt, verb=verb
        )
        return (await self._service.change_jobs(lambda stub: stub.ChangePrompt(request)))[0]
