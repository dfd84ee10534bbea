"""Listing the host's listening ports, and forwarding connections to them."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Iterable
from pathlib import Path

import psutil

from orca_proto.errors import Code, FleetError
from orca_proto.names import shown
from orca_proto.v1.host_admin_pb2 import Port, PortRequest, TunnelFrame
from orca_proto.v1.model_pb2 import Empty
from orca_relay.link.links import Call
from orca_relay.sandbox import network

_LOOPBACKS = ("127.0.0.1", "::1")


def listening(pids: Iterable[int] | None) -> list[Port]:
    """The ports of `pids`, or of all the user's processes. On macOS only root can list all at once."""
    found: dict[tuple[int, str], Port] = {}
    for pid in sorted(psutil.pids() if pids is None else pids):
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            if pids is None and process.uids().real != os.getuid():
                continue
            for each in process.net_connections("tcp"):
                if each.status == psutil.CONN_LISTEN and each.laddr:
                    address, port = each.laddr
                    program = shown(os.fsencode(process.name()))
                    entry = Port(port=port, address=address, pid=pid, program=program)
                    found.setdefault((port, address), entry)
    return [found[key] for key in sorted(found)]


def listening_in_sandbox(pids: Iterable[int] | None) -> list[Port]:
    """The proxy's listeners are left out, as its process is in the host's network."""
    found: dict[tuple[int, str], Port] = {}
    for pid in sorted(pids or ()):
        with contextlib.suppress(psutil.Error):
            program = shown(os.fsencode(psutil.Process(pid).name()))
            for address, port in network.listeners(pid):
                found.setdefault((port, address), Port(port=port, address=address, pid=pid, program=program))
    return [found[key] for key in sorted(found)]


async def _connect(port: int, door: Path | None) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    if door:
        with contextlib.suppress(OSError):
            return await network.connect(door, port)
        raise FleetError(Code.FAILED, f"nothing listens on port {port} in the job's sandbox")
    for address in _LOOPBACKS:
        with contextlib.suppress(OSError):
            return await asyncio.open_connection(address, port)
    raise FleetError(Code.FAILED, f"nothing listens on port {port} of its loopback")


async def tunnel(
    request: PortRequest, door: Path | None, frames: AsyncIterator[TunnelFrame], call: Call
) -> None:
    """Each direction ends by itself, as in TCP. `door` is that of a sandbox, if the port is in one."""
    reader, writer = await _connect(request.port, door)

    async def inward() -> None:
        async for frame in frames:
            if frame.HasField("end"):
                writer.write_eof()
                return
            if writer.is_closing():
                break
            writer.write(frame.data)
            await writer.drain()
        raise ConnectionResetError

    async def outward() -> None:
        while data := await reader.read(call.credit.frame):
            await call.credit.spend(len(data))
            await call.write(TunnelFrame(data=data))
        await call.write(TunnelFrame(end=Empty()))

    with contextlib.closing(writer):
        await call.write(TunnelFrame(open=request))
        receiving = asyncio.create_task(inward())
        try:
            # A server may answer and close without reading all of the request, and its answer still counts.
            with contextlib.suppress(OSError):
                await outward()
                await receiving
        finally:
            if not receiving.cancel() and not receiving.cancelled():
                receiving.exception()  # or asyncio would log it as never retrieved
