"""The RelayAdmin service. It only translates."""

import asyncio
from dataclasses import dataclass

from orca_machine import daemon
from orca_proto import rpc
from orca_proto.rpc import Context, served
from orca_proto.v1.host_admin_pb2_grpc import add_RelayAdminServicer_to_server
from orca_proto.v1.model_pb2 import Empty, Text
from orca_relay.parts import Parts


def mount(server: rpc.Server, parts: Parts) -> None:
    rpc.mount(add_RelayAdminServicer_to_server, _Servicer(parts), server)


@dataclass
class _Servicer:
    parts: Parts

    @served
    async def ReadOwnLog(self, request: Empty, context: Context) -> Text:
        with self.parts.links.of(context):
            return Text(text=await asyncio.to_thread(daemon.logs, self.parts.paths))

    @served
    async def Retire(self, request: Empty, context: Context) -> Empty:
        parts = self.parts
        with parts.links.of(context):
            if len(parts.links) == 1 and all(job.exited for job in parts.jobs.all()):
                parts.stopping.set()
            return Empty()
