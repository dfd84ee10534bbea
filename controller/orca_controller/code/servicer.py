"""The Repositories service. It only translates."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from orca_controller.parts import Parts
from orca_machine import packs
from orca_proto import rpc
from orca_proto.rpc import Context, served
from orca_proto.v1.code_pb2_grpc import add_RepositoriesServicer_to_server
from orca_proto.v1.workspace_pb2 import PackFrame


def mount(server: rpc.Server, parts: Parts) -> None:
    rpc.mount(add_RepositoriesServicer_to_server, _Servicer(parts), server)


@dataclass
class _Servicer:
    parts: Parts

    @served
    async def ReceivePack(self, frames: AsyncIterator[PackFrame], context: Context) -> None:
        project = (await rpc.first(frames)).project
        bare = packs.repository(self.parts.repositories, project)
        await packs.receive(bare, project, frames, context.write)
