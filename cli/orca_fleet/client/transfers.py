"""The client's calls that carry bytes between this machine and a host: forwarding and copying."""

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from functools import partial

from orca_fleet.client import convert, socket_owner
from orca_fleet.client.listing import ListCalls
from orca_fleet.client.login import Progress
from orca_fleet.client.models.hosts import Copied, Forward, Port
from orca_fleet.client.part import Part
from orca_fleet.client.socket_owner import Peer
from orca_proto import rpc
from orca_proto.credit import MOST_FRAME
from orca_proto.errors import Code, FleetError
from orca_proto.v1.host_admin_pb2 import Location, PortRequest, TunnelFrame
from orca_proto.v1.model_pb2 import Empty

_LOOPBACK = "127.0.0.1"
_PORTS = 1 << 16
_REFUSALS = {
    Peer.OTHER_USER: "it is not from a program of yours",
    Peer.GONE: "its program closed it before the system could say whose it was",
}


def _location(text: str | os.PathLike[str]) -> Location:
    """As for scp, a colon before any slash makes it HOST:path or JOB:path."""
    if isinstance(text, str) and (match := re.fullmatch(r"([A-Za-z0-9][\w.-]*):(.*)", text, re.DOTALL)):
        return Location(place=match[1], path=os.fsencode(match[2] or "."))
    if not os.fspath(text) or "\0" in os.fspath(text):
        raise FleetError(Code.BAD_INPUT, f"{text!r} is not a path")
    return Location(path=os.fsencode(os.path.join(os.getcwd(), os.path.expanduser(text))))


def _port_pair(port: int | str) -> tuple[int, int]:
    if match := re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", str(port)):
        here, there = int(match[1] or match[2]), int(match[2])
        if here < _PORTS and 0 < there < _PORTS:
            return here, there
    raise FleetError(Code.BAD_INPUT, f"{port!r} is not a port", "Write PORT or LOCAL_PORT:PORT, up to 65535.")


@dataclass
class TransferCalls(Part):
    listing: ListCalls

    async def ports(self, place: str) -> list[Port]:
        """The ports that a job listens on. For a host, those of all the user's processes there."""
        found = await self.connection.host_admin.ListPorts(PortRequest(place=place))
        return list(map(convert.port, found.ports))

    async def forward(
        self, place: str, *ports: int | str, share: bool = False
    ) -> AsyncGenerator[list[Forward], None]:
        """Yields once, when this machine's loopback listens, and forwards until the iterator is dropped.

        Other users of this machine get through only with `share`.
        """
        connections: set[asyncio.Task[None]] = set()

        async def listen(here: int, there: int) -> Forward:
            request = PortRequest(place=place, port=there)
            host = (await self.connection.host_admin.CheckForward(request)).text
            job = await self.listing.job(place) if place != host else None
            # Outside a sandbox, a port is the host's, and may outlast the job.
            request.place = job.id if job and job.sandbox else host
            is_private = not share

            async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
                with contextlib.closing(writer):
                    if not is_private or await self._is_from_this_user(writer):
                        await self._tunnel(request, reader, writer)

            def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
                connections.add(task := asyncio.create_task(serve(reader, writer)))
                task.add_done_callback(connections.discard)

            try:
                server = await asyncio.start_server(accept, _LOOPBACK, here, limit=MOST_FRAME)
            except OSError as error:
                raise FleetError(
                    Code.FAILED,
                    f"port {here} cannot be listened on here: {os.strerror(error.errno or 0)}",
                    f"Write LOCAL_PORT:{there}, or 0:{there} for any that is free.",
                ) from None
            stack.callback(server.close)
            address = server.sockets[0].getsockname()
            if is_private and not socket_owner.can_tell(address):
                is_private = False
                self._notice(f"this system does not say who connects, so any user can use port {address[1]}")
            return Forward(host=host, port=there, local_port=address[1])

        with contextlib.ExitStack() as stack:
            pairs = list(map(_port_pair, ports))
            try:
                yield [await listen(here, there) for here, there in pairs]
                await asyncio.Event().wait()
            finally:
                for task in connections:
                    task.cancel()

    async def _is_from_this_user(self, writer: asyncio.StreamWriter) -> bool:
        ours, theirs = writer.get_extra_info("sockname"), writer.get_extra_info("peername")
        try:
            peer = await asyncio.to_thread(socket_owner.identify, ours, theirs) if theirs else Peer.GONE
        except OSError as error:
            self._notice(f"a connection to port {ours[1]} could not be checked: {error.strerror}")
            return False
        if peer in _REFUSALS:
            self._notice(
                f"a connection to port {ours[1]} was refused: {_REFUSALS[peer]}. --share lets everyone in"
            )
        return peer is Peer.OWN

    async def _tunnel(
        self, request: PortRequest, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        async def outward() -> None:
            try:
                while data := await reader.read(MOST_FRAME):
                    if not await rpc.write(call, TunnelFrame(data=data)):
                        return
                await rpc.write(call, TunnelFrame(end=Empty()))
            except OSError:
                call.cancel()

        with contextlib.ExitStack() as stack:
            try:
                async with self.connection.stream(self.connection.host_admin.Tunnel) as call:
                    await rpc.write(call, TunnelFrame(open=request))
                    frames = aiter(call)
                    await rpc.first(frames)  # a write meanwhile could lose the reason for a refusal
                    stack.callback(asyncio.create_task(outward()).cancel)
                    async for frame in frames:
                        if frame.HasField("end"):
                            writer.write_eof()
                        elif frame.data:
                            writer.write(frame.data)
                            await writer.drain()
            except FleetError as error:
                self._notice(f"a connection to port {request.port} failed: {error.message}")
            except OSError:
                pass  # whoever connected has gone

    async def copy(
        self,
        source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
        target: str | os.PathLike[str],
        *,
        progress: Progress | None = None,
        request_id: str | None = None,
    ) -> Copied:
        """As `cp -R`. Either may be "HOST:path" or "JOB:path". Nothing changes until all has arrived.

        A list of sources goes into the folder `target`, one after another.
        """
        from orca_fleet.client import file_copy

        named = [source] if isinstance(source, str | os.PathLike) else list(source)
        requests = file_copy.requests(list(map(_location, named)), _location(target), request_id)
        done: list[Copied] = []
        for request in requests:
            try:
                done.append(
                    await self.connection.call(partial(file_copy.run, request=request, progress=progress))
                )
            except FleetError as error:
                if done:
                    error.message += f"\n  copied before that: {', '.join(map(str, named[: len(done)]))}"
                raise
        return Copied(
            files=sum(each.files for each in done),
            bytes=sum(each.bytes for each in done),
            skipped=sum(each.skipped for each in done),
        )
