"""Connections to a host's ports, passed between a client and the relay."""

from collections.abc import AsyncIterator, Awaitable, Callable

from orca_controller.hosts.session import Route
from orca_controller.replicas.catalog import Catalog
from orca_proto import rpc
from orca_proto.errors import Code, FleetError
from orca_proto.v1.host_admin_pb2 import PortRequest, TunnelFrame


async def check(catalog: Catalog, request: PortRequest) -> str:
    """Returns the host's name. The relay could forward anyway, but must not defy the host's administrator."""
    session, _ = await catalog.reach_host_or_job(request.place)
    if session.route is Route.BRIDGE and await session.link.forbids(request.port):
        raise FleetError(
            Code.FAILED,
            f"{session.host}: the policy of its sshd forbids forwarding to port {request.port}",
            "Its administrator decides that, by DisableForwarding, AllowTcpForwarding, PermitOpen "
            "or your key's options.",
        )
    return session.host


async def tunnel(
    catalog: Catalog, frames: AsyncIterator[TunnelFrame], send: Callable[[TunnelFrame], Awaitable[None]]
) -> None:
    first = await rpc.first(frames)
    session, first.open.place = await catalog.reach_host_or_job(first.open.place)
    call = session.admin.Tunnel()

    async def write() -> None:
        await rpc.write(call, first)
        async for frame in frames:
            for piece in session.credit.frames(frame.data):
                await session.credit.spend(len(piece))
                if not await rpc.write(call, TunnelFrame(data=piece)):
                    return
            if frame.HasField("end"):
                await rpc.write(call, frame)

    await session.forward(call, send, write())
