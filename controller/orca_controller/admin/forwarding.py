"""Connections to a host's ports, passed between a client and the relay."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

from orca_controller.hosts import places
from orca_controller.parts import Parts
from orca_proto import rpc
from orca_proto.errors import Code, FleetError
from orca_proto.v1.host_admin_pb2 import PortRequest, Ports, TunnelFrame
from orca_proto.v1.host_admin_pb2_grpc import RelayAdminStub


async def ports(parts: Parts, request: PortRequest) -> Ports:
    session, job = await places.reach(parts, request.place)
    with session.calling():
        return await RelayAdminStub(session.channel).ListPorts(
            PortRequest(place=job), metadata=session.metadata
        )


async def check(parts: Parts, request: PortRequest) -> str:
    """The relay could carry it anyway, but not against the word of whoever runs the host."""
    session, _ = await places.reach(parts, request.place)
    if session.route == "bridge" and await session.link.forbids(request.port):
        raise FleetError(
            Code.FAILED,
            f"{session.host}: the policy of its sshd forbids forwarding to port {request.port}",
            "Its administrator decides that, by DisableForwarding, AllowTcpForwarding, PermitOpen "
            "or your key's options.",
        )
    return session.host


async def tunnel(
    parts: Parts, frames: AsyncIterator[TunnelFrame], send: Callable[[TunnelFrame], Awaitable[None]]
) -> None:
    first = await rpc.first(frames)
    session, first.open.place = await places.reach(parts, first.open.place)

    async def pass_on() -> None:
        await rpc.write(call, first)
        async for frame in frames:
            for piece in session.credit.frames(frame.data):
                await session.credit.spend(len(piece))
                if not await rpc.write(call, TunnelFrame(data=piece)):
                    return
            if frame.HasField("end"):
                await rpc.write(call, frame)

    with session.calling():
        call = RelayAdminStub(session.channel).Tunnel(metadata=session.metadata)
        passing = asyncio.create_task(pass_on())
        try:
            async for frame in call:
                await send(frame)
        finally:
            passing.cancel()
            call.cancel()
