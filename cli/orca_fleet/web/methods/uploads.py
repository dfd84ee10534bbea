"""A file from a page, which the controller keeps for the start or the prompt that will name it."""

import asyncio
import hashlib
import tempfile
from collections.abc import AsyncIterator
from dataclasses import asdict, dataclass

from orca_fleet.web.methods.base import Call, Number, method
from orca_machine.daemon.service import Changes
from orca_machine.files import uploads
from orca_proto import attachments, request_ids, rpc
from orca_proto.credit import MOST_FRAME
from orca_proto.errors import Code, FleetError
from orca_proto.v1.attachments_pb2 import Attachment, UploadOpen
from orca_proto.v1.attachments_pb2_grpc import AttachmentsStub


@dataclass(frozen=True)
class Uploaded:
    name: str
    sha256: str
    size: Number
    upload: str

    def attachment(self) -> Attachment:
        return Attachment(**asdict(self))


@method
async def upload(call: Call[int], name: str, size: Number) -> Uploaded:
    """Each item says how many bytes have come. The first, a 0, asks for them."""
    if call.device.scope != "launcher":  # the controller would refuse it too, but only once it is all here
        hint = "`orca-fleet pair --scope launcher` makes a link that allows more."
        raise FleetError(
            Code.NOT_ALLOWED, f"a device paired as {call.device.scope} cannot attach files", hint
        )
    name = attachments.plain_name(name)
    attachments.check_size(name, size)
    digest, changes = hashlib.sha256(), Changes()
    with tempfile.TemporaryFile() as file:

        async def take(data: bytes) -> None:
            if file.tell() + len(data) > size:
                raise FleetError(Code.BAD_INPUT, f"{name} has grown while it was being sent", "Try again.")
            file.write(data)
            digest.update(data)
            await call.emit(file.tell())
            changes.announce()

        async def chunks() -> AsyncIterator[bytes]:
            file.seek(0)
            while data := await asyncio.to_thread(file.read, MOST_FRAME):
                yield data

        async def send(channel: rpc.Channel) -> str:
            return await uploads.send(
                AttachmentsStub(channel).Upload(), UploadOpen(file=kept.attachment()), chunks()
            )

        call.on_bytes = take
        await call.emit(0)
        await changes.until(lambda: file.tell() == size)
        call.on_bytes = None
        kept = Uploaded(name, digest.hexdigest(), size, request_ids.derive(request_ids.generate()))
        await call.fleet.connection.call(send)
    return kept
