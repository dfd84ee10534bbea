"""Sending, listing, cancelling and retrying a job's prompts, whether its host or the controller has them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from orca_controller.hosts.hosts import Hosts
from orca_controller.jobs.control import JobControl
from orca_controller.jobs.deferred_prompts import Deferred, DeferredPrompts
from orca_controller.jobs.uploads import Uploads
from orca_controller.replicas.job_replicas import JobEntry, JobReplicas
from orca_proto import attachments
from orca_proto.errors import NO_ANSWER, Code, FleetError
from orca_proto.prompts import check_prompt
from orca_proto.v1.agent_calls_pb2 import PromptChange, PromptListing, PromptRequest, PromptsRequest
from orca_proto.v1.controller_pb2 import Listing


@dataclass
class Prompts:
    hosts: Hosts
    replicas: JobReplicas
    control: JobControl
    deferred: DeferredPrompts
    uploads: Uploads

    async def send(self, request: PromptRequest) -> Listing:
        self.uploads.check_kept(request.files)
        request.text = check_prompt(attachments.listed(check_prompt(request.text), request.files))
        request.deferred = False

        async def send(entry: JobEntry) -> list[str]:
            return await self.deferred.send(entry, self.control.for_relay(request, entry))

        answer = await self.control.for_each(request, [request.job], send)
        self.uploads.delete(request.files, self.deferred.uploads())
        return self._with_woken_jobs(answer)

    async def show(self, request: PromptsRequest, write: Callable[[PromptListing], Awaitable[None]]) -> None:
        await self.hosts.wake()
        entry = self.replicas.latest(self.replicas.resolve(request.job))
        # Read first, so that one which passes to the host meanwhile is not missed.
        ours = {each.id: each.view() for each in self.deferred.of(entry)}
        try:
            session = await entry.host.reach()
            with session.stream(session.agents.ListPrompts(PromptsRequest(job=entry.record.id))) as prompts:
                async for prompt in prompts:
                    ours.pop(prompt.id, None)
                    await write(PromptListing(prompts=[prompt]))
        except FleetError as error:
            if error.code not in NO_ANSWER:
                raise
            await write(PromptListing(uncovered={entry.host.name: error.message}))
        for prompt in ours.values():
            await write(PromptListing(prompts=[prompt]))

    async def change(self, request: PromptChange) -> Listing:
        async def change(named: JobEntry) -> list[str]:
            entry = self.replicas.latest(named)
            kept = next((each for each in self.deferred.of(entry) if each.id == request.prompt), None)
            if kept and request.verb != PromptChange.CANCEL:
                return await self._retry(entry, kept, request.request_id)
            if kept and await self.deferred.cancel(kept):
                return []
            session = await entry.host.reach()
            return await session.submit(session.agents.ChangePrompt, self.control.for_relay(request, entry))

        return self._with_woken_jobs(await self.control.for_each(request, [request.job], change))

    async def _retry(self, entry: JobEntry, kept: Deferred, request_id: str) -> list[str]:
        if not kept.record.failure:
            raise FleetError(Code.UNREACHABLE, f"that prompt has not failed: {kept.view().reason}")
        earlier = kept.record.request
        again = PromptRequest(request_id=request_id, text=earlier.text, files=earlier.files)
        try:
            notices = await self.deferred.send(entry, self.control.for_relay(again, entry))
        except FleetError as error:
            # After each of these it is kept under its new id, here or on the host.
            if error.code in (*NO_ANSWER, Code.NOT_DELIVERED, Code.UNCONFIRMED):
                await self.deferred.drop(kept)
            raise
        await self.deferred.drop(kept)
        return notices

    def _with_woken_jobs(self, answer: Listing) -> Listing:
        """A prompt wakes a hibernated job as a new job."""
        for job in answer.jobs:
            if woken := self.replicas.get(job.host, job.record.successor):
                job.CopyFrom(woken.view())
        return answer
