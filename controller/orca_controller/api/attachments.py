"""The Attachments service. It only translates."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from orca_controller.api.base import Servicer
from orca_controller.jobs.uploads import Uploads
from orca_machine.files import uploads
from orca_proto.rpc import Context
from orca_proto.v1.attachments_pb2 import UploadFrame


@dataclass
class AttachmentsServicer(Servicer):
    uploads: Uploads

    async def Upload(self, frames: AsyncIterator[UploadFrame], context: Context) -> None:
        await uploads.serve(frames, context.write, self.uploads.take)
