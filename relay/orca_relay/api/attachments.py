"""The RelayAttachments service."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from orca_machine.files import uploads
from orca_proto import names
from orca_proto.attachments import line, reference
from orca_proto.errors import Code, FleetError
from orca_proto.v1.attachments_pb2 import UploadFrame, UploadOpen
from orca_relay.agents.delivery import prompt_files
from orca_relay.agents.status.statuses import Statuses
from orca_relay.api.base import Servicer, over_link
from orca_relay.jobs import attachments, space
from orca_relay.jobs.table import Jobs
from orca_relay.link.links import Call
from orca_relay.paths import RelayPaths


@dataclass
class AttachmentsServicer(Servicer):
    paths: RelayPaths
    jobs: Jobs
    statuses: Statuses

    @over_link
    async def Upload(self, frames: AsyncIterator[UploadFrame], call: Call) -> None:
        await uploads.serve(frames, call.write, self._take)

    async def _take(self, opening: UploadOpen, chunks: uploads.Chunks, _: uploads.Send) -> str:
        space.check_floor(self.paths.state)
        if opening.before_start and names.is_job_id(opening.job):
            await attachments.receive(self.paths.attachments / opening.job, opening.file, chunks)
            return ""
        job = await self.jobs.started(opening.job)
        if job.record.HasField("sandbox") and not job.exited and not job.attachments.exists():
            raise FleetError(
                Code.FAILED,
                f"the sandbox of {job.record.name} was made by an earlier version, and takes no files",
                "Stop the job and resume it.",
            )
        path = await attachments.receive(job.attachments, opening.file, chunks)
        if job.record.structured:
            return line(reference(opening.file))
        tracker = self.statuses.of(job)
        return prompt_files.as_pasted(path, tracker.status.agent if tracker.has_agent else None)
