"""The client's calls about an agent's prompts."""

from orca_fleet.client import convert
from orca_fleet.client.jobs import JobCalls
from orca_fleet.client.models.jobs import Job, PartialFailure, Prompt
from orca_proto import request_ids, rpc
from orca_proto.errors import NO_ANSWER
from orca_proto.prompts import check_prompt
from orca_proto.v1.agent_calls_pb2 import PromptChange, PromptListing, PromptRequest, PromptsRequest
from orca_proto.v1.agent_calls_pb2_grpc import AgentsStub


class PromptCalls(JobCalls):
    async def prompt(self, job: str, text: str, *, request_id: str | None = None) -> Job:
        """Gives an agent a message. The job's `delivery` says how far it has come; a queued one follows.

        If its host is away, the prompt is kept and this raises.
        """
        return (await self.prompt_all(job, text, request_id))[0]

    async def prompt_all(self, job_or_group: str, text: str, request_id: str | None) -> list[Job]:
        request = PromptRequest(
            request_id=request_id or request_ids.generate(), job=job_or_group, text=check_prompt(text)
        )
        return self._jobs(await self.connection.ask(lambda channel: AgentsStub(channel).Prompt(request)))

    async def prompt_or_keep(self, job_or_group: str, text: str, request_id: str | None) -> list[Job]:
        """For a caller that goes on showing the jobs, to whom a prompt kept for a host is a queued one."""
        try:
            return await self.prompt_all(job_or_group, text, request_id)
        except PartialFailure as error:
            if error.code in NO_ANSWER and any(job.prompt_pending for job in error.jobs):
                return error.jobs
            raise

    async def prompts(self, job: str) -> list[Prompt]:
        """Those that are queued for an agent, and those that it was not seen to get; the oldest first."""
        prompts, uncovered = await self.survey_prompts(job)
        for name, reason in uncovered.items():
            self._notice(f"{name} is not covered: {reason}")
        return prompts

    async def survey_prompts(self, job: str) -> tuple[list[Prompt], dict[str, str]]:
        """The prompts, and why the job's host could not be asked for its own, if it could not."""

        async def read(channel: rpc.Channel) -> PromptListing:
            whole = PromptListing()
            async for part in AgentsStub(channel).ListPrompts(PromptsRequest(job=job)):
                whole.MergeFrom(part)
            return whole

        listing = await self.connection.ask(read)
        return list(map(convert.prompt, listing.prompts)), dict(listing.uncovered)

    async def cancel_prompt(self, job: str, prompt: str, *, request_id: str | None = None) -> Job:
        """Takes a queued prompt back, or forgets a failed one. `prompt` is its id."""
        return await self._change_prompt(PromptChange.CANCEL, job, prompt, request_id)

    async def retry_prompt(self, job: str, prompt: str, *, request_id: str | None = None) -> Job:
        """Sends a prompt that was not delivered again, as `prompt` would."""
        return await self._change_prompt(PromptChange.RETRY, job, prompt, request_id)

    async def _change_prompt(
        self, verb: PromptChange.Verb.ValueType, job: str, prompt: str, request_id: str | None
    ) -> Job:
        await self.job(job)  # which refuses a group
        request = PromptChange(
            request_id=request_id or request_ids.generate(), job=job, prompt=prompt, verb=verb
        )
        return self._jobs(
            await self.connection.ask(lambda channel: AgentsStub(channel).ChangePrompt(request))
        )[0]
